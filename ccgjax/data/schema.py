"""What each of a table's columns is. A model keeps it, and reads all later tables by it."""

from typing import NamedTuple, TypedDict

#: In place of a column's name, for an input that no category has taken yet.
SPARE = "(spare)"
_FEWEST_LATER = 4


class Rule(TypedDict, total=False):
    """How to read a column that does not hold plain numbers.

    Attributes:
        missing: the codes and words that stand for no value. Empty if a likely code is a value.
        offset: is subtracted, as float32 could not tell the values apart.
        unit: what is written beside the numbers.
        decimal: the decimal mark, where the other one separates thousands.
        day_first: it holds dates, which become seconds. None if they showed neither order.
        length: it holds vectors of this length.
        unseen: it has been empty so far, so it may yet prove to be of any kind.
        sentences: it holds text for a sentence encoder.
    """

    missing: list[float | str]
    offset: float
    unit: str
    decimal: str
    day_first: bool | None
    length: int
    unseen: bool
    sentences: bool


class Schema(NamedTuple):
    """A table's columns. Each field is plain JSON.

    Attributes:
        names: all of them, in the file's order. Without a header they are "0", "1" and so on.
        inputs: None for each input that is a number, or its categories, which are one-hot.
        room: how many inputs a column of categories gets, if not one each. Further categories are
            hashed.
        blank_is_missing: an empty or unknown category gives NaN, and not zeros.
        rules: for the columns of numbers that need one.
        later: the [column, category] of each input that was added after all the columns' own.
        literal_cells: cells are taken as they are written, so "true" and "True" are two values,
            ARFF's "?" is a word, and a row of totals is an example.
    """

    names: list[str]
    header: bool
    label: str | None
    inputs: dict[str, list[str] | None]
    room: dict[str, int] = {}  # noqa: RUF012 (never changed)
    blank_is_missing: bool = False
    rules: dict[str, Rule] = {}  # noqa: RUF012
    later: list[list[str]] = []  # noqa: RUF012
    literal_cells: bool = False

    def text_columns(self) -> list[str]:
        return [name for name in self.inputs if self.rules.get(name, {}).get("sentences")]

    def widths(self) -> list[int]:
        """Returns how many numbers each column gives. One of text gives none."""
        lengths = {name: rule.get("length", 1) for name, rule in self.rules.items()}
        lengths |= dict.fromkeys(self.text_columns(), 0)
        return [
            lengths.get(name, 1) if categories is None else self.room.get(name, len(categories))
            for name, categories in self.inputs.items()
        ]

    def spare(self) -> int:
        """The last inputs, which are always 0. Each new width compiles anew, so they double."""
        taken = len(self.later)
        return taken and max(_FEWEST_LATER, 1 << (taken - 1).bit_length()) - taken

    def width(self) -> int:
        return sum(self.widths()) + len(self.later) + self.spare()

    def input_names(self) -> list[str]:
        """The column that each input comes from."""
        pairs = zip(self.inputs, self.widths(), strict=True)
        own = [name for name, width in pairs for _ in range(width)]
        return own + [name for name, _ in self.later] + [SPARE] * self.spare()

    def are_one_hot(self) -> list[bool]:
        return [self.inputs.get(name, []) is not None for name in self.input_names()]

    def categories(self, name: str) -> list[str]:
        """All of a column's, with those that came later."""
        return [*(self.inputs[name] or []), *(new for own, new in self.later if own == name)]

    def extends(self, earlier: "Schema") -> bool:
        """Whether each input of the earlier schema has the same place and meaning in this one."""
        return (
            (list(self.inputs), self.widths()) == (list(earlier.inputs), earlier.widths())
            and self.later[: len(earlier.later)] == earlier.later
            and all((self.inputs[n] or [])[: len(k)] == k for n, k in earlier.inputs.items() if k)
        )
