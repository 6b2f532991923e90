"""The kinds of file: how each is made from a function, and run to see that it is right."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ccgjax.checks import explained

_OPSET = 21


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
    """`run(file, program, inputs)` gives the outputs."""

    write: Callable[[Program], bytes]
    run: Callable[[bytes, Program, Sequence[np.ndarray]], Sequence[Any]]


def _write_jax(program: Program) -> bytes:
    about = np.frombuffer(json.dumps(program.about).encode(), np.uint8)

    def predict(*inputs: Any) -> dict[str, Any]:
        return dict(zip(program.outputs, program.function(*inputs), strict=True), about=about)

    lower = jax.export.export(jax.jit(predict), platforms=["cpu", "cuda", "tpu"])
    return bytes(lower(*program.inputs.values()).serialize())


def _run_jax(file: bytes, program: Program, inputs: Sequence[np.ndarray]) -> Sequence[Any]:
    outputs = jax.export.deserialize(bytearray(file)).call(*inputs)
    return [outputs[name] for name in program.outputs]


def _write_onnx(program: Program) -> bytes:
    cumsum = jnp.cumsum
    try:
        with explained("ONNX needs jax2onnx (python -m pip install 'ccgjax[onnx]')", ImportError):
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
    return onnx_ir.to_proto(model).SerializeToString()


def _run_onnx(file: bytes, program: Program, inputs: Sequence[np.ndarray]) -> Sequence[Any]:
    import onnxruntime

    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    return session.run(program.outputs, dict(zip(program.inputs, inputs, strict=True)))


FORMATS = {".onnx": Format(_write_onnx, _run_onnx), ".jax": Format(_write_jax, _run_jax)}
