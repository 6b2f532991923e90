"""`ccgjax clear-cache`."""

from typing import Any

from tqdm import tqdm

from ccgjax.common.files import cache_dir
from ccgjax.data import clearing


def clear_cache(_: dict[str, Any]) -> None:
    print(f"Freed {tqdm.format_sizeof(clearing.clear_cache(), 'B')} in {cache_dir()}")
