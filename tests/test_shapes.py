"""The shapes in the types are checked, by the import hook in conftest.py."""

import typing

import jaxtyping
import numpy as np
import pytest
from helpers import KEY, blobs

import ccgjax
from ccgjax import bayes, memory

BATCH = ccgjax.data.disjoint(blobs())[0]


def test_a_wrong_shape_is_caught():
    with pytest.raises(jaxtyping.TypeCheckError, match="'mask'"):  # it would broadcast in silence
        bayes.moments(BATCH.x, BATCH.y, np.ones(1, bool), 6)
    with pytest.raises(jaxtyping.TypeCheckError, match="'mask'"):
        memory.reservoir(KEY, 5, 0, BATCH.mask[:, None])


def test_the_fields_of_named_tuples_have_their_shapes():
    """The hook sees only functions."""
    moments = bayes.moments(BATCH.x, BATCH.y, BATCH.mask, 6)
    posteriors = [head().fit(moments) for head in (bayes.shared_covariance_head, bayes.ridge_head)]
    with jaxtyping.jaxtyped("context"):
        marks = dict.fromkeys(["revisit", "last_pass", "ends_task"], ~BATCH.mask)
        for value in [BATCH._replace(**marks), moments, *posteriors]:
            for name, hint in type(value).__annotations__.items():
                field = getattr(value, name)
                assert field is not None and isinstance(field, typing.get_args(hint)), name
