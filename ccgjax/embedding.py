"""The network as learners see it: a pair of pure functions from inputs to vectors."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from ccgjax.base import Key, PyTree
from ccgjax.checks import InputError
from ccgjax.common.rows import blank_padding

__all__ = ["Embedding", "as_embedding"]

#: The collection in which a Flax module leaves its hidden activations.
SOWN = "intermediates"
# The usual names of a module's training flag, and the value that each has in training.
_IN_TRAINING = {
    **dict.fromkeys(["train", "training", "is_training", "is_train"], True),
    **dict.fromkeys(["deterministic", "use_running_average", "inference"], False),
}
_USUAL_NAMES = f"a training flag (one of {', '.join(_IN_TRAINING)})"


class Embedding(NamedTuple):
    """An embedding f_φ.

    Attributes:
        init: (key, x) -> (params, stats). Stats are what gradients do not train, such as
            BatchNorm's running moments.
        apply: (params, stats, x, mask, key, train) -> (z, stats), where z is (rows, features)
            and mask marks the real rows. With train=False no row may affect another.
        with_hidden: as `apply`, but it returns (z, stats, hidden), where `hidden` has the
            network's activations by name. It is None if the network offers none.
    """

    init: Callable[[Key, Array], tuple[PyTree, PyTree]]
    apply: Callable[[PyTree, PyTree, Array, Array, Key, bool], tuple[Array, PyTree]]
    with_hidden: Callable[..., tuple[Array, PyTree, dict[str, Array]]] | None = None

    def infer(self, params: PyTree, stats: PyTree, x: Array) -> Array:
        """Embeds x in inference mode, which draws nothing at random and changes nothing."""
        return self.apply(params, stats, x, jnp.ones(len(x), bool), jax.random.key(0), False)[0]


def around(
    embedding: Embedding, apply: Callable[..., Any], init: Callable[..., Any] | None = None
) -> Embedding:
    """Wraps an embedding. `apply` takes the inner function first, and passes any `hidden` on."""

    def wrapped(inner: Callable[..., Any] | None) -> Any:
        return inner and jax.jit(functools.partial(apply, inner), static_argnums=5)

    return Embedding(init or embedding.init, *map(wrapped, embedding[1:]))


def from_passes(init: Callable[..., Any], run: Callable[..., tuple[Any, ...]]) -> Embedding:
    """Makes an embedding from `run`, whose first argument says whether to keep `hidden`."""

    def apply(*arguments: Any) -> Any:
        return run(False, *arguments)[:2]

    def with_hidden(*arguments: Any) -> Any:
        z, stats, sown = run(True, *arguments)
        return z, stats, _by_name(sown)

    # One trace then serves every use at the same shape.
    return Embedding(init, *(jax.jit(f, static_argnums=5) for f in (apply, with_hidden)))


def as_vectors(module: Any, z: Any, rows: int) -> Array:
    """Flattens a module's output, which must be one array."""
    if not hasattr(z, "reshape"):
        raise InputError(
            f"{type(module).__name__} must return one array, not a {type(z).__name__}. To offer "
            'hidden activations to a loss, call self.sow("intermediates", name, x)'
        )
    return z.reshape(rows, -1)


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
        inputs, extras = module_inputs(net, x, jnp.ones(len(x), bool), train=False)
        stats = dict(in_mode(False).init(key, inputs, **extras))
        params = stats.pop("params", {})
        require_known_mode(
            net, functools.partial(run, False), (params, stats, x), "batch_stats" in stats
        )
        return params, stats

    def run(
        sows: bool,
        params: PyTree,
        stats: PyTree,
        x: Array,
        mask: Array,
        key: Key,
        train: bool,
        **others: bool,
    ) -> tuple[Array, PyTree, PyTree]:
        x, extras = module_inputs(net, x, mask, train)
        # Flax gives the key of "params" to any stream that has none, such as stochastic depth's.
        keys = {"dropout": key, "params": jax.random.fold_in(key, 1)}
        mutable = [*stats, SOWN] if sows else [*stats]
        z, changed = in_mode(train).apply(
            {"params": params, **stats}, x, **extras, **others, rngs=keys, mutable=mutable
        )
        changed = dict(changed)
        sown = changed.pop(SOWN, {})
        return as_vectors(net, z, len(x)), changed if train else stats, sown

    def in_mode(train: bool) -> Any:
        fields = _flags(_fields(net), train)
        return net.clone(**fields) if fields else net

    return from_passes(jax.jit(init), run)


def as_floats(x: Array) -> Array:
    """Pixels become -1 to 1."""
    return x / 127.5 - 1 if x.dtype == jnp.uint8 else x


def module_inputs(module: Any, x: Array, mask: Array, train: bool) -> tuple[Array, dict[str, Any]]:
    """The input as floats, and the keywords that the module takes."""
    parameters = _parameters(module)
    extras: dict[str, Any] = _flags(parameters, train) | (
        {"mask": mask} if "mask" in parameters else {}
    )
    for name, parameter in list(parameters.items())[1:]:
        if name not in extras and parameter.default is parameter.empty:
            raise InputError(
                f"{type(module).__name__} needs `{name}`, but a learner gives only the inputs, "
                f"`mask` and {_USUAL_NAMES}"
            )
    return blank_padding(as_floats(x), mask), extras


def require_known_mode(
    module: Any, apply: Callable[..., Any], arguments: tuple[Any, ...], has_batch_statistics: bool
) -> None:
    """Refuses a module that a learner could not switch between training and predicting.

    `arguments` are the params, stats and inputs of `apply`, whose keywords go to the module.
    """
    name, parameters = type(module).__name__, _parameters(module)
    has_flag = bool(_flags([*parameters, *_fields(module)], True))
    if has_batch_statistics and not (has_flag and "mask" in parameters):
        raise InputError(
            f"{name} keeps batch statistics, so its __call__ must take `train` and `mask` (True "
            "for real rows) and pass both on to BatchNorm"
        )
    if has_flag:
        return

    def is_random(**others: bool) -> bool:
        def predict(key: Key) -> Array:
            return apply(*arguments, jnp.ones(len(arguments[2]), bool), key, False, **others)[0]

        return uses_its_key(predict, jax.random.key(0))

    def changes_randomness(flag: str) -> bool:
        with contextlib.suppress(Exception):  # another value may not suit these weights at all
            return is_random(**{flag: True}) != is_random(**{flag: False})
        return False

    for flag, parameter in parameters.items():
        if isinstance(parameter.default, bool) and changes_randomness(flag):
            raise InputError(
                f"`{flag}` turns {name}'s randomness on or off, so name it as {_USUAL_NAMES}"
            )
    if is_random():
        raise InputError(f"{name} draws at random even when it predicts; give it {_USUAL_NAMES}")


def uses_its_key(function: Callable[[Key], Array], key: Key) -> bool:
    return dce_jaxpr(jax.make_jaxpr(function)(key).jaxpr, [True])[1][0]


def _by_name(sown: PyTree) -> dict[str, Array]:
    """Joins a submodule's path to each name with "/". Of several values, the last counts."""

    def name_of(path: Any) -> str:
        return "/".join(str(step.key) for step in path if hasattr(step, "key"))

    return {name_of(path): value for path, value in jax.tree.leaves_with_path(sown)}


def _flags(names: Iterable[str], train: bool) -> dict[str, Any]:
    return {name: _IN_TRAINING[name] == train for name in names if name in _IN_TRAINING}


def _parameters(module: Any) -> dict[str, inspect.Parameter]:
    every = inspect.signature(module.__call__).parameters.items()
    return {name: p for name, p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def _fields(module: Any) -> list[str]:
    """A Linen module may take its flag when it is made."""
    return list(getattr(module, "__dataclass_fields__", ()))
