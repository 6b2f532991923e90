"""A seed's measurements as they come: to its CSV file, to TensorBoard, and to a user's function."""

import contextlib
import csv
import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

from ccgjax.common.files import inert, named_if_full, write_text
from ccgjax.training.loop import Progress

Callback = Callable[[dict[str, Any]], Any]


class Log:
    """Rows reach the disk before their checkpoint does. A resumed run drops any after it."""

    def __init__(self, file: TextIO, seed: int, listeners: list[Callback]) -> None:
        self.file, self.seed, self.listeners = file, seed, listeners

    def steps(self, progress: Progress[Any]) -> None:
        names, columns = ["loss", *progress.metrics], [progress.losses, *progress.metrics.values()]
        if not self.file.tell():
            csv.writer(self.file, lineterminator="\n").writerow(["step", *map(inert, names)])
        numbers = itertools.count(progress.step - len(progress.losses) + 1)
        rows = list(zip(numbers, *(column.tolist() for column in columns), strict=False))
        line = "%d" + ",%.9g" * len(names) + "\n"  # nine digits give a float32 back exactly
        with named_if_full(self.file.name):
            self.file.write("".join(line % row for row in rows))
            self.file.flush()
        for step, *values in rows if self.listeners else ():
            self.tell(step, dict(zip(names, values, strict=True)))

    def tell(self, step: int, values: Mapping[str, float | None]) -> None:
        known = {name: value for name, value in values.items() if value is not None}
        for listener in self.listeners:
            listener({"seed": self.seed, "step": step, **known})

    def sync(self) -> None:
        with named_if_full(self.file.name):
            os.fsync(self.file.fileno())


@contextlib.contextmanager
def open_log(
    folder: Path, seed: int, steps: int, tensorboard: bool, callback: Callback | None
) -> Iterator[Log]:
    """For a seed that goes on after this many steps."""
    if (path := folder / f"steps-{seed}.csv").exists():
        lines = path.read_text("utf-8", "replace").splitlines(keepends=True) if steps else []
        last = next((i for i, line in enumerate(lines) if line.startswith(f"{steps},")), -1)
        write_text(path, "".join(lines[: last + 1]))
    with contextlib.ExitStack() as stack:
        listeners = [callback] if callback else []
        if tensorboard:
            from tensorboardX import SummaryWriter

            place = str(folder / "tensorboard" / f"seed-{seed}")
            writer: Any = stack.enter_context(
                SummaryWriter(place, purge_step=steps + 1, flush_secs=5, max_queue=10_000)
            )

            def to_tensorboard(values: dict[str, Any]) -> None:
                # One event for the whole step, as `add_scalar` pays for one a value.
                names = values.keys() - {"seed", "step"}
                scalars = [{"tag": name, "simple_value": values[name]} for name in names]
                writer.file_writer.add_summary({"value": scalars}, values["step"])

            listeners.append(to_tensorboard)
        yield Log(
            stack.enter_context(path.open("a", encoding="utf-8", newline="")), seed, listeners
        )
