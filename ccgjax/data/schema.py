"""What each of a table's columns is. A model keeps it, and reads all later tables by it."""

from typing import NamedTuple


class Schema(NamedTuple):
    """A table's columns.

    Attributes:
        names: all of them, in the file's order. Without a header they are "0", "1" and so on.
        inputs: None for each input that is a number, or its categories, which are one-hot.
        room: how many inputs a column of categories gets, if not one each. Further categories are
            hashed.
        blank_is_missing: an empty or unknown category gives NaN, and not zeros.
    """

    names: list[str]
    header: bool
    label: str | None
    inputs: dict[str, list[str] | None]
    room: dict[str, int] = {}  # noqa: RUF012 (never changed)
    blank_is_missing: bool = False

    def widths(self) -> list[int]:
        return [1 if k is None else self.room.get(n, len(k)) for n, k in self.inputs.items()]

    def width(self) -> int:
        return sum(self.widths())

    def input_names(self) -> list[str]:
        """The column that each input comes from."""
        pairs = zip(self.inputs, self.widths(), strict=True)
        return [name for name, width in pairs for _ in range(width)]

    def are_one_hot(self) -> list[bool]:
        return [self.inputs[name] is not None for name in self.input_names()]
