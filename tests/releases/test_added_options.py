import json
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs

import ccgjax


@pytest.mark.usefixtures("workplace")
def test_an_er_ace_run_from_before_its_new_options_stays_as_it_was():
    data, flags = blobs(), {"method": "er-ace", "optimiser": "adam", "width": 4, "eval_every": 0}
    ccgjax.run(data, "old", **flags, separate_passes=False, output_rate=0)
    want = ccgjax.load_run("old").predict_proba(data.test.inputs())
    for path in Path("old/run.json"), Path("old/results.json"):
        stored, added = json.loads(path.read_text()), ("separate_passes", "output_rate")
        stored["settings"] = {k: v for k, v in stored["settings"].items() if not k.endswith(added)}
        stored["given"] = [key for key in stored.get("given", ()) if not key.endswith(added)]
        path.write_text(json.dumps(stored))
    np.testing.assert_array_equal(ccgjax.load_run("old").predict_proba(data.test.inputs()), want)

    assert ccgjax.run(data, "new", **flags)["settings"]["output_rate"] == 0.1
    assert "er-ace (separate-passes False, output-rate 0" in ccgjax.report("old", "new")
    with pytest.warns(UserWarning, match="older defaults, so it keeps --no-separate-passes"):
        assert ccgjax.run(data, "old", **flags)["settings"]["output_rate"] == 0
