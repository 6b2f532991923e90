"""The network as learners see it: a pair of pure functions from inputs to vectors."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax.base import Key, PyTree
from ccgjax.checks import InputError
from ccgjax.common.rows import blank_padding

__all__ = ["Embedding", "as_embedding"]


class Embedding(NamedTuple):
    """An embedding f_φ.

    Attributes:
        init: (key, x) -> (params, stats). Stats are what gradients do not train, such as
            BatchNorm's running moments.
        apply: (params, stats, x, mask, key, train) -> (z, stats), where z is (rows, features)
            and mask marks the real rows. With train=False no row may affect another.
    """

    init: Callable[[Key, Array], tuple[PyTree, PyTree]]
    apply: Callable[[PyTree, PyTree, Array, Array, Key, bool], tuple[Array, PyTree]]

    def infer(self, params: PyTree, stats: PyTree, x: Array) -> Array:
        """Embeds x in inference mode, which draws nothing at random and changes nothing."""
        return self.apply(params, stats, x, jnp.ones(len(x), bool), jax.random.key(0), False)[0]


def as_embedding(net: Any) -> Embedding:
    """A network as an Embedding, whether it is a Linen module or one already.

    Call this on the `net` that a run passes to your method, as that may be either.
    """
    if isinstance(net, Embedding):
        return net
    if isinstance(net, type):
        raise InputError(f"the network must be a module, as in {net.__name__}(), not its class")
    if not hasattr(net, "init_with_output"):
        raise InputError(
            f"the network must be a Linen module or an Embedding, not {type(net).__name__}; "
            "wrap an NNX module with ccgjax.nets.from_nnx"
        )

    def init(key: Key, x: Array) -> tuple[PyTree, PyTree]:
        x, extras = module_inputs(net, x, jnp.ones(len(x), bool), train=False)
        stats = dict(net.init(key, x, **extras))
        require_mask(net, has_batch_statistics="batch_stats" in stats)
        return stats.pop("params", {}), stats

    def apply(
        params: PyTree, stats: PyTree, x: Array, mask: Array, key: Key, train: bool
    ) -> tuple[Array, PyTree]:
        x, extras = module_inputs(net, x, mask, train)
        variables = {"params": params, **stats}
        z, changed = net.apply(variables, x, **extras, rngs={"dropout": key}, mutable=list(stats))
        return z.reshape(len(x), -1), dict(changed) if train else stats

    # One trace then serves every use at the same shape.
    return Embedding(jax.jit(init), jax.jit(apply, static_argnums=5))


def as_floats(x: Array) -> Array:
    """Pixels become -1 to 1."""
    return x / 127.5 - 1 if x.dtype == jnp.uint8 else x


def module_inputs(module: Any, x: Array, mask: Array, train: bool) -> tuple[Array, dict[str, Any]]:
    """The input as floats, and the keywords that the module takes."""
    offered = {"train": train, "mask": mask}
    extras = {name: value for name, value in offered.items() if _takes(module, name)}
    return blank_padding(as_floats(x), mask), extras


def require_mask(module: Any, *, has_batch_statistics: bool) -> None:
    """Refuses a module whose statistics would count padded rows."""
    if has_batch_statistics and not (_takes(module, "mask") and _takes(module, "train")):
        raise InputError(
            f"{type(module).__name__} keeps batch statistics, so its __call__ must take `train` "
            "and `mask` (True for real rows) and pass both on to BatchNorm"
        )


def _takes(module: Any, name: str) -> bool:
    return name in inspect.signature(module.__call__).parameters
