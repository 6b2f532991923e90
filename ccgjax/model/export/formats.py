"""The kinds of file: how each is made from a function, and run to see that it is right."""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.export
import jax.numpy as jnp
import numpy as np

from ccgjax.checks import explained
from ccgjax.model.export.graph import Rewrites, pad_by_gathering, pool_by_gathering, scan_as_while

_OPSET = 21
_FRAMES = "jax_traceback_in_locations_limit"


class Program(NamedTuple):
    """What a file is to compute.

    Attributes:
        function: from the inputs to the outputs, in their orders.
        inputs: the shape and type of each, by its name. Free sizes are symbolic.
        outputs: their names.
        about: plain JSON, to be kept in the file.
    """

    function: Callable[..., Sequence[Any]]
    inputs: dict[str, jax.ShapeDtypeStruct]
    outputs: list[str]
    about: dict[str, Any]


class Format(NamedTuple):
    """`run(file, program, inputs)` gives the outputs. The program is made with the `rewrites`."""

    write: Callable[[Program], bytes]
    run: Callable[[bytes, Program, Sequence[np.ndarray]], Sequence[Any]]
    rewrites: Rewrites


def _write_jax(program: Program) -> bytes:
    about = np.frombuffer(json.dumps(program.about).encode(), np.uint8)

    def predict(*inputs: Any) -> dict[str, Any]:
        return dict(zip(program.outputs, program.function(*inputs), strict=True), about=about)

    lower = jax.export.export(jax.jit(predict), platforms=["cpu", "cuda", "tpu"])
    frames = jax.config.values[_FRAMES]
    try:
        jax.config.update(_FRAMES, 0)  # or the file would name the folders of this machine
        return bytes(lower(*program.inputs.values()).serialize())
    finally:
        jax.config.update(_FRAMES, frames)


def _run_jax(file: bytes, program: Program, inputs: Sequence[np.ndarray]) -> Sequence[Any]:
    outputs = jax.export.deserialize(bytearray(file)).call(*inputs)
    return [outputs[name] for name in program.outputs]


def _write_onnx(program: Program) -> bytes:
    cumsum = jnp.cumsum
    try:
        with explained(
            'ONNX needs the extra onnx, as in pip install ".[onnx]" in the clone', ImportError
        ):
            import onnx_ir
            from jax2onnx import to_onnx
        model: Any = to_onnx(
            program.function,
            list(program.inputs.values()),
            model_name="ccgjax",
            opset=_OPSET,
            return_mode="ir",
            input_names=list(program.inputs),
            output_names=program.outputs,
        )
    finally:
        jnp.cumsum = cumsum  # jax2onnx leaves its own in place, which takes no positional axis
    for graph in model.graphs():  # onnxruntime would print a warning for each of these
        for name, value in list(graph.initializers.items()):
            if not (value.uses() or value.is_graph_output()):
                del graph.initializers[name]
    model.metadata_props["about"] = json.dumps(program.about)
    return _taking_no_rows(onnx_ir.to_proto(model)).SerializeToString()


def _taking_no_rows(model: Any) -> Any:
    """Runs an empty batch as one blank row, as onnxruntime would divide by its size and die."""
    from onnx import helper, numpy_helper

    def rename(graph: Any, names: dict[str, str]) -> None:
        for node in graph.node:
            for values in (node.input, node.output):
                values[:] = [names.get(value, value) for value in values]
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    rename(attribute.g, names)

    graph, node = model.graph, helper.make_node
    inputs, outputs = ([value.name for value in side] for side in (graph.input, graph.output))
    rename(graph, {name: f"filled/{name}" for name in (*inputs, *outputs)})
    for name, value in {"filled/0": 0, "filled/1": 1}.items():
        graph.initializer.append(numpy_helper.from_array(np.array([value], np.int64), name))
    nodes = [
        node("Shape", inputs[:1], ["filled/rows"], end=1),
        node("Sub", ["filled/1", "filled/rows"], ["filled/short"]),
        node("Max", ["filled/short", "filled/0"], ["filled/added"]),
        node("Concat", ["filled/0", "filled/added"], ["filled/pads"], axis=0),
        *(node("Pad", [n, "filled/pads", "", "filled/0"], [f"filled/{n}"]) for n in inputs),
        *graph.node,
        *(node("Slice", [f"filled/{n}", "filled/0", "filled/rows"], [n]) for n in outputs),
    ]
    graph.ClearField("node")
    graph.ClearField("value_info")  # which would say that the filled batch has the given one's rows
    graph.node.extend(nodes)
    return model


def _run_onnx(file: bytes, program: Program, inputs: Sequence[np.ndarray]) -> Sequence[Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # it raises its errors too
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    given = dict(zip(program.inputs, inputs, strict=True))
    session.run(None, {name: rows[:1] for name, rows in given.items()})  # fails if a size is fixed
    return session.run(program.outputs, given)


# jax2onnx may take the batch's size for a constant in a scan or a pad, and its pools do not run.
_FOR_ONNX = {
    "scan": scan_as_while,
    "pad": pad_by_gathering,
    "reduce_window_max": functools.partial(pool_by_gathering, jnp.max, -np.inf),
    "reduce_window_sum": functools.partial(pool_by_gathering, jnp.sum, 0),
    # It lacks the comparisons of `searchsorted`, which differ from these only in ordering NaN.
    "lt_to": lambda evaluate, equation, a, b: [jax.lax.lt(a, b)],
    "le_to": lambda evaluate, equation, a, b: [jax.lax.le(a, b)],
}
FORMATS = {
    ".onnx": Format(_write_onnx, _run_onnx, _FOR_ONNX),
    ".jax": Format(_write_jax, _run_jax, {}),
}
