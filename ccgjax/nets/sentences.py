"""Pretrained sentence encoders, from Hugging Face or a folder, in sentence-transformers' layout."""

import contextlib
import dataclasses
import functools
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.errors import ScopeParamShapeError
from jax import Array

from ccgjax._fast import backend
from ccgjax.base import PyTree
from ccgjax.checks import InputError, explained, require_one_of
from ccgjax.common.files import file_checksum
from ccgjax.common.hub import hub_file_if_any
from ccgjax.common.rows import in_pieces
from ccgjax.nets import bert
from ccgjax.nets.backbones import ENCODERS, repository_of, require_no_adapter

USUAL_ENCODER = "all-MiniLM-L6-v2"
_WEIGHTS = "model.safetensors"
# Sentences are padded to the next of these lengths, each of which compiles anew.
_LENGTHS = (16, 24, 32, 64, 128, 256, 512)
_LONE_LENGTHS = (32,)  # fewer, so that a program that answers one at a time seldom stops to compile
_TOKENS_AN_IMAGE = 32
# The flags of an older Pooling's config.json, in the order that their results are joined.
_POOLING_FLAGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SentenceEncoder:
    """Call it on a list of sentences for their embeddings, (rows, features).

    Attributes:
        tokenizer: its JSON, for the `tokenizers` library. It truncates, and does not pad.
        max_tokens: a sentence is cut to this many.
        checksum: of all the files that it is made from.
    """

    module: bert.Bert
    tokenizer: str
    max_tokens: int
    checksum: int
    weights: Sequence[Path]

    def apply(self, params: PyTree, ids: Array, mask: Array) -> Array:
        """A pure function of token ids and their mask, both (rows, tokens), padded at the end."""
        with explained(f"{self._mismatch}, as its arrays have other shapes", ScopeParamShapeError):
            return _apply(self.module, params, ids, mask)

    @functools.cached_property
    def params(self) -> PyTree:
        from safetensors import SafetensorError
        from safetensors.numpy import load_file

        with explained(self._mismatch, LookupError, SafetensorError, TypeError, ValueError):
            main, *projections = (
                {
                    name: array.astype(np.float32, copy=False)
                    for name, array in load_file(path).items()
                }
                for path in self.weights
            )
            return jax.device_put(bert.convert(self.module, main, projections))

    @property
    def _mismatch(self) -> str:
        return f"{self.weights[0]} does not hold the weights of its config.json"

    @property
    def features(self) -> int:
        module = self.module
        return (
            module.projections[-1][0] if module.projections else module.width * len(module.poolings)
        )

    def tokenize(self, sentences: Iterable[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._tokenizer.encode_batch(list(sentences))]

    def __call__(self, sentences: Iterable[str]) -> np.ndarray:
        if isinstance(sentences, str):
            raise InputError("a sentence encoder takes a list of sentences, even if there is one")
        index: dict[str, int] = {}
        which = [index.setdefault(sentence, len(index)) for sentence in sentences]
        tokens, z = self.tokenize(index), np.zeros((len(index), self.features), np.float32)
        counts = np.array(list(map(len, tokens)), int)
        steps = _LENGTHS if len(index) > 1 else _LONE_LENGTHS
        lengths = np.array([*(n for n in steps if n < self.max_tokens), self.max_tokens])
        padded = lengths[np.searchsorted(lengths, counts)]
        budget = _TOKENS_AN_IMAGE * backend.tuning().images_to_embed
        for length in np.unique(padded).tolist():
            rows = np.flatnonzero(padded == length)
            mask = (np.arange(length) < counts[rows, None]).astype(np.int32)
            ids = np.zeros_like(mask)
            ids[mask > 0] = [token for row in rows for token in tokens[row]]
            size = max(budget // length, 1) if len(index) > 1 else 1  # a lone one need not wait
            z[rows] = in_pieces(lambda piece: self.apply(self.params, *piece), (ids, mask), size)
        return z[which]

    @functools.cached_property
    def _tokenizer(self) -> Any:
        with explained(f"cannot use the tokenizer beside {self.weights[0]}"):
            found = _tokenizers().Tokenizer.from_str(self.tokenizer)
            return found.compile() if hasattr(found, "compile") else found  # from its version 1


@functools.partial(jax.jit, static_argnums=0)
def _apply(module: bert.Bert, params: PyTree, ids: Array, mask: Array) -> Any:
    return module.apply({"params": params}, ids, mask)


def sentence_encoder(backbone: str | os.PathLike[str] = USUAL_ENCODER) -> SentenceEncoder:
    """A frozen encoder with its own pooling, normalisation and greatest length.

    It needs the extra `text`.

    Args:
        backbone: "all-MiniLM-L6-v2", "paraphrase-multilingual-MiniLM-L12-v2" or a repository as
            "owner/name" or "owner/name@revision", which are downloaded once; or a folder. It must
            be a BERT, a RoBERTa or a DistilBERT. With no pooling named, it takes the mean of the
            tokens.
    """
    _tokenizers()
    files, faults = _Files(backbone), (AttributeError, LookupError, TypeError, ValueError)
    with explained(f"{backbone} is no sentence encoder that can be used", *faults):
        plain = [{"type": "Transformer", "path": ""}]
        first, *later = files.json("modules.json", optional=True) or plain
        files.require("the first module", _kind(first), ["Transformer"])
        config = files.json(root := first["path"], "config.json")
        files.require("the architecture", config.get("model_type"), bert.ARCHITECTURES)
        files.require("positions", config.get("position_embedding_type", "absolute"), ["absolute"])
        module, weights = _with_stages(bert.module_for(config), later, files)
        for name in (module.activation, *(name for _, name in module.projections)):
            files.require("the activation", name, bert.ACTIVATIONS)
        about = files.json("config_sentence_transformers.json", optional=True) if later else {}
        if prompt := about.get("prompts", {}).get(about.get("default_prompt_name")):
            raise InputError(f"{backbone} has the default prompt {prompt!r}, which ccgjax lacks")
        if width := about.get("truncate_dim"):
            raise InputError(f"{backbone} has truncate_dim {width}, which ccgjax lacks")
        if not files.repository:
            require_no_adapter(files.folder / root)
        tokenizer, most = _tokenizer(files, root, module.positions)
        weights = [files.path(root, _WEIGHTS), *weights]
    return SentenceEncoder(module, tokenizer, most, files.checksum, weights)


class _Files:
    """Those of a folder or a repository, with a checksum of all that have been asked for."""

    def __init__(self, backbone: str | os.PathLike[str]) -> None:
        self.name, self.folder = backbone, Path(backbone).expanduser()
        self.repository, self.checksum = repository_of(backbone), 0
        if not (self.repository or self.folder.is_dir()):
            if self.folder.name == backbone:
                require_one_of("sentence encoder", backbone, ENCODERS)
            raise InputError(f"there is no folder {self.folder}")

    def path(self, *parts: str, optional: bool = False) -> Any:
        name = "/".join(filter(None, parts))
        if self.repository:
            otherwise = "a folder with its files works too"
            path = hub_file_if_any("model", *self.repository, name, otherwise=otherwise)
        else:
            path = self.folder / name
        if path and path.is_file():
            self.checksum = file_checksum(path, self.checksum)
            return path
        if not optional:
            where = " on Hugging Face, and is no folder" * bool(self.repository)
            raise InputError(f"a sentence encoder needs a {name}, but {self.name} has none{where}")
        return None

    def json(self, *parts: str, optional: bool = False) -> Any:
        path = self.path(*parts, optional=optional)
        return json.loads(path.read_bytes()) if path else {}

    def require(self, what: str, found: Any, known: Iterable[Any]) -> None:
        if found not in known:
            raise InputError(
                f"{self.name} has {what} {found!r}, which ccgjax lacks for text; it has "
                + ", ".join(map(str, known))
            )


def _with_stages(module: bert.Bert, stages: Any, files: _Files) -> tuple[bert.Bert, list[Path]]:
    """With the modules that follow the transformer, and the files of any weights that they have."""
    weights = []
    for place, stage in enumerate(stages):
        may_follow = ["Dense", *["Normalize"] * (place == len(stages) - 1)]
        files.require("the module", _kind(stage), may_follow if place else ["Pooling"])
        if _kind(stage) == "Normalize":
            return module.clone(unit_length=True), weights
        config = files.json(stage["path"], "config.json")
        if _kind(stage) == "Dense":
            files.require("use_residual", config.get("use_residual", False), [False])
            layer = config["out_features"], config["activation_function"].split(".")[-1].lower()
            module = module.clone(projections=(*module.projections, layer))
            weights.append(files.path(stage["path"], _WEIGHTS))
            continue
        flagged = [n for flag, n in _POOLING_FLAGS.items() if config.get(f"pooling_mode_{flag}")]
        poolings = np.ravel(config.get("pooling_mode") or flagged or "mean").tolist()
        for name in poolings:
            files.require("the pooling", name, bert.POOLINGS)
        module = module.clone(poolings=tuple(poolings))
    return module, weights


def _kind(stage: Any) -> str:
    return stage["type"].split(".")[-1]


def _tokenizer(files: _Files, root: str, positions: int) -> tuple[str, int]:
    """Its JSON and its greatest length. The file's own truncation and padding are left-overs."""
    own = files.json(root, "sentence_bert_config.json", optional=True)
    most = own.get("max_seq_length")
    most = most or files.json(root, "tokenizer_config.json", optional=True).get("model_max_length")
    most, tokenizer = int(min(most or positions, positions)), files.json(root, "tokenizer.json")
    if own.get("do_lower_case"):
        steps = [{"type": "Lowercase"}, *filter(None, [tokenizer["normalizer"]])]
        tokenizer["normalizer"] = {"type": "Sequence", "normalizers": steps}
    cut = {"direction": "Right", "max_length": most, "strategy": "LongestFirst", "stride": 0}
    return json.dumps(tokenizer | {"truncation": cut, "padding": None}, ensure_ascii=False), most


def _tokenizers() -> Any:
    with contextlib.suppress(ImportError):
        import tokenizers

        return tokenizers
    raise InputError('text needs the text extra, as in pip install ".[text]" in the clone')
