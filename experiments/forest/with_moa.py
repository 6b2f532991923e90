"""MOA's side, in an environment with capymoa. Arguments: ARF or SRP, and an ARFF file."""

import json
import sys
import time

from capymoa.classifier import AdaptiveRandomForestClassifier, StreamingRandomPatches
from capymoa.evaluation import prequential_evaluation
from capymoa.stream import ARFFStream

LEARNERS = {"ARF": AdaptiveRandomForestClassifier, "SRP": StreamingRandomPatches}


def run(name, path, rows=None):
    """The whole loop runs in Java, on one thread, as ours does."""
    stream = ARFFStream(path)
    learner = LEARNERS[name](stream.get_schema(), ensemble_size=30)
    began = time.perf_counter()
    results = prequential_evaluation(stream, learner, max_instances=rows, optimise=True)
    seconds = time.perf_counter() - began
    return {"accuracy": round(results.cumulative.accuracy(), 2), "seconds": round(seconds, 2)}


if __name__ == "__main__":
    run(*sys.argv[1:], rows=2000)  # so that Java, too, compiles before it is timed
    print(json.dumps(run(*sys.argv[1:])), flush=True)
