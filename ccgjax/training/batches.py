"""The host's side of the loop: turning whatever a user iterates into checked, padded batches."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from ccgjax.base import Batch
from ccgjax.batch import as_batch
from ccgjax.checks import InputError
from ccgjax.common.rows import pad_rows, row_type

T = TypeVar("T")


def checked_batches(
    items: Iterable[Any], start: int, count_classes: Callable[[Batch], float]
) -> Iterator[Batch]:
    """The batches from number `start` on, padded to the size of the very first.

    A larger batch is padded to that size doubled as often as needed, so few shapes arise.
    """
    if isinstance(items, Batch | Mapping):
        raise InputError("batches must be several, but this is one; put it in a list")
    if not (isinstance(items, Iterable) or hasattr(items, "__getitem__")):
        raise InputError(f"batches must be a Stream or any iterable, not {type(items).__name__}")
    remaining = iter(items)
    head = list(itertools.islice(remaining, 1))
    if isinstance(items, Sequence):
        skipped, remaining = min(start, len(items)), (items[i] for i in range(start, len(items)))
    else:
        remaining = itertools.chain(head, remaining)
        skipped = sum(1 for _ in itertools.islice(remaining, start))
    if skipped < start:
        raise InputError(f"cannot start after {start} batches: the stream has only {skipped}")
    if not head:
        return

    first = as_batch(head[0])
    num_classes, usual = count_classes(first), max(len(first.y), 1)
    for step, item in enumerate(remaining, start + 1):
        try:
            batch = as_batch(item)
            _check(batch, first, num_classes)
        except InputError as error:
            raise InputError(f"batch {step}: {error}") from None
        yield pad_rows(batch, usual << (max(len(batch.y) - 1, 0) // usual).bit_length())


def require_labels_within(y: Any, num_classes: float) -> None:
    if len(outside := y[(y < 0) | (y >= num_classes)]):
        raise InputError(
            f"label {outside[0]} is outside 0 to {num_classes - 1}, the classes that this learner "
            "has room for (ccgjax.grow makes more)"
        )


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items and errors, each made on a thread while the one before it is in use."""
    item, thread = next(items, None), ThreadPoolExecutor(1)  # which ends once it is collected
    while item is not None:
        coming = thread.submit(next, items, None)
        yield item
        item = coming.result()


def _check(batch: Batch, first: Batch, num_classes: float) -> None:
    """Catches what compiled code would clamp or promote in silence."""
    for name, *columns in zip(Batch._fields, batch, first, strict=True):
        new, old = (None if a is None else (a.dtype, a.shape[1:]) for a in columns)
        if new != old:
            new, old = map(row_type, columns)
            raise InputError(f"its rows have {name} as {new}, but the first batch's have {old}")
    require_labels_within(y := batch.y[batch.mask], num_classes)
    if batch.task is not None and (batch.task[batch.mask] < 0).any():
        raise InputError("tasks count from 0")
    if batch.allowed is not None and len(barred := y[~batch.allowed[batch.mask, y]]):
        raise InputError(f"label {barred[0]} is not among the classes that its row allows")
