"""Files from Hugging Face."""

import contextlib
from pathlib import Path

from ccgjax.checks import InputError, explained


def hub_file(kind: str, repository: str, revision: str, name: str, *, otherwise: str) -> Path:
    """A file of a "model" or a "dataset", downloaded once. A cut connection is resumed.

    `otherwise` tells a user with no network what to do.
    """
    import huggingface_hub as hub  # imported late, as it is slow

    where = {"repo_type": kind, "revision": revision}
    with explained(f"could not download {repository} from Hugging Face ({otherwise})"):
        if not isinstance(hub.try_to_load_from_cache(repository, name, **where), str):
            # With no network this fails at once, where a download would retry for minutes.
            hub.get_hf_file_metadata(hub.hf_hub_url(repository, name, **where))
        return Path(hub.hf_hub_download(repository, name, repo_type=kind, revision=revision))


def hub_file_if_any(
    kind: str, repository: str, revision: str, name: str, *, otherwise: str
) -> Path | None:
    """As `hub_file`, or None if there is no such file. What the cache knows needs no network."""
    import huggingface_hub as hub

    where = {"repo_type": kind, "revision": revision}
    if (known := hub.try_to_load_from_cache(repository, name, **where)) is not None:
        return Path(known) if isinstance(known, str) else None
    try:
        return hub_file(kind, repository, revision, name, otherwise=otherwise)
    except InputError as error:
        if getattr(getattr(error.__cause__, "response", None), "status_code", None) != 404:
            raise
    with contextlib.suppress(Exception):  # this fails too, but the cache then records the lack
        hub.hf_hub_download(repository, name, repo_type=kind, revision=revision)
    return None
