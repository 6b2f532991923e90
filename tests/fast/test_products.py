import jax
import jax.numpy as jnp
import numpy as np

from ccgjax._fast.compiler import equations
from ccgjax._fast.products import wide_product

AXES = (((2,), (0,)), ((), ()))


def test_a_wide_product_and_its_gradients_multiply_only_bfloat16_and_match_the_plain_ones():
    rng = np.random.default_rng(0)
    x, kernel, weights = (rng.normal(size=shape) for shape in [(2, 3, 5), (5, 4), (2, 3, 4)])
    halved = [jnp.asarray(a, jnp.bfloat16) for a in (x, kernel)]

    def with_gradients(product, *inputs):
        y, backward = jax.vjp(lambda *both: product(*both, AXES), *inputs)
        return y, *backward(np.float32(weights))

    got = with_gradients(wide_product, *halved)
    want = with_gradients(jax.lax.dot_general, *(a.astype("float32") for a in halved))
    np.testing.assert_allclose(got[0], want[0], atol=1e-5)
    for ours, plain in zip(got[1:], want[1:], strict=True):
        np.testing.assert_allclose(np.float32(ours), plain, atol=0.01 * np.abs(plain).max())

    program = jax.make_jaxpr(lambda *both: with_gradients(wide_product, *both))(*halved)
    products = [each for each in equations(program.jaxpr) if each.primitive.name == "dot_general"]
    assert [{str(a.aval.dtype) for a in each.invars} for each in products] == [{"bfloat16"}] * 3
