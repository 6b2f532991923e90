"""The DeepCCG paper's tables: its figures beside ours."""

from functools import partial

from ccgjax.reports.formats import markdown_table
from ccgjax.reports.tables import accuracy_text
from experiments.pages.cells import cell, difference, stored

# Lee and Storkey's means of three runs: the window and then disjoint tasks, for each data set.
PROBLEMS = [
    f"{data}, {setting}"
    for data in ("cifar10", "cifar100", "miniimagenet")
    for setting in ("window", "disjoint")
]
ACCURACY = {
    "deepccg": (74.65, 69.29, 56.62, 60.46, 42.18, 43.04),
    "er": (70.44, 66.71, 54.05, 58.31, 41.04, 40.29),
    "agem": (57.63, 57.28, 29.01, 39.00, 26.97, 30.08),
    "entropy-ss": (67.93, 64.96, 51.80, 56.75, 40.03, 41.12),
    "gss": (71.55, 67.30, 48.20, 49.92, 37.91, 38.77),
    "ewc": (58.68, 63.33, 36.65, 42.39, 32.42, 29.57),
    "packnet": (69.29, 66.97, 40.21, 50.28, 34.15, 37.86),
    "sgd": (63.21, 63.58, 35.63, 42.50, 33.23, 31.61),
    "multitask": (96.20, 73.37, 90.42, 59.76, 89.81, 48.46),
}
ABLATION = {"deepccg-reservoir": 49.95, "deepccg-standard-head": 44.05}
WITH_750_AND_1250 = {
    "deepccg": (53.42, 57.98),
    "er": (53.17, 55.22),
    "agem": (27.18, 27.87),
    "entropy-ss": (50.52, 53.34),
    "gss": (47.15, 46.18),
}
PAPER = (
    {(m, p): a for m, row in ACCURACY.items() for p, a in zip(PROBLEMS, row, strict=True)}
    | {(method, "cifar100, window"): a for method, a in ABLATION.items()}
    | {
        (f"{method} (memory {size})", "cifar100, window"): a
        for method, row in WITH_750_AND_1250.items()
        for size, a in zip((750, 1250), row, strict=True)
    }
)


def ours_and_paper(layout, row, column):
    """Tuned options differ between columns, so a method may be in several of the layout's rows."""
    method, memory = row[0], f" (memory {row[1]})" * bool(row[1])
    ours = "".join(cell(layout, name, column) for name in names_of(layout, *row))
    return [ours, f"{PAPER[method + memory, column]:.2f}"]


def names_of(layout, method, memory):
    return {
        name
        for (name, _), seeds in layout.cells.items()
        for entry in seeds.values()
        if (entry.settings["method"], entry.settings.get("memory")) == (method, memory)
    }


def beside_paper(name):
    return markdown_table(*columns_beside_paper(name))


def table1():
    """With both readings of the window's 500 images a class."""
    (header, rows), layout = columns_beside_paper("table1"), stored("table1-per-task")
    (column,) = layout.columns
    for entries in layout.cells.values():
        if any(e.run and e.run["examples"] != 9 * 2 * 500 for e in entries.values()):
            raise ValueError("table1-per-task ran on a copy of CIFAR-10 with too few images")
    header[1:2] = "window, 500 a class in all", "window, 500 a class in each task"
    header[4] = "disjoint"
    for row in rows:
        row.insert(2, ours_and_paper(layout, (row[0], None), column)[0])
    return markdown_table(header, rows)


def columns_beside_paper(name):
    layout = stored(name)
    columns = sorted(layout.columns, key=PROBLEMS.index)
    header = ["method", *(title for column in columns for title in (column, "paper"))]
    rows = [
        [m, *(text for column in columns for text in ours_and_paper(layout, (m, None), column))]
        for m in dict.fromkeys(row.split()[0] for row in layout.rows)
    ]
    return header, rows


def output_layers():
    layout, kinds = stored("output-layers"), ("per-task", "shared")
    methods = dict.fromkeys(row.split()[0] for row in layout.rows)
    rows = [
        [m, *(cell(layout, f"{m} (output-layer {kind})", *layout.columns) for kind in kinds)]
        for m in methods
    ]
    return markdown_table(["method", "a layer for each task", "one shared layer"], rows)


def table3():
    layout = stored("table3")
    columns = [f"{problem} (validation)" for problem in PROBLEMS]

    def text(record):
        return "diverged" if record["seeds_failed"] else accuracy_text(record).removesuffix(" (1)")

    rows = sorted(layout.rows, key=lambda row: (row.split()[0], float(row.split()[-1][:-1])))
    rows = [[row, *(cell(layout, row, column, text) for column in columns)] for row in rows]
    return markdown_table(["candidate", *PROBLEMS], rows)


def table5():
    layout, sizes = stored("table5"), {750: 750, 1000: None, 1250: 1250}
    header = ["method", *(title for size in sizes for title in (f"m = {size}", "paper"))]
    rows = [
        [m, *(t for s in sizes.values() for t in ours_and_paper(layout, (m, s), *layout.columns))]
        for m in WITH_750_AND_1250
    ]
    return markdown_table(header, rows)


def calibration():
    layout = stored("calibration")

    def accuracy(record):
        return accuracy_text(record) + f", at {record['tuned']}" * bool(record["tuned"])

    header = [
        "method",
        *(title for column in layout.columns for title in (column, "difference from ER")),
    ]
    rows = [
        [row, *(cell(layout, row, c, f) for c in layout.columns for f in (accuracy, difference))]
        for row in layout.rows
    ]
    return markdown_table(header, rows)


TABLES = {name: partial(beside_paper, name) for name in ("table2", "table4")}
TABLES |= {"table1": table1, "table3": table3, "table5": table5, "calibration": calibration}
TABLES |= {"output_layers": output_layers}
