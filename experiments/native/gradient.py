"""DeepCCG's gradient with the network's two passes on the host, shared among the cores."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

from ccgjax._fast.cores import cores
from ccgjax._fast.deepccg import slots_needed
from experiments.native.resnet import LANES, ResNet, library


class Passes:
    """The backward pass uses what the latest forward pass kept."""

    def __init__(self):
        library()  # before two threads can both compile it
        self.threads = len(cores())
        self.pool = ThreadPoolExecutor(self.threads)

    def forward(self, params, queries, stored, needed):
        params, queries, stored, needed = jax.tree.map(
            np.asarray, (params, queries, stored, needed)
        )
        images = np.concatenate([queries, stored[needed]])
        rows = np.flatnonzero(np.concatenate([np.ones(len(queries), bool), needed]))
        share = LANES * -(-len(rows) // (LANES * self.threads))
        shares = [slice(first, first + share) for first in range(0, len(rows), share)]
        self.work = [(ResNet(params, thread), rows[part]) for thread, part in enumerate(shares)]
        parts = self.pool.map(lambda work, part: work[0].forward(images[part]), self.work, shares)
        embedded = np.vstack(list(parts))
        z = np.zeros((len(queries) + len(stored), embedded.shape[1]), np.float32)
        z[rows] = embedded
        return z

    def backward(self, z_gradient):
        z_gradient = np.asarray(z_gradient)
        parts = self.pool.map(lambda work: work[0].backward(z_gradient[work[1]]), self.work)
        return jax.tree.map(lambda *terms: sum(terms), *parts)


def native_gradient(net, loss, key, state, queries, *, by_task, **_):
    """As `fast_gradient`, for `ResNet18()` on square images of bytes, one seed at a time."""
    passes, stored, count = Passes(), state.memory, len(queries.y)
    shape = jax.ShapeDtypeStruct((count + len(stored.y), 88), jnp.float32)
    needed = slots_needed(queries, stored, by_task).any(0)
    z = jax.pure_callback(passes.forward, shape, state.params, queries.x, stored.x, needed)
    value, z_gradient = jax.value_and_grad(lambda z: loss(z[:count], z[count:]))(z)
    gradient = jax.pure_callback(passes.backward, state.params, z_gradient)
    return (value, (state.stats, z[:count], z[count:])), gradient
