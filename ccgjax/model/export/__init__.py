"""A model as one file that predicts without ccgjax."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ccgjax._fast import backend
from ccgjax.base import Batch, PyTree
from ccgjax.bayes.scaling import standardise
from ccgjax.checks import InputError, explained
from ccgjax.common.files import atomic_write
from ccgjax.common.rows import nodes_of
from ccgjax.data.dataset import listed
from ccgjax.embedding import as_embedding
from ccgjax.model.export.formats import FORMATS, Program
from ccgjax.model.export.graph import flattened
from ccgjax.model.export.inputs import Inputs, inputs_for
from ccgjax.model.fitted import Fitted
from ccgjax.parts.class_reservoir import Store

Familiarity = Callable[[Array], Array]
_TOLERANCE = 0.01  # of a probability, between the file and the model


def export(
    model: Fitted, path: str | os.PathLike[str], familiarity: Familiarity | None = None
) -> list[str]:
    """Writes a `.onnx` or a `.jax` file, once it has tried it. Returns notes for the user.

    Args:
        model: one that has learnt something.
        path: its suffix chooses the format.
        familiarity: from the learner's inputs to a number for each row, as one more output. What it
            reads goes into the file.
    """
    path = Path(path).expanduser()
    if (kind := FORMATS.get(path.suffix.lower())) is None:
        raise InputError(f"cannot export to {path}: its name must end in {' or '.join(FORMATS)}")
    if path.is_dir() or not path.parent.is_dir():
        cause = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise InputError(f"cannot export to {path}: {cause}")

    inputs = _inputs(model)
    problem = f"this model of {model.settings['method']} cannot be exported as {path.suffix}"
    with explained(problem), backend.preferring_cpu():
        program, expected, notes = _program(model, inputs, familiarity)
        with _float64(inputs.offsets is not None):
            file = kind.write(program)
            found = kind.run(file, program, inputs.probes)
    if not _agree(found, expected):
        raise InputError(f"{problem}: the converted model gives other predictions")
    with atomic_write(path) as target:
        target.write(file)
    return notes


def _inputs(model: Fitted) -> Inputs:
    inputs = inputs_for(model.encoding.form)
    if not model.problem.task_labels:
        return inputs
    tasks = np.arange(len(inputs.probes[0]), dtype=np.int32) % len(model.problem.tasks)
    return inputs._replace(
        shapes=inputs.shapes | {"task": ("rows",)},
        probes=[*inputs.probes, tasks],
        about=inputs.about | {"tasks": model.problem.tasks},
    )


def _program(
    model: Fitted, inputs: Inputs, familiarity: Familiarity | None
) -> tuple[Program, Sequence[Any], list[str]]:
    """With its outputs for the probes, and the notes."""
    scope, offsets = jax.export.SymbolicScope(), inputs.offsets
    shapes = [
        jax.export.symbolic_shape(",".join(map(str, shape)), scope=scope)
        for shape in inputs.shapes.values()
    ]

    def specs(arrays: Sequence[Any]) -> list[jax.ShapeDtypeStruct]:
        return [jax.ShapeDtypeStruct(s, a.dtype) for s, a in zip(shapes, arrays, strict=True)]

    def centred(first: Any, *others: Any) -> list[Any]:
        return [first if offsets is None else (first - offsets).astype("float32"), *others]

    with backend.tuned(backend.Tuning()):  # the plain operations, which any device has
        predict, weights = _predicting(model, inputs, familiarity)
        flat, used = flattened(predict, weights, specs(probes := centred(*inputs.probes)))
        expected = jax.jit(predict)(weights, *probes)

    outputs = ["probabilities", "label", "familiarity"][: len(expected)]
    about = {"classes": np.array(model.problem.classes, object).tolist(), **inputs.about}
    named = dict(zip(inputs.shapes, specs(inputs.probes), strict=True))
    program = Program(lambda *given: flat(*centred(*given)), named, outputs, about)
    return program, expected, list(_notes(model, inputs, weights, used))


def _predicting(
    model: Fitted, inputs: Inputs, familiarity: Familiarity | None
) -> tuple[Callable[..., list[Array]], PyTree]:
    """A function of some weights and the file's inputs, and those weights."""
    encoding, problem, network, variables = model.encoding, model.problem, None, ()
    if encoding.backbone:
        network = as_embedding(encoding.backbone._replace(precision=None).network())
        variables = network.init(jax.random.key(0), inputs.as_read(*inputs.probes[:1]))
    learner = model.with_settings(model.settings.overridden(precision=None)).learner
    predictor = jax.jit(learner.predictor)(jax.device_get(model.state))
    allowed = np.array([np.isin(np.arange(problem.capacity), task) for task in problem.tasks])

    def predict(weights: PyTree, *given: Array) -> list[Array]:
        variables, predictor = weights
        task = given[-1] if problem.task_labels else None
        x: Any = inputs.as_read(*given[: len(given) - problem.task_labels])
        if network:
            x = network.infer(*variables, x)
        elif encoding.scaler and not encoding.scaler_inside:
            x = standardise(encoding.scaler, x)
        among = None if task is None else jnp.asarray(allowed)[task]
        log_probs = predictor(x, task, among)[:, : len(problem.classes)]
        extra = [familiarity(x).astype("float32")] if familiarity else []
        return [jnp.exp(log_probs), log_probs.argmax(1), *extra]

    return predict, (variables, predictor)


def _float64(wanted: bool) -> contextlib.AbstractContextManager[Any]:
    if not wanted:
        return contextlib.nullcontext()
    return (getattr(jax, "enable_x64", None) or jax.experimental.enable_x64)()  # pyright: ignore


def _agree(found: Sequence[Any], expected: Sequence[Any]) -> bool:
    """On most rows, as rounding can take a forest or a search another way on one."""
    probabilities, labels, *rest = map(np.asarray, found)
    gaps = [abs(probabilities - expected[0]).max(1), *(abs(a - expected[2]) for a in rest)]
    gaps.append(probabilities.max(1) - probabilities[np.arange(len(labels)), labels])
    return all((gap <= _TOLERANCE).mean() > 0.5 for gap in gaps)


def _notes(model: Fitted, inputs: Inputs, weights: PyTree, used: list[Any]) -> Iterator[str]:
    stored = [store.rows for store in nodes_of(Store, model.state)]
    stored += [memory.x for memory in nodes_of(Batch, model.state)]
    if any(np.shape(a) == rows.shape and np.array_equal(a, rows) for a in used for rows in stored):
        yield (
            f"The file holds training rows, as {model.settings['method']} predicts from them. "
            "Share it only as you would the data."
        )
    elif alone := _classes_of_one(model, weights):
        yield (
            "A class of one example has that example's features as its mean, and the file may "
            f"give them away: {listed(alone)}."
        )
    if model.settings["precision"] == "bfloat16":
        yield "The file computes in float32 and not bfloat16, so a close call may go the other way."
    if inputs.offsets is not None:
        yield "The file takes float64, as float32 cannot tell some columns' values apart."
    if model.problem.task_labels:
        yield "The model had task labels, so the file also takes each row's task, counted from 0."


def _classes_of_one(model: Fitted, weights: PyTree) -> list[Any]:
    """Every head's posterior has its classes' `counts`."""
    nodes = jax.tree.leaves(weights, is_leaf=lambda node: hasattr(node, "counts"))
    counts = [np.asarray(node.counts) for node in nodes if hasattr(node, "counts")]
    return [c for i, c in enumerate(model.problem.classes) if any(own[i] == 1 for own in counts)]
