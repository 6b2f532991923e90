"""What a run has measured so far, and the summary of a finished one."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from ccgjax import metrics
from ccgjax.checkpoint import FORMAT, plain_array
from ccgjax.common.files import damaged, read_json, require_format
from ccgjax.data import Stream
from ccgjax.data.held_out import NO_TEST_SET
from ccgjax.migrations.runs import converted_results
from ccgjax.runs import machine
from ccgjax.settings.resolve import Settings, title
from ccgjax.training.evaluation import Scores
from ccgjax.training.loop import Progress

_ALL_SEEN = "all seen so far"


class Record(NamedTuple):
    """One seed's measurements. They are saved with its state."""

    steps: int = 0
    examples: int = 0
    seconds: float = 0
    evaluation_seconds: float = 0
    peak_bytes: int | None = None
    state_bytes: int | None = None
    accuracy_matrix: metrics.Matrix = ()
    accuracy_curve: Sequence[dict[str, Any]] = ()
    log_loss: float | None = None
    calibration_error: float | None = None
    balanced_accuracy: float | None = None
    share_right: float | None = None
    commonest_class_share: float | None = None
    prequential: dict[str, Any] | None = None
    earlier_accuracy: dict[str, float | None] | None = None
    earlier_examples: int | None = None
    held_out_learnt: int | None = None
    metric_tallies: dict[str, list[float]] | None = None  # each one's sum, count and last value

    def after_chunk(self, progress: Progress[Any], seconds: float) -> Self:
        return self._replace(
            steps=progress.step,
            examples=self.examples + progress.examples,
            seconds=self.seconds + seconds,
            peak_bytes=max(self.peak_bytes or 0, machine.peak_bytes() or 0) or None,
            state_bytes=sum(plain_array(a).nbytes for a in jax.tree.leaves(progress.state)),
            metric_tallies=_tallied(self.metric_tallies, progress.metrics),
        )

    def after_evaluation(
        self,
        scores: Scores,
        tasks: float,
        begun: int,
        is_row: bool,
        seconds: float,
        *,
        by_example: bool,
    ) -> Self:
        row = scores.accuracies[:begun]
        point = {"step": self.steps, "examples": self.examples, "tasks": tasks}
        counted = np.equal(scores.labels, scores.predictions).tolist() if by_example else row
        point |= {"accuracy": metrics.mean_of_known(counted), "accuracies": scores.accuracies}
        return self._replace(
            accuracy_matrix=[*self.accuracy_matrix, *[row] * is_row],
            accuracy_curve=[*self.accuracy_curve, point],
            log_loss=scores.log_loss,
            calibration_error=scores.calibration_error,
            balanced_accuracy=scores.balanced_accuracy,
            evaluation_seconds=self.evaluation_seconds + seconds,
        )

    def beside_the_commonest(self, scores: Scores, commonest: Any) -> Self:
        """With the share of examples right, and that of always naming this class."""
        if not len(labels := np.asarray(scores.labels)):
            return self
        shares = (float(np.mean(labels == said)) for said in (scores.predictions, commonest))
        return self._replace(share_right=next(shares), commonest_class_share=next(shares))

    def status(self, progress: Progress[Any]) -> str:
        """A few words for the progress bar."""
        text = f"loss {progress.losses.mean():.3f}"
        if self.accuracy_curve:
            text += f", accuracy {_percent(self.accuracy_curve[-1]['accuracy'])}"
        return text

    def as_results(self) -> dict[str, Any]:
        """Returns its fields, with the mean and the last value of each of the method's metrics."""
        fields = self._asdict()
        tallies = fields.pop("metric_tallies") or {}
        own = {
            name: {"mean": t / count, "last": last} for name, (t, count, last) in tallies.items()
        }
        return fields | {"metrics": own}

    def anytime_accuracy(self) -> float | None:
        known = [p["accuracy"] for p in self.accuracy_curve if p["accuracy"] is not None]
        return statistics.fmean(known) if len(known) > 1 else None


def summarise(
    settings: Settings,
    streams: Mapping[int, Stream],
    records: Mapping[int, Record],
) -> dict[str, Any]:
    """The contents of results.json."""
    runs = [
        {
            "seed": seed,
            "accuracy": metrics.average_accuracy(record.accuracy_matrix),
            **_by_example(record.accuracy_curve, streams[seed]),
            "average_incremental_accuracy": _incremental(record.accuracy_matrix, streams[seed]),
            "forgetting": metrics.forgetting(record.accuracy_matrix),
            "backward_transfer": metrics.backward_transfer(record.accuracy_matrix),
            "anytime_accuracy": record.anytime_accuracy(),
            **_along(record.accuracy_curve, streams[seed]),
            **record.as_results(),
            "tasks": [list(task) for task in streams[seed].tasks],
        }
        for seed, record in records.items()
    ]
    stream = next(iter(streams.values()))
    accuracies = [run["accuracy"] for run in runs if run["accuracy"] is not None]
    drops = [run["forgetting"] for run in runs if run["forgetting"] is not None]
    allowed = "those of the example's task" if stream.task_labels else _ALL_SEEN
    in_training = _ALL_SEEN if settings.method.trains_among_all else allowed

    notes, prequential = list(stream.data.notes), settings.experiment.setting == "prequential"
    if earlier := settings.experiment.continue_from:
        total = len(stream.data.classes)
        notes.append(f"With those of {earlier} it has {total} classes.")
        if prequential:
            notes.append("The earlier ones are scored only where they come in this stream.")
        elif settings.experiment.validation is not None:
            notes.append("The earlier ones are not scored, as that needs the test set.")
        elif not runs[0]["earlier_accuracy"]:
            notes.append("To score the earlier ones too, give a test set that includes them.")
    if stream.data.test_kind == "held-out" and not any(NO_TEST_SET in note for note in notes):
        notes.append(f"{NO_TEST_SET} A seeded part of each class was held out.")
    if count := runs[0]["held_out_learnt"]:
        notes.append(f"The {count:,} held-out examples were learnt too, once they had been scored.")
    if prequential and stream.batch_size > 1 and not settings.method.row_by_row:
        notes.append(f"Each batch of {stream.batch_size} rows is predicted whole, and then learnt.")
    if accuracies and not drops and not prequential:
        why = "has one task" if len(stream.tasks) == 1 else "was scored only at its end"
        notes.append(f"Forgetting is not measured, as the stream {why}.")
    areas = [run["a_auc"] for run in runs if run.get("a_auc") is not None]
    if stream.test_period and accuracies and not areas:
        notes.append(
            f"A_AUC is not measured, as it needs over {stream.test_period:,} examples, and an "
            "--eval-every above 0."
        )
    if (
        accuracies
        and len(stream.tasks) == 1
        and not (settings.experiment.eval_steps or prequential)
    ):
        notes.append("For a curve of accuracy along it, give --eval-steps.")
    return {
        "format": FORMAT,
        "accuracy": metrics.mean_of_known(accuracies),
        "standard_error": metrics.standard_error(accuracies),
        "forgetting": metrics.mean_of_known(drops),
        "average_incremental_accuracy": metrics.mean_of_known(
            run["average_incremental_accuracy"] for run in runs
        ),
        **({"a_auc": metrics.mean_of_known(areas)} if stream.test_period else {}),
        "scored_on": stream.data.test_kind,
        "allowed_classes": {"training": in_training, "testing": allowed},
        "notes": notes,
        "settings": settings.as_flags(),
        "runs": runs,
        **machine.describe(),
    }


def _tallied(
    tallies: dict[str, list[float]] | None, found: Mapping[str, np.ndarray]
) -> dict[str, list[float]] | None:
    """Adds a chunk's finite values, in order, so that where the chunks end changes nothing."""
    after = dict(tallies or {})
    for name, values in found.items():
        if len(finite := values[np.isfinite(values)].tolist()):
            total, count, _ = after.get(name, (0.0, 0, 0.0))
            after[name] = [float(np.cumsum([total, *finite])[-1]), count + len(finite), finite[-1]]
    return after or None


def _incremental(matrix: metrics.Matrix, stream: Stream) -> float | None:
    """Si-Blurry has its own measure, and a single task has no increments."""
    if stream.test_period or len(stream.tasks) == 1:
        return None
    test = stream.data.test
    sizes = [
        int((allowed[test.y] & (test.task == task if stream.own_tests else True)).sum())
        for task, allowed in enumerate(stream.allowed)
    ]
    return metrics.average_incremental_accuracy(matrix, sizes)


def _by_example(curve: metrics.Curve, stream: Stream) -> dict[str, float | None]:
    """Si-Blurry's two figures. Its tasks differ so in size that a mean over them would mislead."""
    if not stream.test_period:
        return {}
    return {"accuracy": curve[-1]["accuracy"], "a_auc": metrics.a_auc(curve, stream.test_steps())}


def _along(curve: metrics.Curve, stream: Stream) -> dict[str, float | None]:
    """What needs each task's accuracy at each evaluation."""
    if stream.mixes_tasks or stream.test_period or not all(point["accuracies"] for point in curve):
        return dict.fromkeys(["stability_gap", "worst_case_accuracy", "forward_transfer"])
    # Without task labels, the rivals are all classes of the tasks before.
    rivals = stream.allowed if stream.task_labels else np.roll(stream.allowed.cumsum(0) > 0, 1, 0)
    return {
        "stability_gap": metrics.stability_gap(curve),
        "worst_case_accuracy": metrics.worst_case_accuracy(curve),
        "forward_transfer": metrics.forward_transfer(curve, (1 / rivals.sum(1)).tolist()),
    }


def read_results(path: Path) -> dict[str, Any]:
    """A results.json, checked as far as reports rely on it."""
    results = read_json(path, "format")
    require_format(path, results["format"], FORMAT)
    with damaged(path):
        results = converted_results(results)
        if not (title(results["settings"]) and results["scored_on"]):
            raise ValueError("it does not say what was run")
        runs = results["runs"]
        shares = [results["accuracy"], *(run["accuracy"] for run in runs)]
        shares += [metrics.average_accuracy(run["accuracy_matrix"]) for run in runs]
        if not runs or not all(share is None or 0 <= share <= 1 for share in shares):
            raise ValueError("it needs runs with accuracies from 0 to 1")
    return results


def as_text(results: Mapping[str, Any]) -> str:
    """The summary that a person reads."""
    if results["settings"]["setting"] == "prequential":
        return _prequential_text(results)
    if results["accuracy"] is None:
        count = f"It learnt {results['runs'][0]['examples']:,} examples, and had none to score."
        earlier = _earlier_lines(results["runs"])
        return "\n".join([title(results["settings"]), "", count, *earlier, *results["notes"]])
    lines = [
        title(results["settings"]),
        "",
        "  seed  accuracy  forgetting  log loss  calibration  examples  training  evaluation",
    ]
    lines += [
        f"{run['seed']:>6}{_percent(run['accuracy']):>10}{_percent(run['forgetting']):>12}"
        f"{run['log_loss']:>10.3f}{_percent(run['calibration_error']):>13}"
        f"{run['examples']:>10,}{run['seconds']:>8.1f} s{run['evaluation_seconds']:>10.1f} s"
        for run in results["runs"]
    ]
    over = "over tasks " * (len(results["runs"][0]["tasks"]) > 1)
    headlines = {"accuracy": f"Average accuracy {over}"}
    if results.get("average_incremental_accuracy") is not None:
        headlines = {"average_incremental_accuracy": "Average incremental accuracy "} | headlines
    if "a_auc" in results:
        headlines = {"accuracy": "Last accuracy ", "a_auc": "A_AUC "}
    return "\n".join(
        [
            *lines,
            "",
            *_lines_by_example(results),
            *(
                f"{words}on the {results['scored_on']} set: {_over_seeds(results, name)}"
                for name, words in headlines.items()
                if results[name] is not None
            ),
            *_earlier_lines(results["runs"]),
            f"Classes allowed: {results['allowed_classes']['testing']}.",
            *results["notes"],
        ]
    )


def _over_seeds(results: Mapping[str, Any], name: str) -> str:
    error = metrics.standard_error([run[name] for run in results["runs"] if run[name] is not None])
    spread = "" if error is None else f" ± {100 * error:.2f} (standard error)"
    return _percent(results[name]) + spread


def _prequential_text(results: Mapping[str, Any]) -> str:
    def line(name: str, scores: Mapping[str, Any]) -> str:
        both = scores["kappa"], scores.get("log_loss")
        kappa, loss = (f"{s:.3f}" if s is not None else "-" for s in both)
        shares = f"{scores['accuracy']:>10.2%}{scores['balanced_accuracy']:>10.2%}"
        return f"  {name:<16}{shares}{kappa:>8}{loss:>10}"

    runs = results["runs"]
    which = "the first" if results["scored_on"] == "validation" else "all"
    return "\n".join(
        [
            title(results["settings"]),
            "",
            f"{'':<18}  accuracy  balanced   kappa  log loss  training",
            *(
                line(f"seed {r['seed']}", r["prequential"]) + f"{r['seconds']:>8.1f} s"
                for r in runs
            ),
            line("the last label", runs[0]["prequential"]["last_label"]),
            "",
            f"Accuracy on {which} {runs[0]['examples']:,} rows, each predicted before it was "
            f"learnt: {results['accuracy']:.2%}",
            *results["notes"],
        ]
    )


def _lines_by_example(results: Mapping[str, Any]) -> list[str]:
    """With task labels, naming one class is no baseline."""
    names = "share_right", "balanced_accuracy", "commonest_class_share"
    means = (metrics.mean_of_known(run[name] for run in results["runs"]) for name in names)
    right, balanced, commonest = map(_percent, means)
    line = f"Examples right: {right}. Balanced accuracy: {balanced}."
    if results["allowed_classes"]["testing"] == _ALL_SEEN:
        line += f" Naming the commonest class would get {commonest}."
    return [line] * (right != "-")


def _earlier_lines(runs: Sequence[Mapping[str, Any]]) -> list[str]:
    if not (kept := [run["earlier_accuracy"] for run in runs if run.get("earlier_accuracy")]):
        return []
    before, after = (statistics.fmean(k[when] for k in kept) for when in ("before", "after"))
    line = f"On the earlier tasks: {before:.2%} before this run, and {after:.2%} after"
    count = max(run.get("earlier_examples") or 0 for run in runs)
    return [line + f", from {count:,} example{'s' * (count > 1)}" * bool(count) + "."]


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"
