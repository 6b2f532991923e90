import jax
import numpy as np

from ccgjax.parts import race

ROWS = np.arange(1500, dtype=np.int32)


def judged(depths, hits, novel=()):
    patience = tuple(4 * 2**depth for depth in depths)
    judge = jax.jit(race.judge, static_argnums=1)
    flags = np.isin(ROWS, novel), ROWS >= 0
    return judge(race.start(2), patience, np.transpose(hits), ROWS, *flags)


def test_a_clear_loser_stops_after_its_grace_and_a_new_class_brings_it_back():
    hits = [ROWS % 2 == 0, ROWS >= 0]
    after, leaders = judged((3, 8), hits)
    assert (
        after.stops[0] == 2 * race.GRACE_ROWS and after.stops[1] > len(ROWS) and leaders[5:].all()
    )
    training = race.training(after, ROWS[-4:], np.array([False, False, True, False]))
    assert training.tolist() == [[False, False, True, True], [True] * 4]
    assert (judged((3, 8), hits, novel=[1400])[0].stops > len(ROWS)).all()


def test_a_deeper_forest_has_time_to_catch_up():
    after, leaders = judged((3, 8), [ROWS < 500, ROWS > 400])
    assert not leaders[300] and after.leader == 1 and after.stops[1] > len(ROWS)


def test_equals_both_go_on():
    assert (judged((3, 4), [ROWS % 2 == 0, ROWS % 2 == 1])[0].stops > len(ROWS)).all()
