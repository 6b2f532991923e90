import jax
import numpy as np
import pytest

import ccgjax
from ccgjax.model.predicting import answers


def test_an_unreadable_input_leaves_no_fit_running_to_crash_the_exit():
    def unreadable():
        raise ccgjax.InputError("it is no photo")
        yield

    x = np.random.default_rng(0).normal(size=(20, 3))
    learnt = ccgjax.Model("blend").learn(x, np.arange(20) % 2)._learnt
    learnt = learnt.replaced(classifier=learnt.classifier.replaced())  # with no predictor yet
    with pytest.raises(ccgjax.InputError, match="no photo"):
        list(answers(learnt, unreadable()))
    assert all(array.is_ready() for array in jax.tree.leaves(learnt.classifier.predictor))
