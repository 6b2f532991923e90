"""Si-Blurry: the online protocol of methods that adapt a pretrained network."""

import numpy as np

from ccgjax.checks import require_at_least, require_share
from ccgjax.common.kinds import require_dataset
from ccgjax.data.dataset import Dataset
from ccgjax.data.stream import Stream

BATCH_SIZE = 64


def si_blurry(
    data: Dataset,
    *,
    tasks: int = 5,
    disjoint_share: float = 0.5,
    blurred_share: float = 0.1,
    batch_size: int = BATCH_SIZE,
    seed: int = 0,
) -> Stream:
    """Tasks of random sizes, among which some classes leak, without task labels.

    The disjoint classes, and the other, blurry ones, are each cut into tasks at random points. A
    pool of blurry examples is cut into a random share for each task. A task gives that many of its
    own, the first that the data holds, and then draws that many, while the pool lasts. Each class
    counts under the task that has most of its examples. A task with no example is left out.

    A run scores it every 1,000 examples, on the test examples of the classes seen so far.

    Paper: Moon et al., "Online Class Incremental Learning on Stochastic Blurry Task Boundary via
    Mask and Visual Prompt Tuning" (2023).

    Departures: where `tasks` does not divide the classes, the authors drop those left over. Here
    they are blurry. A seed gives other tasks than the same seed does in their code.

    Args:
        data: the data set.
        tasks: how many.
        disjoint_share: of the classes, rounded down to a multiple of `tasks`. The paper's N.
        blurred_share: of the blurry classes' examples, the pool's size. The paper's M.
        batch_size: examples a batch.
        seed: fixes the tasks and the order of the examples.
    """
    require_dataset(data=data)
    require_at_least(1, tasks=tasks)
    require_share("[]", disjoint_share=disjoint_share, blurred_share=blurred_share)
    rng, y = np.random.default_rng(seed), data.train.y

    def cuts(total: int) -> np.ndarray:
        return np.sort(rng.integers(max(total, 1), size=tasks - 1))

    def rows_by_task(classes: np.ndarray) -> list[np.ndarray]:
        return [np.flatnonzero(np.isin(y, part)) for part in np.split(classes, cuts(len(classes)))]

    order = rng.permutation(data.train.present())
    count = _part(len(order), disjoint_share) // tasks * tasks
    disjoint, blurry = rows_by_task(order[:count]), rows_by_task(order[count:])
    size = _part(sum(map(len, blurry)), blurred_share)
    shares = np.diff(ends := cuts(size), prepend=0, append=size)
    given, kept = zip(*(np.split(r, [n]) for r, n in zip(blurry, shares, strict=True)), strict=True)
    drawn = np.split(rng.permutation(np.concatenate(given)), ends)

    joined = map(np.concatenate, zip(disjoint, kept, drawn, strict=True))
    examples = [rng.permutation(rows) for rows in joined if len(rows)]
    home = np.argmax([np.bincount(y[rows], minlength=len(data.classes)) for rows in examples], 0)
    classes = [order[home[order] == task] for task in range(len(examples))]
    return Stream(data, classes, examples, batch_size, task_labels=False).replaced(test_period=1000)


def _part(total: int, share: float) -> int:
    return int(round(total * share, 6))  # 100 * 0.29 is just under 29
