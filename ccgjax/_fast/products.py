"""A dense layer's product, in the form that a CPU's bfloat16 instructions take."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def wide_product(x: Array, kernel: Array, *axes: Any, **options: Any) -> Array:
    """The `dot_general` of a Flax Dense. With bfloat16 inputs, the sums stay float32."""
    if x.dtype == jnp.bfloat16:
        return _in_bfloat16(x, kernel)
    return jax.lax.dot_general(x, kernel, *axes, **options)


def _summed_wide(subscripts: str, a: Array, b: Array) -> Array:
    return jnp.einsum(subscripts, a, b, preferred_element_type=jnp.float32)


@jax.custom_vjp
def _in_bfloat16(x: Array, kernel: Array) -> Array:
    return _summed_wide("...i,io->...o", x, kernel)


def _backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    """JAX's own would keep `grad` as float32, and so multiply at half the speed."""
    (x, kernel), grad = saved, grad.astype(jnp.bfloat16)
    d_x = _summed_wide("...o,io->...i", grad, kernel)
    return d_x.astype(x.dtype), _summed_wide("...i,...o->io", x, grad).astype(kernel.dtype)


_in_bfloat16.defvjp(lambda *both: (_in_bfloat16(*both), both), _backward)
