import jax
import numpy as np
import pytest

from ccgjax._fast import backend
from ccgjax._fast.patches import with_patch_gradient
from ccgjax.nets import operations


@pytest.mark.parametrize(("size", "stride"), [(7, 2), (3, 1), (3, 2), (1, 2)])
def test_the_gradient_is_that_of_the_plain_convolution(size, stride):
    rng = np.random.default_rng(0)
    x, kernel = (np.float32(rng.normal(size=s)) for s in [(2, 9, 8, 3), (size, size, 3, 4)])
    with backend.tuned(backend.CPU), jax.default_matmul_precision("highest"):
        fast, plain = (
            jax.grad(lambda x, k, conv=conv: (conv(x, k, stride) ** 2).mean(), (0, 1))(x, kernel)
            for conv in (with_patch_gradient(operations.conv), operations.conv)
        )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), fast, plain)
