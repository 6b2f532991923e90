"""An embedding for vectors."""

from collections.abc import Sequence

from flax import linen as nn
from jax import Array

from ccgjax.embedding import SOWN


class MLP(nn.Module):
    """ReLU layers of the given widths, on flattened inputs. The last width is the embedding's."""

    widths: Sequence[int] = (128, 128)

    def __post_init__(self) -> None:
        object.__setattr__(self, "widths", tuple(self.widths))  # Flax cannot hash a list
        super().__post_init__()

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = x.reshape(len(x), -1)
        for layer, width in enumerate(self.widths):
            x = nn.relu(nn.Dense(width)(x))
            self.sow(SOWN, f"hidden{layer}", x)
        return x
