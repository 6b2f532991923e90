"""A frozen network, recorded so that it cannot change under what was learnt from it."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ccgjax import nets
from ccgjax.checks import InputError, require_one_of
from ccgjax.common.files import file_checksum
from ccgjax.data.features import frozen
from ccgjax.nets import backbones
from ccgjax.nets.backbones import ENCODERS, REPOSITORIES, repository_of, weights_file
from ccgjax.nets.precision import frozen_in_bfloat16
from ccgjax.nets.sentences import sentence_encoder
from ccgjax.settings.resolve import Settings


class Backbone(NamedTuple):
    """A frozen network.

    Attributes:
        size: its images' pixels a side, or None for a sentence encoder.
        checksum: that of its weights, or of all a sentence encoder's files.
        commit: the one that its repository was at, unless its name says.
        config: a checksum of what its config files say about images.
    """

    name: str
    size: int | None
    precision: str | None
    checksum: str
    commit: str | None = None
    config: str | None = None

    @classmethod
    def for_images(cls, name: str, size: int, precision: str | None) -> Self:
        own = cls(name, size, precision, "", backbones.commit_of(name))
        return own._replace(
            checksum=_checksum(own.source), config=backbones.config_checksum(own.source)
        )

    @classmethod
    def for_text(cls, name: str) -> Self:
        own = cls(name, None, None, "", backbones.commit_of(name))
        return own._replace(checksum=f"{sentence_encoder(own.source).checksum:08x}")

    @property
    def source(self) -> str:
        return f"{self.name.partition('@')[0]}@{self.commit}" if self.commit else self.name

    def is_like(self, other: "Backbone") -> bool:
        """Whether both give the same features, wherever their files lie."""
        configs = {self.config, other.config} - {None}
        return (self.size, self.checksum) == (other.size, other.checksum) and len(configs) < 2

    def network(self) -> Any:
        """Loads it as an Embedding of images, or as a SentenceEncoder."""
        encoder = None if self.size else sentence_encoder(self.source)
        if (f"{encoder.checksum:08x}" if encoder else _checksum(self.source)) != self.checksum:
            raise InputError(f"the weights of {self.name} are not those that were learnt with")
        if not self.size:
            return encoder
        if self.config not in (None, backbones.config_checksum(self.source)):
            raise InputError(
                f"the config files of {self.name} have changed since they were learnt with"
            )
        net = nets.pretrained(self.source, size=self.size)
        return frozen_in_bfloat16(net) if self.precision == "bfloat16" else net


@functools.lru_cache(maxsize=2)  # so that each lesson need not load and compile it again
def embedder(backbone: Backbone, shape: tuple[int, ...], dtype: str) -> Callable[..., np.ndarray]:
    if dtype == "text":
        return backbone.network()
    return frozen(backbone.network(), np.zeros((1, *shape), dtype))[0]


def with_absolute_backbone(settings: Settings) -> Settings:
    """Makes a backbone's folder an absolute path, so that the model can be used from anywhere."""
    if (name := settings["backbone"]) is None or repository_of(name):
        return settings
    if not (path := Path(name).expanduser()).exists():
        if path.name == name:
            require_one_of("backbone", name, [*REPOSITORIES, *ENCODERS])
        weights_file(name)
    return settings.with_values({"backbone": str(path.resolve())})


def _checksum(backbone: str) -> str:
    return f"{file_checksum(weights_file(backbone)):08x}"
