"""Whatever is done to a head of statistics, it predicts as a fresh one of what remains."""

import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import save_backbone
from text_helpers import save_encoder, tickets

from ccgjax import InputError, Model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
HEADS = ["blend", "class-means", "lda", "random-lda", "ranpac"]
RNG = np.random.default_rng(0)
KINDS = np.arange(60) % 3
PHOTOS = np.uint8(RNG.integers(0, 150, (60, 16, 16, 3)) + 40 * np.eye(3)[KINDS, None, None])
ROWS = pd.DataFrame(
    {
        "size": (RNG.normal(size=60) + KINDS).round(2),
        "weight": np.where(RNG.random(60) < 0.1, np.nan, RNG.normal(size=60).round(2)),
        "colour": RNG.choice(["red", "green", "blue"], 60),
    }
)


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    save_backbone(folder := tmp_path_factory.mktemp("backbone"))
    return {"backbone": folder, "backbone_size": 16}


def assert_same(model, fresh, inputs):
    assert model.counts == fresh.counts
    np.testing.assert_allclose(model.predict_proba(inputs), fresh.predict_proba(inputs), atol=2e-3)
    # Rounding may move a rank by one.
    step = 1.01 / (1 + min(sum(n for n in model.counts.values() if n > 1), 20))
    np.testing.assert_allclose(model.familiarity(inputs), fresh.familiarity(inputs), atol=step)


def edited(rng, blank, take, is_table, with_ids=False, path=None):
    """Yields a model after each random edit, and a fresh one of what a dictionary says remains."""
    model, truth, names, serial = blank, {}, ["a", "b", "c"], itertools.count()

    def lesson():
        """From each example's id to its input and its label."""
        chosen, right = rng.choice(50, 12, replace=is_table), rng.random(12) < 0.85
        labels = [
            names[KINDS[i] if ok else rng.integers(3)] for i, ok in zip(chosen, right, strict=True)
        ]
        keys = [next(serial) for _ in chosen] if is_table else chosen
        keys = rng.choice(40, 12, replace=False) if with_ids else keys
        return {int(key): pair for key, *pair in zip(keys, chosen, labels, strict=True)}

    def inputs(examples):
        return take([i for i, _ in examples.values()]), [label for _, label in examples.values()]

    def learnt(model, examples):
        return model.learn(*inputs(examples), ids=list(examples) if with_ids else None)

    edits = ["learn", "forget", "rename", "merge", "learn", "join", "forget a class", "merge"]
    for edit in ["learn", "learn", *rng.permutation(edits)]:
        old, other = (str(name) for name in rng.choice(model.classes or ["a"], 2))
        if edit == "learn":
            model, truth = learnt(model, new := lesson()), truth | new
        elif edit == "merge":
            model, truth = model.merge(learnt(blank, new := lesson())), truth | new
        elif edit == "forget":
            gone = {key: truth.pop(key) for key in rng.permutation(list(truth))[::3].tolist()}
            model = model.forget(ids=list(gone)) if with_ids else model.forget(*inputs(gone))
        elif edit == "forget a class" and len(model.classes) > 1:
            model = model.forget(classes=old)
            truth = {key: pair for key, pair in truth.items() if pair[1] != old}
        elif edit in ("rename", "join"):
            new = other if edit == "join" else f"z{old}"
            model, names = model.rename(old, new), [new if n == old else n for n in names]
            truth = {k: [i, new if label == old else label] for k, (i, label) in truth.items()}
        if path and rng.random() < 0.5:
            path.unlink(missing_ok=True)
            model.save(path)
            model = Model.load(path)
        if with_ids:
            found = dict(zip(model.examples.id, model.examples.label, strict=True))
            assert found == {str(key): label for key, (_, label) in truth.items()}
        is_refit = edit in ("forget", "merge") or (edit == "join" and old != other)
        shuffled = {key: truth[key] for key in rng.permutation(list(truth)).tolist()}
        yield model, learnt(blank, shuffled), is_refit


@pytest.mark.parametrize("method", HEADS)
@pytest.mark.parametrize("seed", range(3))
def test_any_edits_of_photos_predict_as_a_fresh_model(method, seed, backbone):
    blank = Model(method, **backbone, random_features=24, sample=20)
    for model, fresh, _ in edited(np.random.default_rng(seed), blank, PHOTOS.__getitem__, False):
        assert_same(model, fresh, PHOTOS[40:])


@pytest.mark.parametrize("method", HEADS)
def test_any_edits_of_a_table_predict_as_a_fresh_model(method):
    blank, rng = (
        Model(method, random_features=24, sample=20),
        np.random.default_rng(HEADS.index(method)),
    )
    for model, fresh, _ in edited(rng, blank, ROWS.iloc.__getitem__, True):
        assert_same(model, fresh, ROWS[40:])


@pytest.mark.parametrize("with_ids", [False, True], ids=["no ids", "ids"])
@pytest.mark.parametrize("kind", ["photos", "text", "records", "table"])
@pytest.mark.parametrize("method", ["blend", "committee"])
def test_edits_saving_and_loading_leave_what_a_dictionary_has(
    method, kind, with_ids, backbone, tmp_path
):
    """A committee learns more by updates, so it equals a fresh one only after it has been refit."""
    options = (
        {"random_features": 24, "sample": 20} if method == "blend" else {"trees": 2, "depth": 2}
    )
    if kind in ("text", "records"):
        save_encoder(tmp_path / "encoder")
        words = tickets()["text"]
        pool = np.array([f"{words[i % 36]} {words[i // 2]}" for i in range(60)], object)
        options, take = options | {"backbone": tmp_path / "encoder"}, lambda at: list(pool[at])
        options |= {"ngrams": 40} if method == "blend" else {}
        take = ROWS.assign(text=pool).iloc.__getitem__ if kind == "records" else take
    else:
        take = (PHOTOS if kind == "photos" else ROWS.iloc).__getitem__
        options |= backbone if kind == "photos" else {}
    how = Model(method, **options), take, kind == "table", with_ids, tmp_path / "model"
    for model, fresh, is_refit in edited(np.random.default_rng(with_ids * 7), *how):
        assert model.counts == fresh.counts
        if is_refit or method == "blend":
            assert_same(model, fresh, take(list(range(40, 60))))


def test_forgetting_leaves_the_very_file_of_never_having_learnt(backbone, tmp_path):
    blank = Model(**backbone, random_features=24, sample=20)
    never = blank.learn(PHOTOS[:30], KINDS[:30])
    never.learn(PHOTOS[30:33], "secret").forget(PHOTOS[30:33]).save(tmp_path / "forgot")
    never.save(tmp_path / "never")
    first, second = (np.load(tmp_path / name) for name in ("forgot", "never"))
    assert first.files == second.files and b"secret" not in (tmp_path / "forgot").read_bytes()
    for name in first.files:
        np.testing.assert_array_equal(first[name], second[name], name)


def test_a_forgotten_row_takes_its_category_and_its_files_name_along(tmp_path):
    ROWS.assign(kind=KINDS).to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "private.csv").write_text("size,weight,colour,kind\n1234.5,1,puce,0\n")
    never = Model("lda").learn(tmp_path / "rows.csv")
    (knows := never.learn(tmp_path / "private.csv")).save(tmp_path / "model")
    traces = [b"puce", b"private.csv", np.float32(1234.5).tobytes()]
    assert all(trace in (tmp_path / "model").read_bytes() for trace in traces)
    knows.forget(tmp_path / "private.csv").save(tmp_path / "model")
    assert not any(trace in (tmp_path / "model").read_bytes() for trace in traces)
    assert_same(Model.load(tmp_path / "model"), never, ROWS)


def test_models_of_one_ancestor_count_its_rows_once():
    parent = Model("lda").learn(ROWS[:30], KINDS[:30])
    north, south = (
        parent.learn(ROWS[part], KINDS[part]) for part in (slice(30, 45), slice(45, 60))
    )
    assert_same(north.merge(south), Model("lda").learn(ROWS, KINDS), ROWS)


def test_edits_that_cannot_be_made_are_refused(backbone, tmp_path):
    options = {"random_features": 24, "sample": 20}
    model = Model(**backbone, **options).learn(PHOTOS[:30], KINDS[:30])
    with pytest.raises(InputError, match=r"has not learnt the inputs:3, nor 1 more"):
        model.forget(PHOTOS[28:32])
    with pytest.raises(InputError, match="unknown class 'wren'"):
        model.forget(classes=["wren"])
    save_backbone(tmp_path / "other", seed=1)
    other = Model(backbone=tmp_path / "other", backbone_size=16, **options)
    with pytest.raises(InputError, match="unlike backbones"):
        model.merge(other.learn(PHOTOS[30:], KINDS[30:]))
    with pytest.raises(InputError, match="unlike options"):
        model.merge(Model("lda", **backbone, **options).learn(PHOTOS[30:], KINDS[30:]))
    with pytest.raises(InputError, match="'colour' differs"):
        Model("lda").learn(ROWS, KINDS).merge(Model("lda").learn(ROWS.iloc[:, :2], KINDS))
    assert model.forget(classes=[0, 1, 2]).counts == {}
