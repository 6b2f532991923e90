import subprocess
import sys

PROGRAM = """
import jax, numpy as np, ccgjax
rng = np.random.default_rng(0)
model = ccgjax.Model("blend").learn(rng.normal(size=(20, 3)), np.arange(20) % 2)
predictor = model._learnt.classifier.replaced().predictor
assert all(array.is_ready() for array in jax.tree.leaves(predictor))
kept = model._learnt.classifier.replaced()
kept.predictor
"""


def test_no_fit_outlives_its_classifier_and_so_crashes_the_exit():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
