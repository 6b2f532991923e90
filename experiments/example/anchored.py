"""A whole small paper: a new method with its own network, tuned beside replay.

python -m experiments.example.anchored
"""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
from flax import linen as nn

import ccgjax
from ccgjax import parts


class GatedNet(nn.Module):
    width: int = 64

    @nn.compact
    def __call__(self, x):
        return nn.relu(nn.Dense(self.width)(nn.glu(nn.Dense(2 * self.width)(x))))


def anchored(net, optimiser, num_classes, memory: int = 100, strength: float = 0.1):
    """Replay that pulls each new embedding towards the replayed ones of its class."""
    model = parts.Classifier(net, optimiser, num_classes)

    def loss(replayed, new):
        classmates = (new.rows.y[:, None] == replayed.rows.y) & replayed.rows.mask
        anchors = jax.lax.stop_gradient(replayed.embeddings)
        gaps = jnp.square(new.embeddings[:, None] - anchors).mean(-1)
        pull = (classmates * gaps).sum(1) / jnp.maximum(classmates.sum(1), 1)
        return parts.cross_entropy(replayed, new) + strength * new.mean(pull)

    replay = parts.replay(model, memory, loss=loss)

    def update(key, state, batch):
        before = model.losses(state.model, batch).sum() / batch.mask.sum()
        state, info = replay.update(key, state, batch)
        metrics = {"new_loss": before, "stored": state.memory.mask.sum()}
        return state, ccgjax.Info(info.loss, metrics)

    return replay._replace(update=update)


if __name__ == "__main__":
    grid = Path(__file__).with_name("grid.toml")
    sweep = ["ccgjax", "sweep", grid, "--out", "runs/anchored", *sys.argv[1:]]
    subprocess.run([sys.executable, "-m", *sweep], check=True)
    print(ccgjax.report("runs/anchored", columns=["memory"]))
