import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest

import ccgjax
from ccgjax.bayes import gaussian_head
from ccgjax.memory import empty
from ccgjax.memory.matching import match_means

RNG = np.random.default_rng(0)
Z = RNG.normal(size=(12, 5)).astype(np.float32)
Y = np.array([0, 0, 0, 0, 0, 1, 1, 1, 2, 2, 3, 3])
MASK = np.arange(12) < 10  # leaves class 3 with no example


def test_posterior():
    p = gaussian_head().posterior(np.where(MASK[:, None], Z, np.nan), Y, MASK, 5)
    assert p.counts.tolist() == [5, 3, 2, 0, 0]
    np.testing.assert_allclose(p.means[:3], [Z[c == Y].mean(0) for c in range(3)], atol=1e-6)


@pytest.mark.parametrize("variance", [1.1, None])
@pytest.mark.parametrize("classes", [[0, 1, 2, 3, 4], [1, 2, 3]])
def test_log_predictive(variance, classes):
    head, z = gaussian_head(variance), RNG.normal(size=(4, 5)).astype(np.float32)
    allowed = np.tile(np.isin(range(5), classes), (4, 1))
    got = head.log_predictive(head.posterior(Z, Y, MASK, 5), z, allowed)
    for point, row in zip(z, got, strict=True):
        want = oracle.log_predictive(point, Z[MASK], Y[MASK], classes, variance)
        np.testing.assert_allclose(row, [want.get(c, -np.inf) for c in range(5)], atol=1e-5)


def test_a_task_with_no_example_is_uniform():
    head = gaussian_head()
    got = head.log_predictive(head.posterior(Z, Y, MASK, 5), Z[:1], np.arange(5)[None] > 2)
    np.testing.assert_allclose(np.exp(got), [[0, 0, 0, 0.5, 0.5]])


def test_kl():
    head, subset = gaussian_head(), np.isin(range(12), [0, 2, 3, 5])
    got = head.kl(head.posterior(Z, Y, MASK, 4), head.posterior(Z, Y, subset, 4))
    want = [oracle.kl(Z[c == Y], Z[(c == Y) & subset]) for c in range(2)]
    np.testing.assert_allclose(got, [*want, np.inf, 0], rtol=1e-5)


@pytest.mark.parametrize("variance", [0, -1.0, float("nan"), "big"])
def test_bad_variance(variance):
    with pytest.raises(ccgjax.InputError, match="positive number"):
        gaussian_head(variance)


def test_every_product_asks_for_full_precision():
    head, batch = gaussian_head(), ccgjax.make_batch(Z, Y)

    def everything(z):
        p = head.posterior(z, Y, MASK, 4)
        slots = match_means(jax.random.key(0), empty(batch, 8), jnp.zeros((8, 5)), batch, z, 2)
        return head.log_predictive(p, z, None)[:, 0].sum(), (head.kl(p, p), slots)

    program = str(jax.make_jaxpr(jax.grad(everything, has_aux=True))(Z))
    assert (
        program.count("dot_general[") == program.count("Precision.HIGHEST, Precision.HIGHEST") > 3
    )
    assert "f64" not in program
