"""A memory is a preallocated Batch whose mask marks the filled slots.

Storage is apart from selection: a selection function names a slot for each new row, and
`write` puts the rows there. `remember` does both to a learner's state, and counts the rows.
"""

from ccgjax.memory.matching import Search, match_means
from ccgjax.memory.remembering import remember
from ccgjax.memory.sampling import reservoir
from ccgjax.memory.store import (
    draw,
    empty,
    empty_by_class,
    enqueue,
    first_visits,
    join,
    put,
    sample_slots,
    split,
    take,
    top,
    vacancies,
    write,
)

__all__ = [
    "Search",
    "draw",
    "empty",
    "empty_by_class",
    "enqueue",
    "first_visits",
    "join",
    "match_means",
    "put",
    "remember",
    "reservoir",
    "sample_slots",
    "split",
    "take",
    "top",
    "vacancies",
    "write",
]
