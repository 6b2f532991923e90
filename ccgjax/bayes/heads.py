"""A head is a classifier on features that is computed from examples, with no training."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

from jaxtyping import Bool, Float, Integer

from ccgjax.base import Array
from ccgjax.bayes.statistics import Moments, ScatterForm, moments
from ccgjax.checks import InputError, require_kind, require_one_of
from ccgjax.common.arrays import log_softmax_among


def _unchanged(posterior: Any, z: Array) -> Array:
    return z


class Head(NamedTuple):
    """A Bayesian classifier on embedded examples.

    Most come from `moments_head`. Build one directly if it needs the examples themselves, as
    nearest neighbours do. It then works under DeepCCG, which stores some, but not on a stream.

    Attributes:
        posterior: (z, y, mask, num_classes) -> a posterior, given the rows in the mask.
        log_predictive: (posterior, z, allowed) -> log probabilities, (rows, classes).
        kl: (p, q) -> KL(p ‖ q) for each class, if the head has one.
        whiten: (posterior, z) -> coordinates in which, at fixed counts, that KL grows with the
            distance between the two sets' means. Selection (Eq. 4) works there.
        couples_classes: whether one class's examples affect the scores of the others.
    """

    posterior: Callable[[Array, Array, Array, int], Any]
    log_predictive: Callable[[Any, Array, Array | None], Array]
    kl: Callable[[Any, Any], Array] | None = None
    whiten: Callable[[Any, Array], Array] = _unchanged
    couples_classes: bool = False

    @property
    def scatter(self) -> ScatterForm:
        """How much of the scatter `fit` needs."""
        return self._from_moments().scatter

    def fit(self, moments: Moments) -> Any:
        """The posterior, given only the examples' moments."""
        return self._from_moments().fit(moments)

    def scores(
        self,
        posterior: Any,
        z: Float[Array, "rows features"],
        allowed: Bool[Array, "#rows classes"] | None = None,
    ) -> Float[Array, "rows classes"]:
        """What `log_predictive` normalises. If the head has no such scores, its result."""
        if isinstance(self.log_predictive, _Softmax):
            return self.log_predictive.scores(posterior, z)
        return self.log_predictive(posterior, z, allowed)

    def known(self, posterior: Any) -> Bool[Array, "classes"] | bool:
        """Marks the classes whose `scores` count."""
        return posterior.counts > 0 if isinstance(self.log_predictive, _Softmax) else True

    def _from_moments(self) -> "_FromMoments":
        if not isinstance(self.posterior, _FromMoments):
            raise InputError(
                "this head's posterior needs the examples themselves, and here there are only "
                "their moments; build it with bayes.moments_head"
            )
        return self.posterior


def moments_head(
    scores: Callable[[Any, Array], Array],
    *,
    scatter: ScatterForm = "none",
    fit: Callable[[Moments], Any] = lambda moments: moments,
    kl: Callable[[Any, Any], Array] | None = None,
    whiten: Callable[[Any, Array], Array] = _unchanged,
    couples_classes: bool = True,
) -> Head:
    """A head that turns moments into scores. It works under `deepccg` and in `streaming` alike.

    Its probabilities are a softmax of the scores, among the allowed classes that have an example.

    Args:
        scores: (posterior, z) -> (rows, classes). They must be finite when there are no examples.
        scatter: how much of the scatter the head needs. No more is computed.
        fit: moments -> posterior, for work that is the same for every z, such as factorising. The
            posterior is any named tuple with the moments' `counts`, by default the moments.
        kl: as in `Head`.
        whiten: as in `Head`. By default DeepCCG's selection matches plain means.
        couples_classes: as in `Head`. False lets a step of DeepCCG embed less of its memory.

    Examples:
        >>> head = moments_head(lambda moments, z: z @ moments.means.T)
        >>> z, y = jnp.eye(2), jnp.arange(2)
        >>> head.log_predictive(head.posterior(z, y, jnp.ones(2, bool), 2), z, None).argmax(1)
        Array([0, 1], dtype=int32)
    """
    require_kind("a function", "__call__", scores=scores, fit=fit)
    require_one_of("scatter", scatter, get_args(ScatterForm))
    return Head(_FromMoments(fit, scatter), _Softmax(scores), kl, whiten, couples_classes)


@dataclasses.dataclass(frozen=True)
class _FromMoments:
    """A head's `posterior`, in two steps so that a stream can take the first itself."""

    fit: Callable[[Moments], Any]
    scatter: ScatterForm

    def __call__(
        self,
        z: Float[Array, "rows features"],
        y: Integer[Array, "rows"],
        mask: Bool[Array, "rows"],
        num_classes: int,
    ) -> Any:
        return self.fit(moments(z, y, mask, num_classes, self.scatter))


@dataclasses.dataclass(frozen=True)
class _Softmax:
    """A head's `log_predictive`, in two steps so that the scores can be read."""

    scores: Callable[[Any, Array], Array]

    def __call__(
        self,
        posterior: Any,
        z: Float[Array, "rows features"],
        allowed: Bool[Array, "#rows classes"] | None,
    ) -> Float[Array, "rows classes"]:
        return log_softmax_among(self.scores(posterior, z), posterior.counts > 0, allowed)
