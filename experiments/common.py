"""Where the experiments keep their results."""

import json
from pathlib import Path

import jax

from ccgjax.common.files import write_json
from ccgjax.runs import machine

RESULTS = Path(__file__).parent / "results"
IMAGES = Path(__file__).parents[1] / "docs" / "images"


def result_path(name):
    """Results from an accelerator get a file of their own."""
    backend = jax.default_backend()
    return RESULTS / (f"{name}.json" if backend == "cpu" else f"{name}-{backend}.json")


def save_result(name, result):
    RESULTS.mkdir(exist_ok=True)
    write_json(result_path(name), result | machine.describe())


def resumable(name, jobs):
    """Runs the jobs that the result file lacks, saving after each. Delete it to run them all."""
    path = result_path(name)
    results = json.loads(path.read_text("utf-8"))["results"] if path.exists() else {}
    for label, job in jobs.items():
        if label not in results:
            results[label] = job()
            save_result(name, {"results": results})
        print(f"{label}: {results[label]}", flush=True)
    return results
