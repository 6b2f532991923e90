"""Images that a table beside them names and labels, as competitions publish them."""

import collections
from pathlib import Path

from ccgjax.checks import InputError
from ccgjax.data.forms import Reading, split_named
from ccgjax.data.readers.cell_values import Sheet, distinct, label
from ccgjax.data.readers.delimited import open_delimited
from ccgjax.data.readers.files import Listing
from ccgjax.data.readers.survey import LABEL_NAMES


def read_listing(table: Path, images: list[Path], reading: Reading) -> Listing | None:
    """None if the table names no images, or gives them no labels."""
    by_name: dict[str, list[Path]] = collections.defaultdict(list)
    for file in images:
        parts = file.relative_to(table.parent).parts
        tails = ["/".join(parts[i:]) for i in range(len(parts))]
        for name in {*tails, *(tail.removesuffix(file.suffix) for tail in tails)}:
            by_name[name].append(file)

    def files(cell: str) -> list[Path]:
        return by_name.get(cell.replace("\\", "/").removeprefix("./"), [])

    reading = reading._replace(header=True, like=None, decimal=".")
    if any(map(files, (sheet := open_delimited(table, reading)).names)):
        sheet = open_delimited(table, reading._replace(header=False))
    index, columns = _columns(sheet)
    hits = [len({cell for cell in column if files(cell)}) for column in columns]
    lowered = [name.lower() for name in sheet.names]
    named = lowered.index("filename") if "filename" in lowered else hits.index(max(hits))
    others = [i for i, name in enumerate(sheet.names) if i != named and name]
    if not others or ("filename" not in lowered and 2 * hits[named] <= len(index)):
        return None
    if reading.label is not None:
        if split_named(table) == "test" and sheet.named([str(reading.label)]) == [None]:
            return None
        others = [sheet.find(reading.label)]
    if len(others := [i for i in others if lowered[i] in LABEL_NAMES] or others) > 1:
        if split_named(table) == "test":
            return None
        names = ", ".join(map(sheet.title, others))
        raise InputError(f"{table} names the images; choose their --label from {names}")
    if split_named(table) == "test" and not any(columns[others[0]]):
        return None

    listing, split = [], split_named(table) or "train"
    for row, name, cell in zip(index, columns[named], columns[others[0]], strict=True):
        found = files(name)
        if len(found) > 1:  # such as train_images/1.jpg and test_images/1.jpg
            found = [f for f in found if split_named(Path(f.parent.name)) == split] or found
        if len(found) != 1 or not cell:
            problem = (
                f"is no image {name}" if not found else f"are {len(found)} images called {name}"
            )
            raise InputError(
                f"{table}, {sheet.place(row)}: there {problem if cell else 'is no label'}"
            )
        listing.append((found[0], label(cell)))
    return listing


def _columns(sheet: Sheet) -> tuple[list[int], list[list[str]]]:
    index, columns = [], [[] for _ in sheet.names]
    for block in sheet.blocks(range(len(columns))):
        index += block.index.tolist()
        for i, column in enumerate(columns):
            codes, cells = distinct(block, i)
            column += [cells[code] for code in codes]
    return index, columns
