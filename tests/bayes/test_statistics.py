import functools
import itertools

import jax
import numpy as np
import pytest

import ccgjax
from ccgjax.bayes import merge, moments, subtract
from ccgjax.bayes.statistics import add_rows

RNG, ROWS = np.random.default_rng(0), np.arange(60)
Y = np.r_[RNG.integers(3, size=50), [3] * 10]  # class 3 comes last, and class 4 never
NOISE = RNG.normal(size=(60, 4)) @ RNG.normal(size=(4, 4)) + 2 * np.eye(4)[Y]
SETS = [ROWS < 7, (ROWS >= 7) & (ROWS < 45), ROWS >= 45, ROWS < 0]
FORMS = {"full": np.asarray, "diagonal": np.diagonal, "trace": np.trace, "none": None}


@pytest.fixture(params=[0, 1000], ids="offset {}".format)
def z(request):
    """At the large offset, raw second moments in float32 would be wrong by several units."""
    return np.float32(NOISE + request.param)


@pytest.fixture(params=FORMS)
def form(request):
    return request.param


def of(z, mask, form):
    return moments(np.where(mask[:, None], z, np.nan), Y, mask, 5, form)


def assert_moments_of(got, z, mask, form):
    classes = [np.float64(z[mask & (c == Y)]) for c in range(5)]
    assert got.counts.tolist() == [len(own) for own in classes]
    means = [own.mean(0) if len(own) else np.zeros(4) for own in classes]
    np.testing.assert_allclose(got.means, means, rtol=3e-6, atol=1e-5)
    if form == "none":
        assert got.scatter is None
    else:
        scatter = sum(np.cov(own.T, bias=True) * len(own) for own in classes if len(own))
        np.testing.assert_allclose(got.scatter, FORMS[form](scatter), atol=0.05, strict=False)
        assert got.scatter.shape == np.shape(FORMS[form](scatter))


def test_moments(z, form):
    assert_moments_of(of(z, ROWS < 45, form), z, ROWS < 45, form)


def test_merging_in_any_order_gives_the_moments_of_all(z, form):
    for order in itertools.permutations(of(z, mask, form) for mask in SETS):
        assert_moments_of(functools.reduce(jax.jit(merge), order), z, ROWS >= 0, form)


def test_adding_rows_is_merging_their_moments(z, form):
    total = of(z, SETS[-1], form)
    for mask in SETS:
        total = add_rows(total, np.where(mask[:, None], z, np.nan), Y, mask)
    assert_moments_of(total, z, ROWS >= 0, form)


def test_subtract_undoes_merge(z, form):
    for mask in SETS:
        part = of(z, mask, form)
        assert_moments_of(subtract(merge(of(z, ~mask, form), part), part), z, ~mask, form)


@pytest.mark.parametrize("kept", [[], [0, 59]], ids=["nothing", "one example a class"])
def test_subtracting_leaves_no_rounding_where_nothing_remains(z, kept):
    rest = subtract(of(z, ROWS >= 0, "full"), of(z, ~np.isin(ROWS, kept), "full"))
    assert not rest.scatter.any() and not rest.means[rest.counts == 0].any()
    assert np.isfinite(ccgjax.bayes.ridge_head().fit(rest).weights).all()


@pytest.mark.parametrize("operation", [merge, subtract])
def test_unlike_moments_are_refused(operation):
    z, mask = np.float32(NOISE), ROWS >= 0
    with pytest.raises(ccgjax.InputError, match=r"'full'.*'trace'"):
        operation(of(z, mask, "full"), of(z, mask, "trace"))
    with pytest.raises(ccgjax.InputError, match=r"\(5, 4\).*\(5, 1\)"):
        operation(of(z, mask, "none"), of(z[:, :1], mask, "none"))
    with pytest.raises(ccgjax.InputError, match="did you mean 'diagonal'"):
        of(z, mask, "diagonl")
