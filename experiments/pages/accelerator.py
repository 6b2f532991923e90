"""The speeds on a GPU, from what `experiments.accelerator` wrote."""

import statistics

from ccgjax.reports.formats import markdown_table
from experiments.pages.cells import measured

METHODS = ("er", "deepccg")
SIDES = {
    "pytorch eager": "eager PyTorch",
    "pytorch graphs": "PyTorch with CUDA graphs",
    "pytorch compiled": "and compiled, in bfloat16",
    "ccgjax float32": "ccgjax",
    "ccgjax bfloat16": "ccgjax in bfloat16",
    "ccgjax float32 together": "each of 16 runs at once",
    "ccgjax bfloat16 together": "each of 16, in bfloat16",
}


def fastest(job):
    """The result of a job, or the best of its forms. None if it was not run."""
    found = [r for name, r in measured("accelerator").items() if name.split("/form")[0] == job]
    return min(found, key=lambda result: result["ms"], default=None)


def ratio(method, peer, ours):
    return fastest(f"step/{method}/{peer}")["ms"] / fastest(f"step/{method}/{ours}")["ms"]


def steps():
    rows = []
    for side, name in SIDES.items():
        results = [fastest(f"step/{method}/{side}") for method in METHODS]
        commits = dict.fromkeys(result["commit"] for result in results if result)
        rows.append([name, *(f"{r['ms']:.3g} ms" if r else "" for r in results), " ".join(commits)])
    return markdown_table(["", *METHODS, "commit"], rows)


def accuracy(runs):
    if runs[0]["accuracy"] is None:
        return "random pixels"
    each = [100 * run["accuracy"] for run in runs]
    spread = f" ± {statistics.stdev(each) / len(each) ** 0.5:.1f}" if len(each) > 1 else ""
    return f"{statistics.fmean(each):.1f}{spread}"


def commands():
    rows = []
    for job, result in measured("accelerator").items():
        if job.startswith("command/"):
            runs = result["runs"]
            parts = (sum(run[part] for run in runs) for part in ("seconds", "evaluation_seconds"))
            times = [f"{seconds:.0f} s" for seconds in (result["seconds"], *parts)]
            rows.append([*job.split("/")[1:], *times, accuracy(runs), result["commit"]])
    head = ["method", "precision", "seeds", "in all", "training", "evaluating", "accuracy"]
    return markdown_table([*head, "commit"], rows)


def others():
    results = measured("accelerator")
    ours, timm = (results[f"step/transformer/{side}"] for side in ("ccgjax", "timm"))
    gpu, cpu = (results[f"step/exact forest/{device}"] for device in ("accelerator", "cpu"))
    rows = [
        [
            "a frozen ViT-B/16 in bfloat16, 256 images at a time",
            f"{ours['images_a_second']:,.0f} images a second",
            f"{timm['images_a_second']:,.0f} for timm",
            ours["commit"],
        ],
        [
            "the exact forest: 8 trees of depth 8, 16 columns, 26 classes",
            f"{gpu['ms']:.2f} ms a row",
            f"{cpu['ms']:.2f} ms on that machine's CPU",
            gpu["commit"],
        ],
    ]
    return markdown_table(["", "on the GPU", "beside", "commit"], rows)


def headlines():
    rows = [
        [
            f"A step of `{method}` on task-incremental CIFAR-100, an H200, bfloat16",
            f"{ratio(method, 'pytorch compiled', 'ccgjax bfloat16'):.2f} times as fast",
            "as PyTorch with `torch.compile`, CUDA graphs and bfloat16",
        ]
        for method in reversed(METHODS)
    ]
    together = ratio("er", "pytorch eager", "ccgjax bfloat16 together")
    setting = "A step of each of 16 seeds of `er` at once, likewise"
    return [*rows, [setting, f"{together:.0f} times as fast", "as eager PyTorch"]]


TABLES = {"gpu_steps": steps, "gpu_commands": commands, "gpu_others": others}
