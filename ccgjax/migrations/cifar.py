"""Where earlier releases put CIFAR. A run that began on such a copy needs it to resume."""

from pathlib import Path

from ccgjax.common.files import cache_dir


def earlier_tfds_name(name: str) -> str:
    """0.1.0 prepared a set of its own in TFDS's folder."""
    return f"ccgjax_cifar/{name}"


def earlier_archive(name: str) -> Path | None:
    """0.2.0 kept the authors' archive in the cache."""
    path = cache_dir() / "downloads" / name / f"cifar-{name.removeprefix('cifar')}-binary.tar.gz"
    return path if path.is_file() else None
