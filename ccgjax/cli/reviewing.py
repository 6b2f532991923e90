"""The commands that show how a model does, and what to teach it next."""

import contextlib
import json
from pathlib import Path
from typing import Any

from ccgjax.checks import InputError
from ccgjax.cli.models import examples_in, opened
from ccgjax.cli.output import csv_writer, require_page, say, show, write_page
from ccgjax.common.late import pd
from ccgjax.data.cache import keeping_nothing
from ccgjax.data.forms import Expected, InputForm
from ccgjax.data.inputs import read_inputs
from ccgjax.data.paths import cells_of
from ccgjax.data.preprocess.spare_columns import HINTS
from ccgjax.data.readers.documents import documents_in
from ccgjax.data.readers.files import is_image
from ccgjax.data.readers.options import TEXT_OPTIONS, ReadOptions
from ccgjax.data.readers.tables.numerals import is_number
from ccgjax.data.records import texts_of
from ccgjax.data.sources import read
from ccgjax.model.model import Model
from ccgjax.model.storage import is_ours
from ccgjax.model.suggesting import first_form
from ccgjax.runs.inspection import describe_data
from ccgjax.runs.manifest import has_begun
from ccgjax.settings.experiment import Experiment
from ccgjax.settings.options import flag


def inspect(given: dict[str, Any]) -> None:
    trust, page = given.pop("trust"), given.pop("html")
    if is_ours(path := Path(given["data"]).expanduser()):
        for name in given.keys() - {"data"}:
            raise InputError(f"{flag(name)} is for reading data, but {path} is a model")
        require_page(page)
        show(inspection := Model.load(path, trust=trust).inspect())
        return write_page(page, inspection)
    if has_begun(path):
        raise InputError(f"{path} is a run's folder. For its results, run: ccgjax report {path}")
    if page:
        raise InputError(f"--html is for a model, which {path} is not")
    experiment = Experiment.parse(given)
    with keeping_nothing() if path.exists() else contextlib.nullcontext():  # it may be private
        return show(describe_data(read(experiment.data, experiment.test, experiment.reading())))


def evaluate(given: dict[str, Any]) -> None:
    require_page(given["html"])
    inputs, label, reading = examples_in(given)
    options = {name: given[name] for name in ("priors", "known_rows")}
    evaluation = opened(given).evaluate(inputs, label, **options, **reading)
    if given["json"]:
        print(json.dumps(evaluation.as_json()))
    else:
        show(evaluation)
    write_page(given["html"], evaluation)


def suggest(given: dict[str, Any]) -> None:
    """Prints a table that `learn` takes once its labels are filled in."""
    require_page(given["html"])
    if given["model"].exists():
        model = opened(given)
    else:
        model = Model(backbone=given["backbone"])
        say(f"there is no model at {given['model']} yet, so these are for its first lesson")
    pile, text = given["pile"], {name: given[name] for name in TEXT_OPTIONS if name in given}
    chosen = model.suggest(pile, given["n"], **text)
    if is_image(pile) or (pile.is_dir() and not documents_in(pile)):
        rows, label = pd.DataFrame({"input": chosen["input"]}), "label"
    else:
        form = model._learnt.form if model._learnt else first_form(model._options, pile, text)
        rows, label = _rows_to_label(pile, form, text, chosen.index)
    hints = {name: chosen[name.strip("()")].map(_shown) for name in HINTS}
    # The label is where the first table had it, if columns go by position, and otherwise last.
    rows = rows.assign(**hints, **{label: ""})
    write = csv_writer(keeps=is_number)
    for row in [rows.columns, *rows.itertuples(index=False)]:
        write(row)
    write_page(given["html"], chosen)


def _rows_to_label(
    pile: Path, form: InputForm, text: dict[str, Any], places: Any
) -> tuple[Any, str]:
    """Returns the chosen inputs as a table of their own columns, and the label column's name."""
    schema = form.schema
    label = schema.label if schema and schema.label not in (None, "(label)") else "label"
    is_plain_text = form.is_text and (form.texts, form.columns) == (1, 0)
    rows = None if is_plain_text else cells_of(pile, ReadOptions.of(**text), Expected(form))
    if rows is None:
        x = read_inputs(pile, form, **text)[1][places.to_numpy()]
        if not form.is_text:
            raise InputError(
                f"{pile} must be a table or a folder of photos, for its labels to be filled in"
            )
        names = schema.text_columns() if schema and schema.header else ["text"]
        rows = pd.DataFrame(texts_of(x), places, names)
        if schema and not is_plain_text:
            rows = rows.reindex(columns=list(schema.inputs), fill_value="")
    else:
        rows = rows.loc[places]
    if not schema or schema.header:
        return rows.drop(
            columns=[name for name in rows if name.casefold() == str(label).casefold()]
        ), str(label)
    names = (
        schema.names
        if rows.shape[1] == len(schema.names)
        else [n for n in schema.names if n != label]
    )
    names = names if len(names) == rows.shape[1] else list(schema.inputs)
    rows = rows.set_axis(names, axis=1).reindex(columns=schema.names, fill_value="")
    return rows.rename(columns=lambda name: "label" if name == label else f"column {name}"), "label"


def _shown(value: Any) -> Any:
    if pd.isna(value):
        return ""
    return f"{value:.3g}" if isinstance(value, float) else value
