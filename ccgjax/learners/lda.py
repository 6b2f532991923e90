"""Streaming linear discriminant analysis, on fixed features."""

from typing import Any, Literal

from ccgjax.base import Learner
from ccgjax.bayes import shared_covariance_head
from ccgjax.parts.statistics import streaming


def lda(
    *,
    num_classes: int,
    shrinkage: float | Literal["auto"] = "auto",
    random_features: int | None = None,
    calibrate: bool = False,
) -> Learner[Any]:
    r"""Streaming LDA: Gaussian classes with one covariance. It stores no example.

    $$\Sigma = (1 - s)\, S + s\, \frac{\operatorname{tr} S}{d}\, I$$

    where S is the covariance within classes, and s the shrinkage.

    Paper: Hayes and Kanan, "Lifelong Machine Learning with Deep Streaming Linear Discriminant
    Analysis" (2020).

    Departures: S is exact in any order of the stream, and the shrinkage is scaled by its trace.

    Args:
        num_classes: how many classes there is room for.
        shrinkage: the weight of an isotropic covariance against the estimate. "auto" takes it from
            the data: that of OAS (Chen et al., 2010), or d / 2(d + n) for n examples if greater.
        random_features: first maps each input to this many values of relu(xW), for a fixed
            random W. Time and space grow with their square.
        calibrate: fit the probabilities' temperature on the stream, as `calibrated` does.

    Examples:
        >>> learner, key = ccgjax.lda(num_classes=2), jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0], [2.0], [8.0]], [0, 0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.means.tolist()
        [[1.0], [8.0]]
    """
    head = shared_covariance_head(shrinkage, target=None)
    return streaming(
        head, num_classes=num_classes, random_features=random_features, calibrate=calibrate
    )
