"""The tables on `ccgjax.Model`."""

from ccgjax.reports.formats import markdown_table
from experiments.pages.cells import measured

ROWS = {
    "caltech, 1": "Caltech-101, 1 a class",
    "caltech, 5": "Caltech-101, 5 a class",
    "caltech, 20": "Caltech-101, 20 a class",
    "banking, 20": "Banking77, 20 a class",
    "banking, all": "Banking77, all",
}
COLUMNS = {
    "accuracy": "accuracy",
    "logistic_regression": "logistic regression",
    "estimate": "its own estimate",
    "calibration_error": "calibration error",
    "below_0.05": "familiarity below 0.05",
}


def accuracy():
    def line(title, result):
        cells = [f"{result[key]:.1f}" if key in result else "" for key in COLUMNS]
        return [title, *cells, str(result["draws"])]

    results = measured("teaching")["results"]
    lines = [line(title, results[name]) for name, title in ROWS.items()]
    return markdown_table(["", *COLUMNS.values(), "draws"], lines)


def unknown():
    result = measured("teaching")["results"]["unknown classes"]
    columns = {
        "auroc": "AUROC of the familiarity",
        "auroc_of_probability": "of the probability",
        "known_below_0.05": "known photos below 0.05",
        "unknown_below_0.05": "unknown ones",
    }
    line = ["half of CIFAR-100", *(f"{result[key]:.1f}" for key in columns)]
    return markdown_table(["", *columns.values()], [line])


def speed():
    result = measured("teaching-speed")
    rows = {
        "ours": "a model learns one more",
        "ten_times": "the same, having learnt 100,000",
        "forgetting": "a model forgets one",
        "peer_at_10": "logistic regression refits, with C = 10",
        "peer_at_1": "with C = 1",
    }

    def line(name, title):
        time, right = result[f"{name}_ms"], result.get(f"{name}_accuracy")
        ratio = time / result["ours_ms"]
        return [title, f"{time:,.0f} ms", f"{ratio:.1f}", f"{right:.1f}" if right else ""]

    lines = [line(*row) for row in rows.items()]
    return markdown_table(["", "time", "over the first", "accuracy"], lines)


def kills():
    result, keys = measured("teaching-kills"), ("old", "new", "neither", "while_writing")
    lines = [[verb, *(str(result[verb][key]) for key in keys)] for verb in ("learn", "forget")]
    return markdown_table(
        ["", "the old model", "the new", "neither", "killed while writing"], lines
    )


def records():
    ours, peers = (measured(name)["results"] for name in ("records", "records-peers"))

    def best(name, key):
        kinds = [label.rpartition(", ")[2] for label in peers if label.startswith(f"{name}, ")]
        return max((peers[f"{name}, {kind}"][key], kind) for kind in kinds)

    names = [name for name in ours if "accuracy" in ours[name]]
    lines = [
        [
            name,
            f"{ours[name]['accuracy']:.1f}",
            "{:.1f} ({})".format(*best(name, "accuracy")),
            f"{ours[name]['calibration_error']:.1f}",
            f"{ours[name]['balanced']:.1f}",
            "{:.1f} ({})".format(*best(name, "balanced")),
        ]
        for name in names
    ]
    recalls = (
        f"{ours['new classes']['recall']:.1f}",
        "{:.1f} ({})".format(*best("new classes", "recall")),
    )
    lines.append(["Banking77, recall of new classes of five", *recalls, "", "", ""])
    header = [
        "",
        "accuracy",
        "best peer",
        "calibration error",
        "balanced, uniform priors",
        "best peer",
    ]
    return markdown_table(header, lines)


def suggestions():
    results, keys = measured("suggestions")["results"], ("suggested", "random", "twice_random")
    lines = [
        [name, str(results[name]["labels"]), *(f"{results[name][key]:.1f}" for key in keys)]
        for name in ("Banking77", "Caltech-101")
    ]
    small, large = results["seconds"].values()
    table = markdown_table(["", "labels", "suggested", "random", "twice as many random"], lines)
    return (
        f"{table}\n\nSuggesting 20 from 1,000 embedded sentences takes {small:.2f} "
        f"s, and from 10,000 {large:.2f} s."
    )


def interfaces():
    def cell(result, key):
        return f"{result[key]:.2f} s ({result[f'{key} peer'] / result[key]:.1f})"

    keys = [f"{verb}, {side}" for side in ("python", "command") for verb in ("learn", "predict")]
    results = sorted(measured("teaching-interfaces")["results"].items())
    lines = [[name, *(cell(result, key) for key in keys)] for name, result in results]
    return markdown_table(["", *keys], lines)


def rounds():
    results = measured("teaching-releases")["results"]
    rows = {
        "rounds_that_compile": "rounds that compile anything",
        "growth_mb": "growth of the process's peak memory, MB",
        "median_ms": "the median round, ms",
        "total_s": "all 200, s",
        "command_s": "one sentence from the command line, s",
    }
    lines = [
        [title, *(f"{results[f'rounds, {side}'][key]:g}" for side in ("now", "0.3.0"))]
        for key, title in rows.items()
    ]
    return markdown_table(["", "now", "0.3.0"], lines)


def lessons():
    now, then = (
        measured("teaching-releases")["results"][f"lessons, {s}"] for s in ("now", "0.3.0")
    )

    def shown(result, key):
        return f"{result[key]:,.{2 if result[key] < 10 else 0}f}" if key in result else ""

    return markdown_table(
        ["ms", "now", "0.3.0"], [[key, shown(now, key), shown(then, key)] for key in now]
    )


def headlines():
    results = measured("teaching")["results"]
    return [
        [
            f"{ROWS[name]}, taught over three days: `ccgjax learn`",
            f"{results[name]['accuracy']:.1f}%",
            f"{results[name]['logistic_regression']:.1f}% for offline logistic regression",
        ]
        for name in ("caltech, 5", "banking, all")
    ]


TABLES = {
    "model_accuracy": accuracy,
    "model_unknown": unknown,
    "model_speed": speed,
    "model_kills": kills,
    "model_records": records,
    "model_suggestions": suggestions,
    "model_interfaces": interfaces,
    "model_rounds": rounds,
    "model_lessons": lessons,
}
