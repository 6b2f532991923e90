"""A tiny sentence encoder in a folder, and sentences for it."""

import itertools
import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

WIDTH, HIDDEN, HEADS, POSITIONS = 16, 24, 2, 40
TOPICS = {"card": "card lost stolen", "fee": "fee charged price", "pin": "pin code blocked"}
FILLERS = ["my", "the", "why", "today", "again", "please"]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *" ".join(TOPICS.values()).split(), *FILLERS]


def tickets(count=36):
    """Sentences that all differ, with their labels in turn."""
    fillers = itertools.permutations(FILLERS, 3)
    pairs = zip(itertools.cycle(TOPICS), itertools.islice(fillers, count))
    rows = [(f"{a} {TOPICS[label]} {b}, {c}?", label) for label, (a, b, c) in pairs]
    return dict(zip(["text", "intent"], map(list, zip(*rows, strict=True)), strict=True))


def save_encoder(folder, *, pooling="mean", stages=("Normalize",), most=16, seed=0, **config):
    """In sentence-transformers' layout. Returns its weights."""
    rng = np.random.default_rng(seed)
    tables = {"word": (len(WORDS), 1), "position": (POSITIONS, 0.1), "token_type": (2, 0.1)}
    weights = {
        f"embeddings.{name}_embeddings.weight": rng.normal(0, size, (rows, WIDTH))
        for name, (rows, size) in tables.items()
    }
    layers = {f"attention.self.{name}": (WIDTH, WIDTH) for name in ("query", "key", "value")}
    layers |= {"attention.output.dense": (WIDTH, WIDTH), "attention.output.LayerNorm": (WIDTH,)}
    layers |= {"intermediate.dense": (HIDDEN, WIDTH), "output.dense": (WIDTH, HIDDEN)}
    layers |= {"output.LayerNorm": (WIDTH,)}
    layers = {f"encoder.layer.0.{name}": shape for name, shape in layers.items()}
    for name, shape in (layers | {"embeddings.LayerNorm": (WIDTH,)}).items():
        weights[f"{name}.weight"] = rng.normal(len(shape) == 1, 0.2, shape)
        weights[f"{name}.bias"] = rng.normal(0, 0.2, shape[0])
    dense = {"linear.weight": rng.normal(size=(5, WIDTH)), "linear.bias": rng.normal(size=5)}

    sizes = {"vocab_size": len(WORDS), "max_position_embeddings": POSITIONS, "hidden_size": WIDTH}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": HEADS, "intermediate_size": HIDDEN}
    kinds = {"Transformer": "", "Pooling": "Pooling"} | {kind: kind for kind in stages}
    files = {
        "config.json": {"model_type": "bert", "hidden_act": "gelu", **sizes, **config},
        "modules.json": [{"type": f"models.{kind}", "path": at} for kind, at in kinds.items()],
        "sentence_bert_config.json": {"max_seq_length": most, "do_lower_case": True},
        "Pooling/config.json": {"pooling_mode": pooling} if isinstance(pooling, str) else pooling,
        "Dense/config.json": {"out_features": 5, "activation_function": "torch.nn.Tanh"},
        "tokenizer.json": _tokenizer(),
    }
    for name, contents in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(json.dumps(contents))
    for at, arrays in [("", weights), ("Dense", dense)]:
        save_file(
            {k: np.float32(a) for k, a in arrays.items()}, Path(folder, at, "model.safetensors")
        )
    return weights | dense


def _tokenizer():
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    model |= {"max_input_chars_per_word": 100, "vocab": {word: i for i, word in enumerate(WORDS)}}
    return {
        "version": "1.0",
        "truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0},  # a left-over
        "padding": None,
        "added_tokens": [],
        "normalizer": None,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "decoder": None,
        "model": model,
    }
