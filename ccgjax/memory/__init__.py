"""A memory is a preallocated Batch whose mask marks the filled slots.

Storage is apart from selection: a selection function names a slot for each new row, and
`write` puts the rows there.
"""

from ccgjax.memory.matching import Search, match_means
from ccgjax.memory.reservoir import reservoir
from ccgjax.memory.scored import displace
from ccgjax.memory.spread import spread_out
from ccgjax.memory.store import draw, empty, join, put, sample, take, write

__all__ = [
    "Search",
    "displace",
    "draw",
    "empty",
    "join",
    "match_means",
    "put",
    "reservoir",
    "sample",
    "spread_out",
    "take",
    "write",
]
