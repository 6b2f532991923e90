"""RanPAC's head: ridge regression on random features of fixed ones."""

from typing import Any, Literal

from ccgjax.base import Learner
from ccgjax.bayes import ridge_head
from ccgjax.checks import require_at_least
from ccgjax.parts.statistics import streaming


def ranpac(
    *,
    num_classes: int,
    shrinkage: float | Literal["auto"] = "auto",
    random_features: int = 10_000,
    calibrate: bool = True,
) -> Learner[Any]:
    r"""RanPAC's head: ridge regression from random features to labels. It stores no example.

    $$h = \operatorname{relu}(xP), \qquad W = (H^\top H + \lambda I)^{-1} H^\top Y$$

    P is fixed and random, and Y is one-hot. The logits are a multiple of asinh(10 hW).

    Paper: McDonnell et al., "RanPAC: Random Projections and Pre-trained Models for Continual
    Learning" (2023).

    Departures: no adapter is trained on the first task. The authors choose λ anew from each task's
    examples, which a stream does not keep. Here it is s / (1 − s) times the mean of the diagonal of
    the scatter within classes, where s is the shrinkage. They give no probabilities.

    Args:
        num_classes: how many classes there is room for.
        shrinkage: sets λ, as `lda`'s does its covariance. "auto" takes it from the data.
        random_features: the length of h. Time and space grow with its square.
        calibrate: fit the probabilities' temperature on the stream, as `calibrated` does.

    Examples:
        >>> learner = ccgjax.ranpac(num_classes=2, random_features=20)
        >>> key, batch = jax.random.key(0), ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> ccgjax.predict_log_proba(learner, state, batch.x).argmax(1).tolist()
        [0, 1]
    """
    require_at_least(1, random_features=random_features)
    head = ridge_head(shrinkage)
    return streaming(
        head, num_classes=num_classes, random_features=random_features, calibrate=calibrate
    )
