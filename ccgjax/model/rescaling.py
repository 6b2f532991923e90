"""Moving a model's scale as more data comes, and what it has learnt along with that."""

from collections.abc import Iterable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from ccgjax.base import Batch, PyTree
from ccgjax.bayes import scaling
from ccgjax.bayes.scaling import Scaler
from ccgjax.common.rows import nodes_of
from ccgjax.parts import StreamingState

#: Which columns take their new scale: all, those whose old one is far off, or only constant ones.
Moves = Literal["all", "far off", "constant"]
_SETTLED = 50  # values, from which a scale is not expected to move much


def moves_for(state: PyTree, has_network: bool) -> Moves:
    """The inputs' moments move exactly, and a network's weights follow its memory as it is
    replayed. The moments of its embeddings, or of random features, can do neither.
    """
    heads = nodes_of(StreamingState, state)
    if has_network:
        return "constant" if heads else "far off"
    return "all" if heads and all(head.projection is None for head in heads) else "constant"


def later_scaler(old: Scaler, pieces: Iterable[np.ndarray], robust: bool, moves: Moves) -> Scaler:
    """A column that keeps its scale gets a wider clip instead, to cover the new values."""
    sample, offered = scaling.typical_rows(old), int(old.observed.max())
    start = old._replace(sample=scaling.sample_of(sample, offered) if robust else None)
    new = scaling.observe_at_once(start, pieces)
    shift, wild = abs(new.mean - old.mean), scaling.wild_columns(new)
    far_off = (shift > old.deviation) | (new.deviation > 2 * old.deviation)
    far_off |= (old.observed < _SETTLED) | (wild != scaling.wild_columns(old))
    moving = {"all": True, "far off": far_off, "constant": False}[moves] | (old.deviation == 0)

    reach = shift + scaling.CLIP * new.deviation
    if new.sample:  # a wild column's deviation is that of its wildest values
        reach = np.where(wild, abs(new.sample.quantiles.knots.T - old.mean).max(0), reach)
    clip = np.maximum(old.clip, reach / np.where(moving, 1, old.deviation))
    # What was learnt has a constant column at 0, and must go on meaning the same value.
    anchored = (moves == "constant") & (old.deviation == 0) & (old.observed > 0)
    new = new._replace(
        mean=np.where(anchored, old.mean, new.mean),
        deviation=np.where(anchored, np.hypot(new.deviation, shift), new.deviation),
    )

    ours, theirs = (scaling.figures_of(each, with_sample=False) for each in (old, new))
    knots = zip(*(each.get("knots") or [None] * len(shift) for each in (ours, theirs)), strict=True)
    return scaling.given(
        np.where(moving, new.mean, old.mean),
        np.where(moving, new.deviation, old.deviation),
        [pair[int(moved)] for pair, moved in zip(knots, moving & ~anchored, strict=True)],
        np.where(moving, scaling.CLIP, clip),
        new.observed,
    )


def moved(state: PyTree, old: Scaler, new: Scaler, has_network: bool) -> PyTree:
    """The state with its stored inputs, and any moments of the inputs, in the new scale."""

    def rescaled(z: Any) -> Any:
        return scaling.standardise(new, scaling.unscaled(old, np.asarray(z)))

    def move(node: Any) -> Any:
        if isinstance(node, Batch):
            return node._replace(x=jnp.asarray(rescaled(node.x)))
        if has_network or not isinstance(node, StreamingState) or node.projection is not None:
            return node
        # Each column's slope is exact, unless it is scaled by rank on one side.
        rows = scaling.typical_rows(old)
        spreads = [scaling.standardise(each, rows).std(0) for each in (new, old)]
        slopes = np.divide(*spreads, out=np.ones_like(spreads[0]), where=spreads[1] > 0)
        slopes = np.broadcast_to(slopes, node.means.shape[1:])
        return node._replace(
            means=jnp.asarray(rescaled(node.means)) * (node.counts > 0)[:, None],
            scatter=None if node.scatter is None else _stretched(node.scatter, slopes),
        )

    return jax.tree.map(move, state, is_leaf=lambda node: isinstance(node, Batch | StreamingState))


def _stretched(scatter: Any, slopes: np.ndarray) -> Any:
    """A whole scatter, its diagonal or its trace, once each column is multiplied by its slope."""
    if scatter.ndim == 2:
        return scatter * np.outer(slopes, slopes)
    return scatter * (np.square(slopes) if scatter.ndim else np.square(slopes).mean())
