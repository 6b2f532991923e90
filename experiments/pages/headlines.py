"""The README's table and picture, the step times on a CPU, and what eight GPUs exchange."""

from ccgjax.reports.formats import markdown_table
from ccgjax.reports.tables import record
from ccgjax.runs.plot import draw_matrix, new_figure, save_figure
from experiments.common import IMAGES
from experiments.pages import accelerator, forest, model
from experiments.pages.cells import measured, stored
from experiments.pages.paper import PAPER


def accuracy(sweep, method, column):
    layout = stored(sweep)
    (row,) = (r for r, c in layout.cells if c == column and r.partition(" (")[0] == method)
    return f"{record(layout, row, column, row)['accuracy']:.1%}"


def plus(setting, words):
    ours, replay = (accuracy("plus", m, f"cifar100, {setting}") for m in ("deepccg-plus", "er"))
    beside = f"{replay} for replay with the same network and training"
    return [f"{words}: `deepccg-plus --learning-rate 0.02`", ours, beside]


def deepccg(data, words):
    column = f"{data}, disjoint"
    methods = ("deepccg", "er", "er, rate tuned")
    ours, replay, tuned = (accuracy("calibration", method, column) for method in methods)
    paper = PAPER["deepccg", column]
    beside = f"{replay} for replay, or {tuned} with a tuned rate; {paper:.1f}% in the paper"
    return [f"{words}: `deepccg`", ours, beside]


def headlines():
    speed, offline = measured("speed"), measured("offline")["results"]["logistic regression"]
    rows = [
        [
            "Class-incremental CIFAR-100, 10 tasks, 2,000 stored: `deepccg-plus --preset large`",
            accuracy("large", "deepccg-plus --preset large", *stored("large").columns),
            "48.5% for the best published that we know of. Ours uses mirror images",
        ],
        plus("disjoint", "Task-incremental CIFAR-100, 20 tasks, 1,000 stored"),
        [
            "Class-incremental CIFAR-100, 20 tasks, none stored: `ranpac "
            "--backbone dinov2-small --backbone-size 126`",
            accuracy("frozen", "ranpac", "cifar100, class-incremental"),
            f"{offline['accuracy']:.1%} for offline logistic regression",
        ],
        deepccg("cifar100", "Task-incremental CIFAR-100, 20 tasks, 1,000 stored"),
        deepccg("cifar10", "Task-incremental CIFAR-10, 5 tasks, 100 stored, `--per-class 500`"),
        *model.headlines(),
        forest.headline(),
        *accelerator.headlines(),
        *(
            [
                f"A step of `{method}` on task-incremental CIFAR-100, two CPU cores",
                f"{speed[method]['speedup']:.1f} times as fast",
                "as careful eager PyTorch",
            ]
            for method in ("deepccg", "er")
        ),
    ]
    lines = [["Setting", "ccgjax", "Beside"], ["---"] * 3, *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def steps():
    speed = measured("speed")
    pytorch, avalanche = f"eager PyTorch {speed['pytorch'].partition('+')[0]}", speed["avalanche"]
    pairs = [(m, pytorch, speed[m]["pytorch_ms"], speed[m]["speedup"]) for m in ("deepccg", "er")]
    pairs.append(("er", f"Avalanche {avalanche['version']}", avalanche["ms"], avalanche["speedup"]))
    rows = [
        [
            m,
            peer,
            f"{speed[m]['ccgjax_ms']:.1f} ms",
            f"{ms:.1f} ms",
            f"{ratio:.2f}",
            f"{speed[m]['compile_seconds']:.0f} s",
        ]
        for m, peer, ms, ratio in pairs
    ]
    return markdown_table(
        ["method", "peer", "ours", "the peer's", "ratio", "our compilation"], rows
    )


def draw_picture():
    layout, column = stored("table2"), "cifar100, disjoint"
    figure = new_figure(
        "Task-incremental CIFAR-100: each column is a task, tested as more are learnt", (10, 3.6)
    )
    names = {"sgd": "Fine-tuning", "er": "Replay", "deepccg": "DeepCCG"}
    for axes, (method, name) in zip(figure.subplots(1, 3), names.items(), strict=True):
        (row,) = (r for r, c in layout.cells if c == column and r.partition(" (")[0] == method)
        image = draw_matrix(axes, list(layout.runs(row, column).values()))
        image.set_clim(20, 80)  # from chance
        axes.set_title(f"{name}: {accuracy('table2', method, column)} at the end")
    figure.colorbar(image, ax=figure.axes, label="accuracy (%)")
    save_figure(figure, IMAGES / "forgetting.png")


def collectives():
    def cell(found):
        return f"{found['count']}, {found['bytes'] / 1e3:,.0f} kB" if found else "none"

    results = measured("collectives")["results"]
    kinds = ["all-reduce", "all-gather", "all-to-all", "collective-permute", "reduce-scatter"]
    kinds = [kind for kind in kinds if any(kind in r["collectives"] for r in results.values())]
    rows = [[name, *map(cell, map(r["collectives"].get, kinds))] for name, r in results.items()]
    return markdown_table(["", *kinds], rows)


def sweeps():
    digits, fashion = (measured("sweep-speed")[name] for name in ("digits", "fashion"))
    one, sixteen, ours = digits["one"], digits["sixteen"], fashion["ccgjax"]["seconds"]
    rows = [
        ["er on the digits, one rate", "1", f"{one:.1f} s", "1.0", ""],
        ["16 rates", "16", f"{sixteen:.1f} s", f"{sixteen / one:.1f}", ""],
    ]
    names = {"ccgjax": "er on Fashion-MNIST", "online": "Avalanche, online"}
    for key, name in (names | {"by task": "Avalanche, by task"}).items():
        seconds, accuracy = fashion[key]["seconds"], f"{fashion[key]['accuracy']:.1%}"
        accuracy += f", and ours {fashion[key]['ours']:.1%}" * (key != "ccgjax")
        rows += [
            [
                name,
                str(fashion[key]["cells"]),
                f"{seconds:.0f} s",
                f"{seconds / ours:.1f}",
                accuracy,
            ]
        ]
    return markdown_table(["", "cells finished", "time", "ratio", "accuracy"], rows)


TABLES = {"headlines": headlines, "steps": steps}
TABLES |= {"collectives": collectives, "sweeps": sweeps}
