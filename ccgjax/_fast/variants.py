"""Learners that differ only in continuous options, and so share their compiled programs."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr
from jax.tree_util import Partial

from ccgjax.base import Batch, Key, Learner, Predictor, PyTree

Options = Mapping[str, Any]
Build = Callable[..., Learner[Any]]


@dataclasses.dataclass(frozen=True, eq=False)
class Bound:
    """One of a learner's functions. Our programs take its options as an argument."""

    shared: Callable[..., Any]
    options: Options

    def __call__(self, *arguments: Any) -> Any:
        return self.shared(self.options, *arguments)


def unbound(function: Callable[..., Any]) -> tuple[Callable[..., Any], tuple[Options, ...]]:
    """The function to compile, and the arguments that it takes first: its options, or none."""
    inner = getattr(function, "__wrapped__", function)  # as a Learner's `init` is
    return (inner.shared, (inner.options,)) if isinstance(inner, Bound) else (function, ())


class Variants:
    """Makes a learner for any values of some options. Those that cannot be traced compile anew.

    Args:
        build: takes the options as keywords.
        names: of those that vary.
        batch: gives the shapes.
    """

    def __init__(self, build: Build, names: Collection[str], batch: Batch) -> None:
        self._build, self._names, self._batch = build, names, batch
        self._traced: Collection[str] | None = None
        self._shared = functools.cache(lambda **plain: _taking_options(build, plain))

    def __call__(self, options: Options) -> Learner[Any]:
        plain = self._build(**options)  # which checks the numbers
        if self._traced is None:
            works = functools.partial(_can_trace, self._build, options, self._batch)
            each = (name for name in self._names if works([name]))
            self._traced = self._names if works(self._names) else list(each)
        if not self._traced:
            return plain
        shared = self._shared(**{k: v for k, v in options.items() if k not in self._traced})
        traced = {name: np.float32(options[name]) for name in self._traced}
        return Learner(*(Bound(function, traced) for function in shared))


def _taking_options(build: Build, plain: Options) -> tuple[Callable[..., Any], ...]:
    def init(options: Options, key: Key, batch: Batch) -> PyTree:
        return build(**plain, **options).init(key, batch)

    def update(options: Options, key: Key, state: PyTree, batch: Batch) -> Any:
        return build(**plain, **options).update(key, state, batch)

    def predictor(options: Options, state: PyTree) -> Predictor:
        arrays = jax.tree.leaves(build(**plain, **options).predictor(state))
        return Partial(predict, options, state, arrays)

    def predict(options: Options, state: PyTree, arrays: Any, *inputs: Any) -> Any:
        # A predictor's functions close over the options, so they cannot leave the program that
        # made them. This makes them again, and compiling drops the work on the state.
        form = jax.tree.structure(build(**plain, **options).predictor(state))
        return form.unflatten(arrays)(*inputs)

    return init, update, predictor


def _can_trace(build: Build, options: Options, batch: Batch, names: Collection[str]) -> bool:
    """Whether, as tracers, these options all have an effect, and leave the state's form alone."""

    def run(traced: Options, key: Key, batch: Batch) -> Any:
        learner = build(**{**options, **traced})
        state, info = learner.update(key, learner.init(key, batch), batch)
        return state, info, learner.predictor(state)(batch.x, batch.task, batch.allowed)

    def types(state: PyTree) -> Any:
        return jax.tree.structure(state), [(a.shape, a.dtype) for a in jax.tree.leaves(state)]

    traced, key = {name: np.float32(options[name]) for name in names}, jax.random.key(0)
    with contextlib.suppress(Exception):  # a user's method may do anything with a number
        program, (state, *_) = jax.make_jaxpr(run, return_shape=True)(traced, key, batch)
        _, used = dce_jaxpr(program.jaxpr, [True] * len(program.out_avals))
        same = types(state) == types(jax.eval_shape(build(**options).init, key, batch))
        return same and all(used[: len(traced)])
    return False
