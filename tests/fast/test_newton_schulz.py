import jax.numpy as jnp
import numpy as np
import pytest

from ccgjax._fast import backend
from ccgjax.parts.optimisers import orthogonalise


@pytest.mark.parametrize("shape", [(3, 3, 80, 160), (12, 40)])
@pytest.mark.parametrize("rank", [1, 5, 200])
def test_the_gram_space_gives_the_plain_step(shape, rank):
    # Low ranks are the hard case, as the rounds magnify the rounding in the empty directions.
    random = np.random.default_rng(0)
    step = random.normal(size=(*shape[:-1], rank)) @ random.normal(size=(rank, shape[-1]))
    with backend.tuned(backend.CPU):
        fast = orthogonalise(jnp.float32(step))
    with backend.tuned(backend.PLAIN):
        plain = orthogonalise(jnp.float32(step))
    assert 0 < np.linalg.norm(fast - plain) < 1e-3 * np.linalg.norm(plain)
