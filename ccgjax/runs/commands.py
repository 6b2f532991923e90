"""From a command's flags to its settings and its folder, given what earlier runs have stored."""

import contextlib
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ccgjax.checks import InputError
from ccgjax.common.files import damaged
from ccgjax.data import Dataset
from ccgjax.data.sources import first_form
from ccgjax.migrations.runs import earlier_folder
from ccgjax.nets.backbones import REPOSITORIES
from ccgjax.runs.machine import Execution
from ccgjax.runs.manifest import has_begun, read_manifest, trusted_manifest
from ccgjax.settings import importing
from ccgjax.settings.experiment import Experiment
from ccgjax.settings.method import Method
from ccgjax.settings.options import OWN, Values, as_stored, typed
from ccgjax.settings.registry import TABLE_METHOD, TEXT_METHOD, find_method
from ccgjax.settings.resolve import Settings, code_in, resolve

RUNS = Path("runs")


def settings_of(flags: Mapping[str, Any], trust: bool = False) -> Settings:
    return resolve(flags, _continued(flags, trust))


def planned(
    flags: Mapping[str, Any], out: Path | None, execution: Execution, data: Dataset | None = None
) -> tuple[Settings, Path]:
    """A command's settings and folder. If it names no method, the data or that folder does."""

    def with_folder(settings: Settings) -> tuple[Settings, Path]:
        return settings, out or folder_of(settings, RUNS, todays_defaults=execution.rerun_stale)

    if flags.get("method") or flags.get("continue_from"):
        return with_folder(settings_of(flags, execution.trust))
    importing.trust(code_in(flags))
    experiment = Experiment.parse({k: v for k, v in flags.items() if k in Experiment.options()})
    if not experiment.has_own_data() or experiment.stream or _is_for_images(flags.get("backbone")):
        return with_folder(resolve(flags))
    for usual in () if execution.rerun_stale else (None, TABLE_METHOD, TEXT_METHOD):
        with contextlib.suppress(InputError):  # a run that has begun keeps its method
            settings, folder = with_folder(resolve(flags, usual=usual))
            if _began_with(folder, settings["method"]):
                return settings, folder
    form = data.form if data else first_form(experiment.data, experiment.reading())
    is_table = len(form.shape) == 1 and not flags.get("backbone")
    usual = TEXT_METHOD if form.is_text else TABLE_METHOD if is_table else None
    return with_folder(resolve(flags, usual=usual))


def method_in(flags: Mapping[str, Any], trust: bool = False) -> Method:
    """The method that the flags name, or else that of the run that they continue."""
    name = flags.get("method") or (_continued(flags, trust) or {}).get("method")
    return find_method(Experiment.parse({"method": name}).method)


def folder_of(settings: Settings, parent: Path, *, todays_defaults: bool = False) -> Path:
    """Where the same command has run before, or else where it is to run."""
    if (own := parent / settings.name()).exists():
        return own
    given = {key.removeprefix(OWN) for key in settings.given}
    flags, method = settings.as_flags(), settings.method
    users_options = {name: flags[name] for name in method.options} if method.users_name else {}
    users_own = method.own_options if method.users_name else ()
    about = flags, settings.changed(), given, users_options, users_own
    return earlier_folder(parent, *about, older_defaults=not todays_defaults) or own


def resumed(settings: Settings, folder: Path, trust: bool = False) -> Settings:
    """With the folder's value of each option that neither its command nor this one gives."""
    kept = _not_given(settings, folder)
    importing.require_trusted(folder, code_in(kept), trust)
    with damaged(folder / "run.json"):
        return settings.keeping(kept)


def older_defaults(settings: Settings, folder: Path) -> Values:
    """The values that a stored run keeps although the defaults have changed."""
    today, kept = as_stored(settings.values), as_stored(_not_given(settings, folder))
    for name, key in settings.method.parameters.items():
        if today.get(key) is None and kept.get(key) is not None and not settings.method.users_name:
            today[key] = settings.method.default_of(name)
    if kept.get("backbone_size") is None:  # as text has none, whatever --backbone implies
        kept.pop("backbone_size", None)
    return {key: value for key, value in kept.items() if today[key] not in (None, value)}


def warn_of_older_defaults(what: object, kept: Values) -> None:
    if flags := " ".join(sorted(typed(key, value) for key, value in kept.items())):
        message = f"{what} began under older defaults, so it keeps {flags}"
        warnings.warn(f"{message}. --rerun-stale takes today's", stacklevel=2)


def _is_for_images(backbone: Any) -> bool:
    """Whether its name shows that, which spares reading the data."""
    if not backbone:
        return False
    folder = Path(str(backbone)).expanduser()
    for_text = any((folder / name).exists() for name in ("tokenizer.json", "modules.json"))
    return str(backbone) in REPOSITORIES or (folder.exists() and not for_text)


def _began_with(folder: Path, method: str) -> bool:
    return has_begun(folder) and read_manifest(folder)["settings"]["method"] == method


def _not_given(settings: Settings, folder: Path) -> Values:
    if not has_begun(folder):
        return {}
    manifest = read_manifest(folder)
    with damaged(folder / "run.json"):
        stored, given = manifest["settings"], settings.given.union(manifest["given"])
        same = stored["method"] == settings["method"]
    return {k: v for k, v in stored.items() if same and k in settings.values and k not in given}


def _continued(flags: Mapping[str, Any], trust: bool) -> Values | None:
    importing.trust(code_in(flags))
    if not (folder := flags.get("continue_from")):
        return None
    return trusted_manifest(Path(str(folder)), trust)["settings"]
