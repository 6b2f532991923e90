"""`ccgjax predict`: labels from a model or a finished run, as CSV."""

import csv
import io
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ccgjax.checks import InputError, explained, require_share
from ccgjax.cli.models import opened
from ccgjax.cli.output import csv_writer, say
from ccgjax.common.late import pd
from ccgjax.data.dataset import listed
from ccgjax.data.forms import InputForm
from ccgjax.data.readers.options import TEXT_OPTIONS, ReadOptions
from ccgjax.data.readers.tables.cells import Sheet, frame_sheet
from ccgjax.data.readers.tables.dialects import with_decimal_mark
from ccgjax.settings.options import flag

#: Each input's name, and in blocks its probabilities and, from a model, its familiarity.
Job = tuple[Iterable[str], Iterable[Sequence[np.ndarray]]]
_STANDARD_INPUT = Path("-")


def predict(given: dict[str, Any]) -> int:
    """All files are read first, so that a mistake leaves no partial output."""
    require_share("[]", reject=given["reject"] or 0)
    classes, form, start = _predictor(given)
    is_live = _STANDARD_INPUT in given["inputs"]
    if is_live and len(given["inputs"]) > 1:
        raise InputError("- stands for standard input, which takes no other inputs beside it")
    jobs = [] if is_live else [start(source) for source in given["inputs"]]

    write, reject = csv_writer(), given["reject"]
    header = [
        "input",
        "label",
        "probability",
        *([] if given["model"].is_dir() else ["familiarity"]),
    ]
    write(header := [*header, *(classes if given["all"] else ())])

    def answer(names: Iterable[str], blocks: Iterable[Sequence[np.ndarray]]) -> None:
        rows = itertools.chain.from_iterable(zip(*block, strict=True) for block in blocks)
        for name, (row, *familiarity) in zip(names, rows, strict=True):
            is_rejected = reject is not None and familiarity[0] < reject
            shown = [f"{p:.6g}" for p in (row.max(), *familiarity, *(row if given["all"] else ()))]
            write([name, "" if is_rejected else classes[row.argmax()], *shown])

    status = 0
    for job in jobs:
        answer(*job)
    sys.stdout.flush()
    for name, read in _lines(form, given) if is_live else ():
        try:
            names, blocks = start(read())
            answer(names if form.is_image else [name], blocks)
        except InputError as error:  # one bad line must not end a service, or shift its answers
            say(f"error: {name}: {error}")
            write([name, *[""] * (len(header) - 1)])
            status = 2
        sys.stdout.flush()
    return status


def _predictor(given: dict[str, Any]) -> tuple[Sequence[Any], InputForm, Callable[[Any], Job]]:
    """Opens a model or a run. Returns its classes, its form, and what reads inputs for it."""
    if not (path := given["model"]).exists():
        raise InputError(f"{path} is missing: there is no such model or run folder")
    is_run, text = path.is_dir(), {name: given.get(name) for name in TEXT_OPTIONS}
    for name in ("reject", "backbone", "priors") if is_run else ("task", "seed"):
        if given[name] is not None:
            raise InputError(f"{flag(name)} does not apply to a {'run' if is_run else 'model'}")
    if not is_run:
        model, options = opened(given), (text, given["reject"], given["priors"])
        return model.classes, model._required().form, lambda x: model._answers(x, *options)

    from ccgjax.runs.finished import FinishedRun, probabilities

    def start(source: Any) -> Job:
        names, blocks = probabilities(run, source, given["task"], text)
        return names, ([p] for p in blocks)

    run = FinishedRun(path, given["seed"], given["trust"])
    return run.classes, run._model.encoding.form, start


def _lines(form: InputForm, given: dict[str, Any]) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Yields each line of standard input as it comes: a sentence, a photo's path or a row."""
    options = ReadOptions.of(**{name: given.get(name) for name in TEXT_OPTIONS})
    if isinstance(sys.stdin, io.TextIOWrapper):
        with explained("unknown --encoding", LookupError):
            sys.stdin.reconfigure(encoding=options.encoding or "utf-8-sig", errors="replace")
    lines = ((number, line) for number, line in enumerate(sys.stdin, 1) if line.strip())
    if (first := next(lines, None)) is None:
        return
    has_header, lines = bool(form.schema and form.schema.header), itertools.chain([first], lines)
    wanted = list(form.schema.inputs) if form.schema and has_header else []
    lacking = [name for name in wanted if name.casefold() not in first[1].casefold()]
    if form.is_image or (form.texts == 1 and (lacking or not (form.columns and has_header))):
        for number, line in lines:
            cell = line.strip()
            yield f"stdin:{number}", lambda cell=cell: [cell] if form.is_text else Path(cell)
        return
    if lacking:
        raise InputError(f"standard input must begin with a header that has {listed(wanted)}")
    delimiter = options.delimiter or max("\t;,|", key=first[1].count)

    def cells_in(line: str) -> list[str]:
        with explained("it is no whole row", csv.Error):
            return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))

    def as_table(line: str) -> Sheet:
        cells = cells_in(line)
        if names and len(cells) != len(names):
            raise InputError(f"it has {len(cells)} cells, but the header has {len(names)}")
        sheet = frame_sheet(pd.DataFrame([cells], columns=names), Path("the line"))
        return with_decimal_mark(sheet, options)._replace(header=has_header)

    names = cells_in(next(lines)[1]) if has_header else None
    for number, line in lines:
        yield f"stdin:{number}", lambda line=line: as_table(line)
