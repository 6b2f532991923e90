"""A memory is a preallocated Batch whose mask marks the filled slots.

Storage is apart from selection: a selection function names a slot for each new row, and
`write` puts the rows there.
"""

from ccgjax.memory.matching import Search
from ccgjax.memory.reservoir import reservoir
from ccgjax.memory.store import draw, empty, join, put, sample_slots, take, write

__all__ = ["Search", "draw", "empty", "join", "put", "reservoir", "sample_slots", "take", "write"]
