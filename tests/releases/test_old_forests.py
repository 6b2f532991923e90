"""A forest of format 1, inside a state of the user's own."""

from pathlib import Path

import jax
import numpy as np
from helpers import KEY

import ccgjax
from ccgjax import checkpoint
from ccgjax.learners.bof import RECOMMENDED

STORED = Path(__file__).parent / "0.2.0/stopped/bof/checkpoint-0.npz"


def test_it_keeps_the_power_that_it_had_chosen_and_leaves_other_arrays_alone():
    with np.load(STORED) as archive:
        old = {k.replace("state/", "state/mine/0/"): archive[k] for k in archive if k != "header"}
    old["state/other/seen"] = np.ones(2)
    old["state/mine/0/power_losses"] = np.float32([abs(np.arange(11) - 6) * 1e-3] * 2)  # 2 is best
    options = RECOMMENDED | {"num_classes": 4, "trees": 2, "depth": (2, 3)}
    plain, calibrated = (ccgjax.bof(**options | {"calibrate": on}) for on in (False, True))
    batch = ccgjax.make_batch(np.random.default_rng(0).normal(size=(5, 6)), [0] * 5)
    like = {"mine": [jax.jit(calibrated.init)(KEY, batch)], "other": {"seen": np.zeros(2)}}

    loaded = checkpoint.restored(old, like, 1, STORED)
    (state,) = loaded["mine"]
    want = jax.nn.softmax(2 * ccgjax.predict_log_proba(plain, state.latest, batch.x))
    got = np.exp(ccgjax.predict_log_proba(calibrated, state, batch.x))
    np.testing.assert_allclose(got, want, atol=1e-5)
    assert loaded["other"]["seen"].all()
