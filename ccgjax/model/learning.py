"""Inserting examples into a model's table or replacing them: `learn`, and `merge`."""

import datetime
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ccgjax.checks import InputError
from ccgjax.data.dataset import listed
from ccgjax.data.forms import InputForm
from ccgjax.data.labels import require_single_labels
from ccgjax.data.notes import WARNING, look_alikes
from ccgjax.data.split import Split
from ccgjax.model import fitting, identity
from ccgjax.model.column_warnings import out_of_range
from ccgjax.model.encoding import fitted_scaler
from ccgjax.model.examples import COLUMNS, Examples
from ccgjax.model.features import with_columns
from ccgjax.model.identity import Match
from ccgjax.model.learnt import Learnt, require_features
from ccgjax.model.lessons import IN_MEMORY, Lesson
from ccgjax.model.policy import Policy
from ccgjax.model.progress import counted, features_of
from ccgjax.model.recipe import Recipe
from ccgjax.model.recoding import recoded

_FEW_CORRECTIONS = 10


def after_lesson(
    before: Learnt | Recipe, lesson: Lesson, policy: Policy, known_rows: str | None
) -> tuple[Learnt, list[str]]:
    """Returns what the model knows after a lesson, and notes on what changed.

    Before its first lesson, a model is only a recipe.
    """
    recipe, known, old_classes = _parts_of(before)
    is_table, notes = not recipe.encoding.backbone, list(lesson.notes)
    if known_rows == "new" and (not is_table or lesson.has_ids):
        raise InputError("--known-rows new is only for a table's rows that have no ids")
    recipe.encoding.check(lesson.rows, f" of {lesson.examples.sources[0]}")
    require_single_labels("the lesson", lesson.classes, [*old_classes, *policy.aliases])
    classes, indices = policy.indexed(old_classes, lesson.classes, notes)
    time = np.full(len(lesson.x), _now_after(known))
    offered = lesson.examples._replace(y=indices[lesson.examples.y], time=time)

    match = Match.of_none(known, offered)
    if lesson.has_ids:
        match = match._replace(new=identity.without_repeated_ids(offered))
    elif not is_table:
        stay, winners = identity.without_copies(offered)
        match = match._replace(new=stay)
        notes += _overruled(offered, winners)
    match = identity.by_id(match, known, offered)
    if not is_table:
        match = identity.by_content(match, known, offered)
    elif known_rows == "same":
        match = identity.all_equal_rows(match, known, offered)
    elif not known_rows and (lesson.from_file or lesson.has_ids):
        match = identity.rows_of_a_file(match, known, offered)
    _refuse_many_new_labels(is_table, known, offered, match, known_rows)
    notes += _alike_labels(old_classes, classes)
    if isinstance(before, Learnt) and lesson.form.columns and not lesson.has_only_text:
        rows = _of_known_classes(old_classes, lesson.rows._replace(y=offered.y))
        notes += (WARNING + text for text in before.classifier.column_warnings(rows, to_learn=True))

    def features(which: np.ndarray) -> np.ndarray:
        rows = Split(lesson.x, which, offered.y[which])
        return np.concatenate([*features_of(recipe.encoding, rows)])

    if gained := lesson.form.columns - recipe.encoding.form.columns:  # for new categories
        wider = (with_columns(b, np.pad(b["columns"], [(0, 0), (0, gained)])) for b in known.blocks)
        known = known._replace(blocks=tuple(wider))
    examples, changed = _upserted(known, offered, match, features)
    if lesson.id_columns and (left := len(match.free)):
        notes.append(
            f"{WARNING}the model has {counted(left)} with no id, which no id can replace or "
            "forget. Learn their files again to give them theirs."
        )
    unchanged = len(offered.y) - len(match.new) - changed
    summary = f"Learnt {counted(len(match.new))}"
    summary += f", corrected {changed:,}" if changed else ""
    notes.append(f"{summary}, knew {unchanged:,}." if unchanged else f"{summary}.")
    return _following(before, examples, classes, lesson.form, policy, bool(changed), notes)


def after_merging(
    learnt: Learnt, other: Learnt, policy: Policy, known_rows: str | None
) -> tuple[Learnt, list[str]]:
    """Returns what the model knows once it has learnt another's examples, and notes on that."""
    _require_alike(learnt, other)
    notes: list[str] = []
    classes, indices = policy.indexed(learnt.classes, other.classes, notes)
    form, known = learnt.form, learnt.examples
    offered = other.examples._replace(y=indices[other.examples.y])
    if form.columns or other.form.columns or form.texts != other.form.texts:
        form, x = recoded([(each.form, each.examples.columns) for each in (learnt, other)])
        known, offered = known.recoded(x[: len(known.y)]), offered.recoded(x[len(known.y) :])
    elif form.is_text and not form.schema:
        form = other.form

    match = identity.by_id(Match.of_none(known, offered), known, offered)
    if learnt.is_table:
        match = _shared_rows(match, known, offered, known_rows)
    else:
        match = identity.by_content(match, known, offered)
    notes += _alike_labels(learnt.classes, classes)
    if form.columns:
        scaler = fitted_scaler(form, Split.whole(known.columns, known.y), "robust")
        rows = _of_known_classes(learnt.classes, Split.whole(offered.columns, offered.y))
        notes += (WARNING + text for text in out_of_range(rows, form, scaler))
    _refuse_many_new_labels(learnt.is_table, known, offered, match, known_rows)
    examples, changed = _upserted(known, offered, match, offered.features.__getitem__)
    examples = examples._replace(
        order=np.lexsort((examples.order, examples.time.view(np.int64))).argsort()
    )
    summary = f"Added {counted(len(match.new))}"
    notes.append(
        f"{summary}, and both had {len(match.old):,}." if len(match.old) else f"{summary}."
    )
    if changed:
        notes.append(f"{WARNING}the models differ on {counted(changed)}. The later model counts.")
    return _following(learnt, examples, classes, form, policy, True, notes)


def _parts_of(before: Learnt | Recipe) -> tuple[Recipe, Examples, Sequence[Any]]:
    if isinstance(before, Recipe):
        return before, Examples.none(), []
    return before.recipe, before.examples, before.classes


def _shared_rows(match: Match, known: Examples, offered: Examples, known_rows: str | None) -> Match:
    """Pairs the rows that both models have, taking the other's sources as lessons in turn."""
    match = identity.by_lesson(match, known, offered)
    if known_rows:
        return identity.all_equal_rows(match, known, offered) if known_rows == "same" else match
    doubtful = match.new[np.isin(offered.hashes[match.new], known.hashes[match.free])]
    for source in np.unique(offered.source[doubtful]).tolist():
        own = match.new[offered.source[match.new] == source]
        lesson = offered._replace(blocks=()).select(own)
        start = Match.of_none(known, lesson)._replace(free=match.free)
        if offered.sources[source] not in IN_MEMORY:
            found = identity.rows_of_a_file(start, known, lesson)
        elif np.isnat(lesson.time).all():  # with no time, only its rows can show a shared lesson
            found = identity.earlier_file(start, known, lesson)
        else:
            continue
        pairs = np.append(match.old, found.old), np.append(match.again, own[found.again])
        match = Match(*pairs, found.free, np.setdiff1d(match.new, own[found.again]))
    return match


def _upserted(
    known: Examples,
    offered: Examples,
    match: Match,
    features: Callable[[np.ndarray], np.ndarray],
) -> tuple[Examples, int]:
    """Returns the table with the lesson's examples in it, and how many known ones have changed."""
    old, again = match.old, match.again
    has_other_inputs = offered.hashes[again] != known.hashes[old]
    has_other_label = offered.y[again] != known.y[old]
    later, changed = offered.following(known), has_other_inputs | has_other_label
    for which, names in [
        (np.ones(len(old), bool), ("source", "row", "order")),
        (has_other_label, ("y",)),
        (has_other_inputs, ("hashes", "time")),
        (offered.ids[again].astype(bool), ("ids",)),
        (offered.extras[again] != 0, ("extras",)),
    ]:
        known = known.changed(old[which], **{n: getattr(later, n)[again[which]] for n in names})
    if (stale := has_other_inputs | ~known.has_features[old]).any():
        known = known.changed(old[stale], features=features(again[stale]), has_features=True)

    new = later._replace(**{name: getattr(later, name)[match.new] for name in COLUMNS})
    blocks = (features(match.new),) if len(match.new) else ()
    return known.plus(new._replace(blocks=blocks)), int(changed.sum())


def _refuse_many_new_labels(
    is_table: bool, known: Examples, offered: Examples, match: Match, known_rows: str | None
) -> None:
    """Refuses a change of many labels, which more often comes from a slip than from correcting."""
    old, again = match.old, match.again
    relabelled = (offered.hashes[again] == known.hashes[old]) & (offered.y[again] != known.y[old])
    # Rows that only their place in a file identifies may be another day's, however few they are.
    is_sure = not is_table or offered.ids.astype(bool).any() or offered.extras.any()
    limit = max(len(old) / 5, _FEW_CORRECTIONS if is_sure else 0)
    if known_rows != "same" and relabelled.sum() > limit:
        further = " If they are further rows, give --known-rows new." if is_table else ""
        raise InputError(
            f"{relabelled.sum():,} of {counted(len(old))} that the model knows would change their "
            f"labels, such as {offered.place(again[relabelled][0])}.{further} If they are "
            "corrections, give --known-rows same"
        )


def _following(
    before: Learnt | Recipe,
    examples: Examples,
    classes: Sequence[Any],
    form: InputForm,
    policy: Policy,
    is_edited: bool,
    notes: list[str],
) -> tuple[Learnt, list[str]]:
    """Makes the classifier follow the table: by an update if it has only grown, or by a refit."""
    recipe, known, old_classes = _parts_of(before)
    excess = len(examples.y) - (policy.keep_last or len(examples.y))
    present = {classes[c] for c in np.flatnonzero(np.bincount(examples.y)).tolist()}
    if gone := [label for label in old_classes if label not in present]:
        notes.append(
            f"{WARNING}every example of {listed(gone)} came back under another label, so that "
            "class is gone."
        )
    if excess > 0:
        examples = examples.select(np.sort(np.argsort(examples.order)[excess:]))
        notes.append(f"Dropped the oldest {counted(excess)}, to keep {policy.keep_last:,}.")
    if is_edited or excess > 0 or isinstance(before, Recipe):
        after = fitting.refit(recipe, examples, classes, form)
    elif len(examples.y) > len(known.y):
        after = fitting.extend(before, examples, classes, form)
    else:
        after = before.replaced(examples=examples)
    if fresh := [label for label in after.classes if label not in old_classes]:
        notes.append(f"New classes: {listed(fresh)}.")
    return after, notes


def _now_after(known: Examples) -> np.datetime64:
    """Returns the time, which also tells lessons apart, so it never repeats or goes back."""
    now = np.datetime64(datetime.datetime.now(datetime.UTC).replace(tzinfo=None), "us")
    latest = known.time.view(np.int64).max(initial=0)  # NaT is the least integer
    return max(now, np.datetime64(int(latest) + 1, "us"))


def _overruled(offered: Examples, winners: np.ndarray) -> Iterator[str]:
    if len(lost := np.flatnonzero(offered.y != offered.y[winners])):
        yield (
            f"{WARNING}{counted(len(lost))} came again under another label, and the commonest "
            f"counts: {offered.place(lost[0])} is also {offered.place(winners[lost[0]])}."
        )


def _alike_labels(before: Sequence[Any], after: Sequence[Any]) -> Iterator[str]:
    already = look_alikes(before)
    for pair in look_alikes(after):
        if pair not in already:
            yield f"{WARNING}the labels {pair} count as two classes. Renaming one joins them."


def _of_known_classes(classes: Sequence[Any], rows: Split) -> np.ndarray:
    """Returns a sample to check the units on. New classes may have values of their own."""
    return rows.select(rows.y < len(classes)).sample().inputs()


def _require_alike(first: Learnt, second: Learnt) -> None:
    first.recipe.require_like(second.recipe)
    require_features(first.examples)
    require_features(second.examples)
    schemas = [each.form.schema for each in (first, second)]
    labels = [s.label for s in schemas if s and s.header and s.label not in (None, "(label)")]
    if len({str(label).casefold() for label in labels}) > 1:
        raise InputError(
            f"one model has learnt the column {labels[0]!r} and the other {labels[1]!r}, so they "
            "cannot merge. If those mean the same, learn the other's files with --label"
        )
