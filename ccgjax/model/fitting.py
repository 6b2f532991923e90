"""Making a classifier follow its table of examples: by an update, or by a refit.

Any edit but adding is a refit from the stored features. Even for a head of statistics, subtracting
would leave its rounding behind as a trace of what was forgotten.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ccgjax.batch import make_batch
from ccgjax.bayes import scaling
from ccgjax.common.late import pd
from ccgjax.common.rows import pad_rows
from ccgjax.data.copies import are_repeats, repeat_by_chance
from ccgjax.data.forms import InputForm
from ccgjax.data.labels import in_order
from ccgjax.data.lazy import mapped
from ccgjax.data.split import Split
from ccgjax.model.classifier import FittedClassifier
from ccgjax.model.encoding import Encoding, fitted_scaler
from ccgjax.model.examples import Examples, made_distinct, occurrences
from ccgjax.model.holdout import FEW, SAMPLE, HoldoutScores
from ccgjax.model.learnt import Learnt, require_features
from ccgjax.model.progress import progress
from ccgjax.model.recipe import Recipe
from ccgjax.model.recoding import recoded


def refit(recipe: Recipe, examples: Examples, classes: Sequence[Any], form: InputForm) -> Learnt:
    """Makes the model of these examples alone, without any class or category that has none."""
    require_features(examples)
    present = np.unique(examples.y)
    present = present[in_order([classes[c] for c in present])]
    indices = np.zeros(len(classes), np.int32)
    indices[present] = np.arange(len(present))
    examples = examples._replace(y=indices[examples.y])
    if form.schema and any(form.schema.categories(name) for name in form.schema.inputs):
        form, columns = recoded([(form, examples.columns)])
        examples = examples.recoded(columns)
    if not recipe.shuffles:
        examples = examples.select(np.argsort(examples.order))
    elif form.columns or not recipe.settings.is_exact:  # so that their order leaves no trace
        examples = examples.select(np.lexsort((examples.y, examples.hashes)))
    return _learning_from(0, _blank(recipe, examples, [classes[c] for c in present], form))


def extend(learnt: Learnt, examples: Examples, classes: Sequence[Any], form: InputForm) -> Learnt:
    """Learns the examples that follow the model's own in this table."""
    old, recipe = learnt.classifier, learnt.recipe
    has_outer_scale = bool(old.encoding.scaler) and not old.encoding.scaler_inside
    if has_outer_scale and (form != learnt.form or _scale_moves(learnt, examples, classes)):
        return refit(recipe, examples, classes, form)
    # Nothing says where a user's own learner keeps its classes, so its state cannot be grown.
    needs_room = len(classes) > old.problem.capacity or form != learnt.form
    if needs_room and old.settings.method.users_name:
        return refit(recipe, examples, classes, form)
    with old.on_its_device():
        classifier = old.with_room_for(classes, form)
        holdout = learnt.holdout and learnt.holdout.with_room_as(classifier)
    after = learnt.replaced(examples=examples, classifier=classifier, holdout=holdout)
    return _learning_from(len(learnt.examples.y), after)


def without(learnt: Learnt, gone: np.ndarray) -> Learnt | None:
    """Makes the model of all but the examples at these indices, or None if none is left."""
    if not len(gone):
        return learnt
    if not len(kept := np.delete(np.arange(len(learnt.examples.y)), gone)):
        return None
    return refit(learnt.recipe, learnt.examples.select(kept), learnt.classes, learnt.form)


def renamed(learnt: Learnt, classes: Sequence[Any]) -> Learnt:
    """Gives the same classes other names."""
    old = learnt.classifier
    if old.settings.is_exact and learnt.form.columns:  # whose sample breaks ties by those names
        return refit(learnt.recipe, learnt.examples, classes, learnt.form)
    return learnt.replaced(
        classifier=old.replaced(problem=old.problem._replace(classes=[*classes]))
    )


def sample_of(examples: Examples, classes: Sequence[Any], size: int) -> np.ndarray:
    """Chooses the examples with the lowest hashes, which depends on no order of learning."""
    keys = examples.hashes
    if len(copies := np.flatnonzero(pd.Index(keys).duplicated(keep=False))):
        ranks = np.argsort(in_order(classes))[examples.y[copies]]
        copies, keys = copies[np.argsort(ranks, kind="stable")], keys.copy()
        keys[copies] = made_distinct(keys[copies])
    lowest = np.argpartition(keys, min(size, len(keys) - 1))[:size]
    return lowest[np.argsort(keys[lowest])]


def _blank(recipe: Recipe, examples: Examples, classes: list[Any], form: InputForm) -> Learnt:
    """Makes a classifier for these examples, which has yet to learn them."""
    encoding = recipe.encoding_for(form)
    if encoding.scaler and (encoding.backbone or not recipe.settings.has_network):
        encoding = _scaled_for(recipe, encoding, examples, classes)
    width = encoding.inputs(examples.features[[0]]).shape[1]
    classifier = recipe.classifier(encoding, width, classes)
    holdout = None if classifier.settings.is_exact else HoldoutScores.blank(classifier)
    return Learnt(examples, classifier, recipe.options, holdout)


def _scaled_for(
    recipe: Recipe, encoding: Encoding, examples: Examples, classes: Sequence[Any]
) -> Encoding:
    """Takes the columns' scale from a sample, so that one more example seldom moves it."""
    columns = mapped(lambda features: features["columns"], examples.features)
    rows = Split.whole(columns, examples.y).select(sample_of(examples, classes, SAMPLE))
    scaler = fitted_scaler(encoding.form, rows, recipe.settings["scaling"] or "robust")
    # A column that varies only outside the sample becomes a flag for its rare values.
    mean, deviation = np.asarray(scaler.mean), np.array(scaler.deviation)
    for i in np.flatnonzero(deviation == 0) if len(examples.y) > SAMPLE else ():
        if any((abs(b["columns"][:, i] - np.float32(mean[i])) > 0).any() for b in examples.blocks):
            deviation[i] = max(abs(mean[i]) * 1e-6, 1e-30)
    figures = scaling.figures_of(scaler._replace(deviation=deviation), with_sample=False)
    return encoding._replace(scaler=scaling.given(**figures))


def _scale_moves(learnt: Learnt, examples: Examples, classes: Sequence[Any]) -> bool:
    """Whether a fresh model of these examples would scale their columns otherwise."""
    old = learnt.classifier.encoding
    return _scaled_for(learnt.recipe, old, examples, classes).as_json() != old.as_json()


def _learning_from(start: int, learnt: Learnt) -> Learnt:
    """Has the classifier learn the table's examples from this index on."""
    with learnt.classifier.on_its_device():
        if learnt.holdout:  # which only a head of statistics does without
            return _learning_and_scoring_from(start, learnt, learnt.holdout)
        classifier, _ = _fitted_with_a_bar(
            learnt.classifier, learnt.rows.select(slice(start, None))
        )
        old = classifier.state.memory
        sample = learnt.rows.select(sample_of(learnt.examples, learnt.classes, len(old.y)))
        new = pad_rows(make_batch(sample.inputs(), sample.y), len(old.y))
        memory = old._replace(
            **{name: jnp.asarray(getattr(new, name)) for name in ("x", "y", "mask")}
        )
    return learnt.replaced(
        classifier=classifier.replaced(state=classifier.state._replace(memory=memory))
    )


def _learning_and_scoring_from(start: int, learnt: Learnt, holdout: HoldoutScores) -> Learnt:
    """Learns a lesson, of which the last part is scored just before it is learnt."""
    classifier, examples = learnt.classifier, learnt.examples
    rows = learnt.rows.select(slice(start, None))
    if learnt.recipe.shuffles:
        rows = rows.select(
            np.random.default_rng([classifier.seed, classifier.steps]).permutation(len(rows.y))
        )
    hashes, revisit = examples.hashes[rows.rows], np.zeros(len(rows.y), bool)
    if learnt.is_table and not repeat_by_chance(rows.select(np.argsort(rows.rows))):
        revisit = are_repeats(hashes, examples.hashes[:start])  # so no memory stores a row twice
    is_scored = ~np.isin(hashes, hashes[revisit])  # a copy would give its label away
    if learnt.recipe.shuffles:
        order, cut = _with_a_fifth_last(rows.y, is_scored, learnt.counts)
        rows, revisit, is_scored = rows.select(order), revisit[order], is_scored[order]
    else:
        cut = _last_fifth(len(rows.y), len(examples.y), classifier)
    is_scored[:cut] = False
    is_scored &= np.isin(rows.y, np.append(examples.y[:start], rows.y[:cut]))

    classifier, log_probs = _fitted_with_a_bar(classifier, rows, revisit, cut)
    holdout = holdout.observing(rows.select(~revisit & ~is_scored), classifier.key)
    if len((scored := rows.select(is_scored)).y):
        holdout = holdout.scoring(scored, scored.rows, log_probs[is_scored[cut:]], examples.y)
    return learnt.replaced(classifier=classifier, holdout=holdout.observing(scored, classifier.key))


def _with_a_fifth_last(
    y: np.ndarray, is_fair: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, int]:
    """Moves up to a fifth of each class to the end of a lesson, and says where those begin."""
    fair = np.flatnonzero(is_fair)
    ranks = occurrences(y[fair])
    is_held = ranks < counts[y[fair]] // 5
    held = np.sort(fair[is_held][np.argsort(ranks[is_held] >= FEW, kind="stable")][:SAMPLE])
    return np.append(np.delete(np.arange(len(y)), held), held), len(y) - len(held)


def _last_fifth(new: int, total: int, classifier: FittedClassifier) -> int:
    """Says where the scored rows of an ordered lesson begin. If it can, it cuts no batch."""
    cut, size = new - min(new, total // 5, SAMPLE), classifier.problem.batch_size
    return cut if classifier.settings.method.row_by_row or cut < size else cut - cut % size


def _fitted_with_a_bar(
    classifier: FittedClassifier,
    rows: Split,
    revisit: np.ndarray | None = None,
    predict_from: int | None = None,
) -> tuple[FittedClassifier, np.ndarray]:
    """Learns the rows under a progress bar, and gathers the predictions that are asked for."""
    found = [np.zeros((0, len(classifier.problem.classes)), np.float32)]
    size = classifier.problem.batch_size
    steps = classifier.partial_fit(rows, revisit, predict_from=predict_from)
    with progress("Learning", len(rows.y)) as bar:
        for step in steps:
            classifier, log_probs = step
            found += [] if log_probs is None else [log_probs]
            bar.update(min(size, len(rows.y) - bar.n))
    jax.block_until_ready(classifier.state)
    return classifier, np.concatenate(found)
