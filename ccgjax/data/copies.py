"""Rows that are copies or near-copies of each other, found in time linear in their number."""

import math
from collections.abc import Callable

import numpy as np

from ccgjax.bayes import scaling
from ccgjax.data.records import columns_of, whole_texts
from ccgjax.data.sentences import sentence_hashes
from ccgjax.data.split import Split

_SKETCH, _BLOCK, _PASSES, _LARGEST_GROUP = 16, 512, 4, 128
# Distances to the next neighbours grow smoothly, unless the nearer ones are near-copies.
_JUMP = 1.5
_FEW_MEASUREMENTS = 8
Scale = Callable[[np.ndarray], np.ndarray]


def row_hashes(rows: Split) -> np.ndarray:
    """Hashes each row's inputs to 64 bits. That of a text and its columns is the sum of both."""

    def hashed(x: np.ndarray) -> np.ndarray:
        if x.dtype.hasobject:
            return sentence_hashes(whole_texts(x)) + number_hashes(columns_of(x))
        return number_hashes(x)

    return np.concatenate([np.zeros(0, np.uint64), *(hashed(p.inputs()) for p in rows.pieces())])


def number_hashes(x: np.ndarray) -> np.ndarray:
    """Hashes rows of numbers. Further inputs that are 0, as for new categories, change nothing."""
    factors = np.arange(1, math.prod(x.shape[1:]) + 1, dtype=np.uint64)
    for shift in (30, 27, 31):
        factors = (factors ^ (factors >> shift)) * np.uint64(0x9E3779B97F4A7C15)
    if x.dtype != np.uint8:  # zero and NaN each have several spellings in bits
        x = np.where(np.isnan(x), np.nan, x + 0).astype(np.float32).view(np.uint32)
    return np.einsum("ij,j->i", x.reshape(len(x), len(factors)), factors | 1)


def are_repeats(identities: np.ndarray, earlier: np.ndarray | None = None) -> np.ndarray:
    """Marks each row whose identity has come before, among these or the `earlier` ones."""
    repeats = np.ones(len(identities), bool)
    repeats[np.unique(identities, return_index=True)[1]] = False
    if earlier is None:
        return repeats
    return repeats | np.isin(identities, earlier[np.isin(earlier, identities)])


def repeat_by_chance(rows: Split) -> bool:
    """Whether the columns have so few values that equal rows are to be expected, and no copies."""
    if len(rows.source.shape) != 2 or len((sample := rows.sample()).y) < 2:
        return False

    def agreement(values: np.ndarray) -> float:
        counts = np.unique(values, return_counts=True)[1]
        return (counts * (counts - 1)).sum() / (len(values) * (len(values) - 1))

    def by_chance(column: np.ndarray) -> float:
        """Measurements agree less often than copies make it seem, as most values never occur."""
        values = np.unique(column[np.isfinite(column)]).astype(float)
        used = len(values) * np.diff(values).min() / np.ptp(values) if len(values) > 50 else 1
        return agreement(column) * min(used, 1)

    expected = np.prod([by_chance(column) for column in _as_codes(sample.inputs())])
    return bool(3 * expected > max(agreement(row_hashes(sample)), 0.3 / len(rows.y)))


def _as_codes(x: np.ndarray) -> list[np.ndarray]:
    """The columns, with each run of one-hot inputs as one, since those are not independent."""
    columns, width = [], 0
    for column in x.T:
        is_one = column == 1
        is_flag = (is_one | (column == 0) | np.isnan(column)).all()
        if is_flag and width and not (is_one & (columns[-1] > 0)).any():
            columns[-1] = np.where(is_one, width := width + 1, columns[-1])
        else:
            columns.append(column)
            width = int(is_flag)
    return columns


def unit_scaling(rows: Split) -> Scale:
    """To flat rows in which no column outweighs the others."""
    if len(rows.source.shape) > 2:  # pixels are alike already
        return lambda x: np.where(np.isfinite(x), x, 0).reshape(len(x), -1).astype(np.float32)
    x = rows.sample().inputs()
    blank = scaling.given(zeros := np.zeros(x.shape[1]), zeros, sample=np.zeros(0))
    scaler = scaling.observe_at_once(blank, [x])
    return lambda x: np.asarray(scaling.standardise(scaler, x))


def near_copies(rows: Split, scale: Scale) -> np.ndarray:
    """A number for each row, shared by those that are far nearer each other than is usual.

    The rows must all differ. Each pass sorts them along a k-d tree, which brings most neighbours
    into one block, and compares all pairs in a block.
    """
    from scipy import sparse  # imported late, as it is slow

    groups, count = np.arange(len(rows.y)), len(rows.y)
    if count < 20:
        return groups
    rng, sketch = np.random.default_rng(0), _sketch(rows, scale)
    some = _some_distances(sketch)
    radius = _radius(some, min(count // 8, _LARGEST_GROUP))
    if _near_by_chance(rows, scale, radius, _share_within(some, radius)):
        return groups
    for _ in range(_PASSES if count > _BLOCK else 1):
        links = np.empty(count, int)
        for block in _blocks(sketch, rng):
            links[block] = block[(_distances(sketch[block]) <= radius).argmax(1)]
        graph = sparse.coo_array((np.ones(count, bool), (groups, groups[links])), (count, count))
        groups = sparse.csgraph.connected_components(graph, directed=False)[1][groups]
    return groups


def _near_by_chance(rows: Split, scale: Scale, radius: float, share: float) -> bool:
    """Rows with few measurements are often near. Then they are so with each one shuffled too."""
    if len(rows.source.shape) > 2:
        return False
    sample = rows.sample().inputs()
    measured = [i for i, column in enumerate(sample.T) if len(np.unique(column)) > 20]
    if len(measured) > _FEW_MEASUREMENTS:
        return False
    rng = np.random.default_rng(0)

    def shuffled(x: np.ndarray) -> np.ndarray:
        z = scale(x)
        z[:, measured] = rng.permuted(z[:, measured], axis=0)
        return z

    return share < 2 * _share_within(_some_distances(_sketch(rows, shuffled)), radius)


def _sketch(rows: Split, scale: Scale) -> np.ndarray:
    """The rows along a few random directions, which roughly keeps their distances."""
    width = int(np.prod(rows.source.shape[1:]))
    directions = np.random.default_rng(0).normal(size=(width, min(width, _SKETCH)))
    directions = np.linalg.qr(directions)[0].astype(np.float32)
    return np.concatenate([scale(piece.inputs()) @ directions for piece in rows.pieces()])


def _blocks(sketch: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    from scipy import spatial

    # A few directions are enough to sort by, and spare the tree most of its memory.
    axes = np.linalg.qr(rng.normal(size=(sketch.shape[1], 6)))[0].astype(np.float32)
    order = spatial.KDTree(sketch @ axes, leafsize=_BLOCK // 4).indices
    return np.array_split(order, -(-len(order) // _BLOCK))


def _some_distances(sketch: np.ndarray) -> list[np.ndarray]:
    """For the rows of a few blocks, those to their neighbours, from the nearest on."""
    blocks = _blocks(sketch, np.random.default_rng(0))
    return [np.sort(_distances(sketch[b]))[:, 1:] for b in blocks[:: -(-len(blocks) // 8)]]


def _share_within(blocks: list[np.ndarray], radius: float) -> float:
    return float(np.mean(np.concatenate([block[:, 0] for block in blocks]) <= radius))


def _distances(points: np.ndarray) -> np.ndarray:
    """Squared, between all pairs."""
    points = points - points.mean(0)
    lengths, distances = np.square(points).sum(1), points @ (-2 * points.T)
    distances += lengths
    distances += lengths[:, None]
    np.fill_diagonal(distances, 0)
    return distances


def _radius(blocks: list[np.ndarray], most: int) -> float:
    """Squared. It lies in the jump from a usual row's near-copies to its other neighbours."""
    nearest = np.concatenate([block[:, : most + 1] for block in blocks])
    usual = np.maximum(np.median(nearest, 0), 1e-9)
    jumps = usual[1:] / usual[:-1]
    if jumps.max() < _JUMP**2:  # so most rows have none
        return usual[0] / 9
    return float(np.sqrt(usual[1:] * usual[:-1])[jumps.argmax()])
