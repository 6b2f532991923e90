"""The nearest class mean, on fixed features."""

from typing import Any

from ccgjax.base import Learner
from ccgjax.bayes import pooled_variance_head
from ccgjax.parts.statistics import streaming


def class_means(*, num_classes: int, calibrate: bool = False) -> Learner[Any]:
    r"""Predicts the class with the nearest mean. It stores no example, and forgets nothing.

    $$p(y \mid x) \propto \exp(-\lVert x - \bar x_y \rVert^2 / 2v)$$

    Paper: Mensink et al., "Distance-Based Image Classification" (2013).

    Departures: no metric is learnt, and v is the variance within classes.

    Args:
        num_classes: how many classes there is room for.
        calibrate: fit the probabilities' temperature on the stream, as `calibrated` does.

    Examples:
        >>> learner, key = ccgjax.class_means(num_classes=2), jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0], [2.0], [8.0]], [0, 0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.means.tolist()
        [[1.0], [8.0]]
    """
    return streaming(pooled_variance_head(), num_classes=num_classes, calibrate=calibrate)
