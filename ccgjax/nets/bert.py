"""BERT (Devlin et al., 2019) as a sentence encoder (Reimers and Gurevych, 2019).

RoBERTa and DistilBERT are the same network, with their weights stored in other ways.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

ARCHITECTURES = ("bert", "distilbert", "roberta", "xlm-roberta")
#: In lower case, as transformers and PyTorch name them.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": functools.partial(nn.gelu, approximate=False),
    "gelu_new": nn.gelu,
    "relu": nn.relu,
    "tanh": jnp.tanh,
    "identity": lambda x: x,
}
#: From (rows, tokens, width) and a mask of (rows, tokens, 1), to (rows, width).
POOLINGS: dict[str, Callable[[Array, Array], Array]] = {
    "cls": lambda x, real: x[:, 0],
    "max": lambda x, real: jnp.where(real > 0, x, -1e9).max(1),
    "mean": lambda x, real: (x * real).sum(1) / jnp.maximum(real.sum(1), 1),
    "mean_sqrt_len_tokens": lambda x, real: (x * real).sum(1) / jnp.maximum(real.sum(1), 1) ** 0.5,
}
# Each layer of a block, as BERT and as DistilBERT name it.
_LAYERS = {
    "query": ("attention.self.query", "attention.q_lin"),
    "key": ("attention.self.key", "attention.k_lin"),
    "value": ("attention.self.value", "attention.v_lin"),
    "dense": ("attention.output.dense", "attention.out_lin"),
    "norm1": ("attention.output.LayerNorm", "sa_layer_norm"),
    "fc1": ("intermediate.dense", "ffn.lin1"),
    "fc2": ("output.dense", "ffn.lin2"),
    "norm2": ("output.LayerNorm", "output_layer_norm"),
}
Weights = Mapping[str, np.ndarray]


class Block(nn.Module):
    """Attention, then an MLP, each followed by its normalisation."""

    heads: int
    hidden: int
    activation: str
    epsilon: float

    @nn.compact
    def __call__(self, x: Array, mask: Array) -> Array:
        rows, tokens, width = x.shape
        norm = functools.partial(nn.LayerNorm, self.epsilon, use_fast_variance=False)
        query, key, value = (
            nn.Dense(width, name=name)(x)
            .reshape(rows, tokens, self.heads, width // self.heads)
            .swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        scores = query @ key.swapaxes(2, 3) / math.sqrt(width // self.heads)
        h = nn.softmax(scores + (mask[:, None, None] - 1) * 1e9) @ value
        x = norm(name="norm1")(x + nn.Dense(width, name="dense")(h.swapaxes(1, 2).reshape(x.shape)))
        h = ACTIVATIONS[self.activation](nn.Dense(self.hidden, name="fc1")(x))
        return norm(name="norm2")(x + nn.Dense(width, name="fc2")(h))


class Bert(nn.Module):
    """From token ids and their mask, both (rows, tokens) and padded at the end, to a vector a row.

    Attributes:
        words, positions: how many of each it has an embedding for.
        poolings: their results are joined.
        projections: the width and the activation of each layer after the pooling.
        unit_length: whether the vectors are normalised.
    """

    words: int
    positions: int
    width: int
    depth: int
    heads: int
    hidden: int
    activation: str
    epsilon: float
    poolings: tuple[str, ...] = ("mean",)
    projections: tuple[tuple[int, str], ...] = ()
    unit_length: bool = False

    @nn.compact
    def __call__(self, ids: Array, mask: Array) -> Array:
        def embedding(name: str, count: int, which: Array) -> Array:
            table = self.param(name, nn.initializers.zeros, (count, self.width))
            return jnp.take(table, which, axis=0, mode="clip")

        mask = mask.astype(jnp.float32)
        x = embedding("words", self.words, ids)
        x += embedding("positions", self.positions, jnp.arange(ids.shape[1]))
        x = nn.LayerNorm(self.epsilon, use_fast_variance=False, name="norm")(x)
        # So that a model which was taught on one device gets the same vectors on another.
        with jax.default_matmul_precision("highest"):
            about = self.heads, self.hidden, self.activation, self.epsilon
            block = Block(*about, parent=None)
            apply = jax.jit(block.apply)  # so that it is traced once, and not for each layer
            for name in (f"block{i}" for i in range(self.depth)):
                if self.is_initializing():
                    x = Block(*about, name=name)(x, mask)
                else:
                    x = apply({"params": self.variables["params"][name]}, x, mask)
            z = jnp.concatenate([POOLINGS[name](x, mask[..., None]) for name in self.poolings], 1)
            for i, (width, activation) in enumerate(self.projections):
                z = ACTIVATIONS[activation](nn.Dense(width, name=f"projection{i}")(z))
        length = jnp.sqrt(jnp.square(z).sum(1, keepdims=True))
        return z / jnp.maximum(length, 1e-12) if self.unit_length else z


def module_for(config: Mapping[str, Any]) -> Bert:
    """From the config.json of one of the `ARCHITECTURES`."""
    sizes = "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"
    names = (*sizes, "hidden_act")
    if config["model_type"] == "distilbert":
        names = "dim", "n_layers", "n_heads", "hidden_dim", "activation"
    # RoBERTa's first position is the one after its padding token's id.
    unused = config.get("pad_token_id", 1) + 1 if "roberta" in config["model_type"] else 0
    return Bert(
        config["vocab_size"],
        config["max_position_embeddings"] - unused,
        *(config[name] for name in names),
        epsilon=config.get("layer_norm_eps", 1e-12),
    )


def convert(module: Bert, weights: Weights, projections: Sequence[Weights]) -> dict[str, Any]:
    """Its parameters, from the weights as transformers stores them. Any head is left out."""
    words = "embeddings.word_embeddings.weight"
    prefix = next((name.removesuffix(words) for name in weights if name.endswith(words)), "")
    weights = {
        name.removeprefix(prefix).replace(".gamma", ".weight").replace(".beta", ".bias"): array
        for name, array in weights.items()
    }
    distilled = "transformer.layer.0.ffn.lin1.weight" in weights

    def layer(name: str, weights: Weights = weights) -> dict[str, np.ndarray]:
        weight = weights[f"{name}.weight"]
        bias = weights.get(f"{name}.bias", np.zeros(len(weight), np.float32))
        return {"scale" if weight.ndim == 1 else "kernel": weight.T, "bias": bias}

    def block(i: int) -> dict[str, Any]:
        at = f"{'transformer' if distilled else 'encoder'}.layer.{i}"
        return {ours: layer(f"{at}.{theirs[distilled]}") for ours, theirs in _LAYERS.items()}

    positions = weights["embeddings.position_embeddings.weight"][-module.positions :]
    if not distilled:  # every token of a lone sentence is of the first type
        positions = positions + weights["embeddings.token_type_embeddings.weight"][0]
    return (
        {"words": weights[words], "positions": positions, "norm": layer("embeddings.LayerNorm")}
        | {f"block{i}": block(i) for i in range(module.depth)}
        | {f"projection{i}": layer("linear", own) for i, own in enumerate(projections)}
    )
