"""Finding the examples that a user asks to forget. Each function returns their indices."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ccgjax.checks import InputError, explained
from ccgjax.common.late import pd
from ccgjax.data.labels import required_index
from ccgjax.data.sentences import as_rows, sentence_hashes
from ccgjax.model import identity
from ccgjax.model.examples import Examples
from ccgjax.model.identity import Match
from ccgjax.model.learnt import Learnt
from ccgjax.model.lessons import IN_MEMORY, Lesson, id_text, read_lesson, reading_for
from ccgjax.model.policy import Policy
from ccgjax.model.progress import counted
from ccgjax.model.sources import paths_in, sources_in

_MOST_NAMES = 10


class Request(NamedTuple):
    """The arguments of `Model.forget`."""

    inputs: Any = None
    labels: Any = None
    classes: Any = ()
    ids: Any = ()
    before: Any = None
    reading: Mapping[str, Any] = {}


def chosen(learnt: Learnt, policy: Policy, request: Request) -> np.ndarray:
    """Finds all the examples that a request means."""
    is_one_id = isinstance(request.ids, tuple) and len(request.ids) == len(policy.id_columns) > 1
    ids = [request.ids] if is_one_id and np.isscalar(request.ids[0]) else as_list(request.ids)
    classes, inputs = as_list(request.classes), request.inputs
    inputs = None if isinstance(inputs, list | tuple) and not inputs else inputs
    if inputs is None and request.before is None and not (classes or ids):
        raise InputError("name the examples or the classes to forget")
    known = learnt.examples
    indices = [required_index(learnt.classes, policy.present_name(c)) for c in classes]
    gone = [np.flatnonzero(np.isin(known.y, indices))]
    if ids:
        gone.append(with_ids(known, ids))
    if request.before is not None:
        gone.append(learnt_before(known, request.before))
    by_name, inputs = by_names(learnt, inputs)
    found, reading = np.zeros(0, int), reading_for(learnt.options, request.reading)
    names = [*learnt.classes, *policy.aliases] if learnt.is_table else None
    for source in (
        () if inputs is None else sources_in(inputs, learnt.form, request.labels is not None)
    ):
        lesson = read_lesson(source, request.labels, reading, learnt.form, names)
        found = np.append(found, in_lesson(learnt, lesson, policy, found))
    missing = missing_from_folders(known, found, inputs)
    return np.unique(np.concatenate([*gone, by_name, found, missing]))


def as_list(values: Any) -> list[Any]:
    if values is None:
        return []
    return [values] if np.isscalar(values) else list(values)


def in_lesson(learnt: Learnt, lesson: Lesson, policy: Policy, taken: np.ndarray) -> np.ndarray:
    """Finds a lesson's examples by their content. Each row of a table finds one not yet `taken`."""
    known, (_, indices) = learnt.examples, policy.indexed(learnt.classes, lesson.classes, [])
    offered = lesson.examples._replace(y=indices[lesson.examples.y])
    if learnt.is_table:
        match = Match.of_none(known, offered)
        match = match._replace(free=np.delete(match.free, taken))
        old, _, _, unknown = identity.equal_rows(match, known, offered, "y")
    else:
        old = np.flatnonzero(np.isin(known.hashes, offered.hashes))
        if known.ids[old].astype(bool).any():  # copies may then have come from other files
            places = {offered.place(index) for index in range(len(offered.y))}
            is_own = np.array([known.place(index) in places for index in old]) & lesson.from_file
            old = old[is_own | ~np.isin(known.hashes[old], known.hashes[old[is_own]])]
        unknown = np.flatnonzero(~np.isin(offered.hashes, known.hashes[old]))
    # A file that was learnt may since have had some of its rows dropped or replaced.
    was_learnt = lesson.from_file and {*offered.sources} == {
        known.sources[i] for i in known.source[old]
    }
    if len(unknown) and not (was_learnt and len(offered.sources) == 1):
        raise _not_learnt(offered.place(unknown[0]), len(unknown))
    return old


def with_ids(known: Examples, ids: Sequence[Any]) -> np.ndarray:
    if not known.ids.astype(bool).any():
        raise InputError(
            "the model has no ids, so it forgot nothing. To give its examples theirs, learn their "
            "files again with --id-column"
        )
    texts = [id_text(each) for each in ids]
    if unknown := list(pd.Index(texts).difference(pd.Index(known.ids), sort=False)):
        raise _not_learnt(f"the id {unknown[0]!r}", len(unknown))
    return np.flatnonzero(pd.Index(known.ids).isin(texts))


def learnt_before(known: Examples, date: Any) -> np.ndarray:
    """A date without a time zone is local. Undated examples go once any dated one does."""
    with explained(f"--before takes a date such as 2026-06-01, not {date!r}", ValueError):
        moment: Any = pd.to_datetime(str(date), format="ISO8601")
        if moment is pd.NaT:
            raise ValueError("it is empty")
        limit = np.datetime64(round(moment.to_pydatetime().timestamp() * 1e6), "us")
    is_before = known.time < limit
    if np.isnat(known.time).all():
        raise InputError(
            "the model has no record of when it learnt its examples, so it forgot none"
        )
    return np.flatnonzero(is_before | (np.isnat(known.time) & is_before.any()))


def by_names(learnt: Learnt, inputs: Any) -> tuple[np.ndarray, Any]:
    """Finds those that the inputs name. Also returns the inputs that are left to read, or None."""
    inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
    known, items = learnt.examples, paths_in(inputs)
    texts = known.text_hashes() if learnt.form.is_text and items else known.hashes[:0]
    found, left = [np.zeros(0, int)], []
    for item in items:
        with_text = np.flatnonzero(texts == sentence_hashes(as_rows([str(item)])))
        if len(with_text):  # beside other columns, reading the sentence would not find its rows
            found.append(with_text if learnt.form.columns else found[0])
        else:
            found.append(found[0] if _has_content(item) else _named(known, item))
        left += [] if len(found[-1]) else [item]
    return np.concatenate(found), inputs if len(left) == len(items) else left or None


def missing_from_folders(known: Examples, found: np.ndarray, inputs: Any) -> np.ndarray:
    """Finds photos that are no longer in these folders, but were learnt with those `found` there.

    Those of other lessons stay, as the same path may have led to another folder then.
    """
    inside = [_in_folder(known, item) for item in paths_in(inputs) if os.path.isdir(item)]  # noqa: PTH112
    others = np.setdiff1d(np.concatenate([found[:0], *inside]), found)
    others, lessons = others[known.row[others] == 0], known.time.view(np.int64)
    together = np.isin(lessons[others], lessons[found])
    if len(stay := others[~together]):
        warnings.warn(
            f"{counted(len(stay))} from other lessons had paths in that folder, such as "
            f"{known.names()[stay[0]]}, but are not in it now. They stay until you forget them "
            "by name, or move the folder away and forget it again",
            stacklevel=4,
        )
    return others[together]


def _has_content(item: Any) -> bool:
    # Unlike a Path's methods, these never raise, as for a sentence that is too long for a name.
    if os.path.isdir(item):  # noqa: PTH112
        return any(map(Path.is_file, Path(item).rglob("*")))
    return os.path.exists(item)  # noqa: PTH110


def _in_folder(known: Examples, folder: Any) -> np.ndarray:
    inside = os.path.abspath(folder) + os.sep  # noqa: PTH100 (which also drops any "..")
    is_inside = [os.path.abspath(name).startswith(inside) for name in known.sources]  # noqa: PTH100
    return np.flatnonzero(np.array(is_inside)[known.source])


def _named(known: Examples, name: Any) -> np.ndarray:
    """Finds one example by its name, or all from a file or a folder that may since be gone."""
    if not (name := str(name)).strip("./"):
        return np.zeros(0, int)
    place, _, tag = name.rpartition("#")
    if len(tagged := _at(known, place)):
        return tagged[np.array(known.tags())[tagged] == tag]
    if len(found := _at(known, name)) > 1:
        raise _ambiguous(known, name, found)
    if len(found):
        return found

    if (path := os.path.normpath(name)) in IN_MEMORY:
        return np.zeros(0, int)
    from_file = np.array([s == path or s.startswith(f"{path}:") for s in known.sources])
    found = np.union1d(np.flatnonzero(from_file[known.source]), _in_folder(known, name))
    if len({known.place(index) for index in found}) < len(found):  # several files had that name
        raise _ambiguous(known, name, found)
    return found


def _at(known: Examples, place: str) -> np.ndarray:
    """Finds those at a place, which is a whole file or one row of a file."""
    file, _, row = place.rpartition(":")
    sources = np.array(known.sources, object)
    found = (sources == os.path.normpath(place))[known.source] & (known.row == 0)
    if row.isdecimal() and len(row) < 10:
        found |= (sources == os.path.normpath(file))[known.source] & (known.row == int(row))
    return np.flatnonzero(found)


def _ambiguous(known: Examples, name: str, found: np.ndarray) -> InputError:
    names = ", ".join(known.names()[found[:_MOST_NAMES]])
    more = ", and others in model.examples" if len(found) > _MOST_NAMES else ""
    return InputError(
        f"{name} could mean {counted(len(found))} from different lessons, so none was forgotten. "
        f"Their own names are {names}{more}"
    )


def _not_learnt(first: str, count: int) -> InputError:
    more = f", nor {count - 1:,} more of these" if count > 1 else ""
    return InputError(f"the model has not learnt {first}{more}, so it forgot nothing")
