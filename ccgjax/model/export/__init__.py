"""A model as one file that predicts without ccgjax."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np
from jax import Array

from ccgjax._fast import backend
from ccgjax.base import Batch, PyTree
from ccgjax.bayes.scaling import standardise
from ccgjax.checks import InputError, explained
from ccgjax.common.files import atomic_write, write_json
from ccgjax.common.rows import nodes_of
from ccgjax.data.dataset import listed
from ccgjax.data.labels import in_order
from ccgjax.embedding import as_embedding
from ccgjax.model.classifier import FittedClassifier
from ccgjax.model.encoding import Encoding
from ccgjax.model.export.formats import FORMATS, Program
from ccgjax.model.export.graph import flattened
from ccgjax.model.export.inputs import Inputs, TextInputs, inputs_for
from ccgjax.model.learnt import Learnt
from ccgjax.model.predicting import with_priors
from ccgjax.parts.class_reservoir import Store

Familiarity = Callable[[Array], Array]
_TOLERANCE = 0.01  # of a probability, between the file and the model


def export_model(learnt: Learnt, path: str | os.PathLike[str], priors: str | None) -> list[str]:
    classifier, offsets = with_priors(learnt, priors)
    return export(classifier, path, learnt.familiarity, offsets)


def export(
    model: FittedClassifier,
    path: str | os.PathLike[str],
    familiarity: Familiarity | None = None,
    offsets: np.ndarray | None = None,
) -> list[str]:
    """Writes a `.onnx` or a `.jax` file once it has tried it, and a JSON file. Returns any notes.

    Args:
        model: one that has learnt something.
        path: its suffix chooses the format.
        familiarity: from the learner's inputs to a number for each row, as one more output. What it
            reads goes into the file.
        offsets: what to add to each class's log probability.
    """
    path = Path(path).expanduser()
    if (kind := FORMATS.get(path.suffix.lower())) is None:
        raise InputError(f"cannot export to {path}: its name must end in {' or '.join(FORMATS)}")
    if path.is_dir() or not path.parent.is_dir():
        cause = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise InputError(f"cannot export to {path}: {cause}")

    problem = f"this model of {model.settings['method']} cannot be exported as {path.suffix}"
    with explained(problem), backend.preferring_cpu(), backend.tuned(backend.EXPORTED), _uncached():
        inputs, predict, weights = _predicting(model, familiarity, offsets)
        specs, probes = inputs.specs(), inputs.centred(*inputs.probes)
        centred = [s.update(dtype=a.dtype) for s, a in zip(specs.values(), probes, strict=True)]
        flat, used = flattened(predict, weights, centred, kind.rewrites)
        # It is awaited, as XLA crashes if an error ends the process while it still computes.
        expected = jax.block_until_ready(jax.jit(predict)(weights, *probes))
        outputs = ["probabilities", "label", "familiarity"][: len(expected)]
        classes = np.array(model.problem.classes, object)[_class_order(model)].tolist()
        about = {
            "classes": classes,
            "inputs": inputs.described(),
            "outputs": outputs,
            **inputs.about,
        }
        program = Program(lambda *given: flat(*inputs.centred(*given)), specs, outputs, about)
        with _float64(inputs.offsets is not None):
            file = kind.write(program)
            found = kind.run(file, program, inputs.probes)
    if not _agree(found, expected):
        raise InputError(f"{problem}: the converted model gives other predictions")
    with atomic_write(path) as target:
        target.write(file)
    write_json(path.with_name(f"{path.name}.json"), about)
    return list(_notes(model, inputs, weights, used))


def _class_order(model: FittedClassifier) -> np.ndarray:
    """Sorts the classes, as `Model.classes` does. Tasks name theirs by index, so those stay."""
    classes = model.problem.classes
    return np.arange(len(classes)) if model.problem.task_labels else np.array(in_order(classes))


def _predicting(
    model: FittedClassifier, familiarity: Familiarity | None, offsets: np.ndarray | None
) -> tuple[Inputs, Callable[..., list[Array]], PyTree]:
    """Returns the file's inputs, a function of some weights and those inputs, and the weights."""
    encoding, problem = model.encoding, model.problem
    # Few runtimes have bfloat16.
    network = encoding.backbone and encoding.backbone._replace(precision=None).network()
    learner = model.with_settings(model.settings.overridden(precision=None)).learner
    predictor = jax.jit(learner.predictor)(jax.device_get(model.state))
    inputs = inputs_for(encoding.form, network, encoding.ngrams)
    encode, variables = _encoder(encoding, network, inputs.probes[0])
    allowed = np.array([np.isin(np.arange(problem.capacity), task) for task in problem.tasks])

    def predict(weights: PyTree, *given: Array) -> list[Array]:
        (variables, predictor), task, among = weights, None, None
        if problem.task_labels:
            given, task, among = given[:-1], given[-1], jnp.asarray(allowed)[given[-1]]
        x = encode(variables, inputs.as_read(*given))
        log_probs = predictor(x, task, among)[:, : len(problem.classes)]
        if offsets is not None and offsets.any():
            log_probs = jax.nn.log_softmax(log_probs + offsets)
        if (np.diff(order := _class_order(model)) < 0).any():
            log_probs = jnp.take(log_probs, order, axis=1, mode="clip")
        extra = [familiarity(x).astype("float32")] if familiarity else []
        return [jnp.exp(log_probs), log_probs.argmax(1), *extra]

    inputs = inputs.with_tasks(problem.tasks) if problem.task_labels else inputs
    return inputs, predict, (variables, predictor)


def _encoder(encoding: Encoding, network: Any, example: Any) -> tuple[Callable[..., Any], PyTree]:
    """`encoding.function()` in JAX, as a function of some weights and the rows; and the weights."""
    if encoding.form.is_text:
        return functools.partial(_encode_text, network), (
            network.params,
            jax.tree.map(jnp.asarray, encoding.scaler),
        )
    if network:
        embedding = as_embedding(network)
        variables = embedding.init(jax.random.key(0), example)
        return lambda own, x: embedding.infer(own[0], own[1], x), variables
    if encoding.scaler and not encoding.scaler_inside:
        return standardise, jax.tree.map(jnp.asarray, encoding.scaler)
    return lambda _, x: x, None


def _encode_text(network: Any, weights: PyTree, given: TextInputs) -> Array:
    (params, scaler), (rows, tokens) = weights, (len(given.ids), given.ids.shape[-1])
    ids, mask = given.ids.reshape(-1, tokens), given.mask.reshape(-1, tokens)
    columns = given.columns if scaler is None else standardise(scaler, given.columns)
    parts = network.apply(params, ids, mask).reshape(rows, -1), given.ngrams, columns
    return jnp.hstack([part for part in parts if part is not None])


@contextlib.contextmanager
def _uncached() -> Iterator[None]:
    """These programs hold the model's arrays as constants, so none may go in the cache on disk."""
    name = "jax_persistent_cache_min_compile_time_secs"
    usual = jax.config.values[name]
    jax.config.update(name, float("inf"))
    try:
        yield
    finally:
        jax.config.update(name, usual)


def _float64(wanted: bool) -> contextlib.AbstractContextManager[Any]:
    return jax.enable_x64(True) if wanted else contextlib.nullcontext()


def _agree(found: Sequence[Any], expected: Sequence[Any]) -> bool:
    """Whether most rows agree, as rounding can take a forest or a search another way on one."""
    probabilities, labels, *rest = map(np.asarray, found)
    gaps = [abs(probabilities - expected[0]).max(1), *(abs(a - expected[2]) for a in rest)]
    gaps.append(probabilities.max(1) - probabilities[np.arange(len(labels)), labels])
    return all((gap <= _TOLERANCE).mean() > 0.5 for gap in gaps)


def _notes(
    model: FittedClassifier, inputs: Inputs, weights: PyTree, used: list[Any]
) -> Iterator[str]:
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


def _classes_of_one(model: FittedClassifier, weights: PyTree) -> list[Any]:
    """Every head's posterior has its classes' `counts`."""
    nodes = jax.tree.leaves(weights, is_leaf=lambda node: hasattr(node, "counts"))
    counts = [np.asarray(node.counts) for node in nodes if hasattr(node, "counts")]
    return [c for i, c in enumerate(model.problem.classes) if any(own[i] == 1 for own in counts)]
