"""Streaming LDA that goes by the direction of each class's mean, on a backbone's features."""

from typing import Any, Literal

from ccgjax.base import Learner
from ccgjax.bayes import cosine_head
from ccgjax.parts.statistics import streaming


def cosine_lda(
    *,
    num_classes: int,
    shrinkage: float | Literal["auto"] = "auto",
    random_features: int | None = 4000,
    calibrate: bool = True,
) -> Learner[Any]:
    r"""`lda` by angle, so that a class of a few examples is not drowned. It stores no example.

    $$\operatorname{score}_y(x) = \frac{z \cdot m_y}{\lVert m_y \rVert} \sqrt{\tau + d / 2n_y}$$

    z and the means m are whitened, and centred on the average of the means. A mean of n examples
    in d dimensions has an error of about d / n in its squared length, and τ is the usual squared
    length without that. The error puts a rare class far from everything. It also lowers its
    cosines, though by less. The last term undoes half of that, which was best on validation data.

    Paper: none; it is this project's own. It departs from `lda` only in those scores, and between
    just two classes it decides alike.

    Args:
        num_classes: how many classes there is room for.
        shrinkage: as in `lda`.
        random_features: as in `lda`. Without them it needs inputs of many dimensions, as it cannot
            tell apart two classes that lie the same way from the centre.
        calibrate: fit the probabilities' temperature on the stream, as `calibrated` does.

    Examples:
        >>> learner = ccgjax.cosine_lda(num_classes=2, random_features=20)
        >>> key, batch = jax.random.key(0), ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> ccgjax.predict_log_proba(learner, state, batch.x).argmax(1).tolist()
        [0, 1]
    """
    head = cosine_head(shrinkage)
    return streaming(
        head, num_classes=num_classes, random_features=random_features, calibrate=calibrate
    )
