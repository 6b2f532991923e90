import jax
import numpy as np
import pytest

from ccgjax.bayes import scaling

RNG = np.random.default_rng(0)


def test_it_matches_numpy_and_skips_missing_values():
    x = RNG.normal([0, 1e6, 5, 0], [1, 1e3, 0, 1e25], (500, 4)).astype("f")
    x[::3, 0] = np.nan
    scaler, z = scaling.observe(scaling.fresh(4), x, np.ones(500, bool))
    np.testing.assert_allclose(scaler.deviation, np.nanstd(np.float64(x), 0), rtol=1e-3)
    np.testing.assert_allclose(scaler.mean, np.nanmean(np.float64(x), 0), rtol=1e-3)
    assert np.isfinite(z).all() and not z[::3, 0].any() and not z[:, 2].any()


def test_the_host_and_the_device_agree():
    x = np.float32(np.c_[RNG.normal(size=300), RNG.standard_cauchy(300), np.ones(300)])
    scaler, _ = scaling.observe(scaling.fresh(3, "robust"), x, np.ones(300, bool))
    x[:3] = [[np.nan], [np.inf], [-999]]
    on_host = scaling.standardise(scaler, x)
    assert type(on_host) is np.ndarray and not on_host[:2].any()
    assert on_host[2].tolist() == [-5, 0, 0]
    np.testing.assert_allclose(on_host, jax.jit(scaling.standardise)(scaler, x), atol=1e-5)


@pytest.mark.parametrize("clip", [5, 10.0])
def test_given_figures(clip):
    scaler = scaling.given([2e9, 8], [2, 100], [None, list(range(17))], clip)
    x = np.array([[2e9 + 1, 8], [3e9, 12], [np.nan, 1e6]])
    want = [[0.5, 0], [clip, 1.2], [0, 2.4]]
    np.testing.assert_allclose(scaling.standardise(scaler, x), want, atol=1e-6)


def test_one_mean_serves_all_pixels():
    images = RNG.integers(0, 256, (2, 3, 3, 1), np.uint8)
    got = scaling.standardise(scaling.given([100], [50]), images)
    np.testing.assert_allclose(got, (images - 100.0) / 50, rtol=1e-6)
