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
}
