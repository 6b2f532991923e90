"""Checks that an argument of a public function is the right kind of thing."""

import functools
from typing import Any

import jax

from ccgjax.checks import InputError, require_kind

require_learner = functools.partial(require_kind, "a Learner, as from ccgjax.er(...)", "predictor")
require_optimiser = functools.partial(require_kind, "from Optax, as optax.sgd(0.1) is", "init")
require_batch = functools.partial(
    require_kind, "one batch, as from next(iter(loader)) or ccgjax.make_batch(x, y)", "x"
)
require_dataset = functools.partial(require_kind, "a Dataset, as from ccgjax.data.load", "train")
require_stream = functools.partial(
    require_kind, "a Stream, as from ccgjax.data.disjoint(data)", "boundaries"
)


def require_learners(wrapper: str, learners: Any) -> None:
    if hasattr(learners, "predictor") or not learners:
        raise InputError(f"{wrapper} needs a list of one or more learners")
    for learner in learners:
        require_learner(learner=learner)


def require_key(key: Any) -> None:
    typed = isinstance(key, jax.Array) and jax.numpy.issubdtype(key.dtype, jax.dtypes.prng_key)
    if not (typed or (getattr(key, "dtype", None) == "uint32" and key.ndim == 1)):
        raise InputError(f"key must come from jax.random.key(seed), not be {type(key).__name__}")
