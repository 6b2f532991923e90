import errno

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ccgjax import InputError, checkpoint

STATE = {
    "key": jax.random.key(7),
    "transposed": np.arange(6.0).reshape(2, 3).T,
    "half": jnp.arange(3, dtype=jnp.bfloat16),
    "nested": (jnp.zeros((0, 2)), None, jnp.int32(4), 5),
}


@pytest.fixture
def path(tmp_path):
    checkpoint.save(tmp_path / "state.npz", STATE, {"classes": ["é", 2]})
    return tmp_path / "state.npz"


def assert_whole(path):
    like = STATE | {"key": jax.random.key(0), "half": jnp.zeros(3, jnp.bfloat16)}
    state, notes = checkpoint.load(path, like)
    assert notes == {"classes": ["é", 2]}
    for got, want in zip(jax.tree.leaves(state), jax.tree.leaves(STATE), strict=True):
        assert type(got) is type(want) and np.all(np.asarray(got == want))
        assert getattr(got, "dtype", None) == getattr(want, "dtype", None)


def test_round_trip_to_a_relative_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    checkpoint.save("state", STATE, {"classes": ["é", 2]})
    assert_whole("state")
    assert [p.name for p in tmp_path.iterdir()] == ["state"]


def test_a_full_disk_leaves_the_old_checkpoint(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        checkpoint.save(path, {"other": 1})
    assert_whole(path)
    assert list(path.parent.iterdir()) == [path]


def test_damage_anywhere_is_reported_or_harmless(path):
    whole, refused = path.read_bytes(), 0
    for at in range(0, len(whole), 7):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            try:
                assert_whole(path)
            except InputError as error:
                refused += str(path) in str(error)
    assert refused > 1.5 * len(whole) / 7


def test_a_newer_format(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT", 3)
        checkpoint.save(path, STATE)
    with pytest.raises(InputError, match=r"has format 3.*upgrade"):
        checkpoint.load(path, STATE)


def test_a_pickle_is_never_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", header=np.array({"format": 1}, object))
    with pytest.raises(InputError, match="not a checkpoint"):
        checkpoint.load(tmp_path / "a.npz", STATE)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"more": 1}, "lacks state/more"), ({"half": jnp.zeros(4)}, r"state/half as bfloat16\[3\]")],
)
def test_another_learner(path, change, message):
    with pytest.raises(InputError, match=message):
        checkpoint.load(path, STATE | change)


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match="no checkpoint at"):
        checkpoint.load(tmp_path / "a.npz", STATE)
