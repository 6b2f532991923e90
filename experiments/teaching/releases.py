"""Runs `rounds` and `lessons` on an earlier release and on this one, in turn.

python -m experiments.teaching.releases BANKING/banking_data path/to/a/checkout/of/0.3.0
"""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from experiments.common import resumable


def measured(script, code, *arguments):
    command = [sys.executable, Path(__file__).with_name(f"{script}.py"), *arguments]
    environment = os.environ | {"PYTHONPATH": str(Path(code).resolve())}
    return json.loads(subprocess.check_output(command, env=environment))


def main(banking, release):
    sides, jobs = {"0.3.0": release, "now": Path(__file__).parents[2]}, {}
    for script, arguments in {"rounds": [banking], "lessons": []}.items():
        for name, code in sides.items():
            jobs[f"{script}, {name}"] = partial(measured, script, code, *arguments)
    resumable("teaching-releases", jobs)


if __name__ == "__main__":
    main(*sys.argv[1:])
