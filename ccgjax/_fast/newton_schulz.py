"""Muon's Newton–Schulz rounds in the small space of the Gram matrix.

A round multiplies X by a polynomial in XXᵀ, so the next XXᵀ follows from this one, and X itself is
needed only at the two ends. That halves the arithmetic for a 3×3 kernel. It also squares the
condition number, which an accelerator's coarser matrix products would not bear.
"""

import functools

import jax.numpy as jnp
from jax import Array


def in_gram_space(x: Array, coefficients: tuple[float, float, float], rounds: int) -> Array:
    (a, b, c), gram, factors = coefficients, x @ x.T, []
    for _ in range(rounds):
        factors.append(a * jnp.eye(len(x), dtype=x.dtype) + b * gram + c * gram @ gram)
        gram = factors[-1] @ gram @ factors[-1]
    return functools.reduce(jnp.matmul, factors[::-1]) @ x
