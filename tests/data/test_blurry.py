import numpy as np
import pytest
from helpers import blobs

import ccgjax
from ccgjax import InputError, cli, data

# Each task's mean and deviation over 2,000 seeds of the authors' OnlineSampler (KHU-AGI/Si-Blurry;
# n=50, m=10, varing_NM=True), on 100 classes of 20 examples in random order.
AUTHORS = {
    "examples": ([383.1, 404.6, 399.9, 399.7, 412.7], [224.2, 233.4, 227.2, 228.7, 231.1]),
    "classes": ([27.9, 28.8, 28.7, 28.4, 28.0], [11.9, 12.3, 12.1, 12.2, 12.3]),
    "classes so far": ([27.9, 50.7, 69.3, 85.1, 100], [11.9, 13.6, 13.1, 10.4, 0]),
    "strays": ([12.9, 12.7, 12.8, 12.4, 10.7], [8.8, 8.5, 8.2, 8.3, 8.5]),
}


def numbered(classes, each):
    y = np.random.default_rng(0).permutation(np.repeat(np.arange(classes), each))
    return data.from_arrays(np.arange(len(y))[:, None], y, np.zeros((classes, 1)), range(classes))


def counts(stream):
    y, classes = stream.data.train.y, len(stream.data.classes)
    return np.array([np.bincount(y[rows], minlength=classes) for rows in stream._examples])


def test_its_counts_are_those_of_the_authors_sampler():
    source = numbered(100, 20)
    every = (counts(data.si_blurry(source, seed=seed)) for seed in range(1000))
    table = np.array([each for each in every if len(each) == 5])  # seeds, tasks, classes
    assert len(table) > 990 and (table.sum(1) == 20).all()
    assert ((table > 0).sum(1) == 1).sum(1).min() >= 50
    ours = {
        "examples": table,
        "classes": table > 0,
        "classes so far": table.cumsum(1) > 0,
        "strays": table * (table < table.max(1, keepdims=True)),
    }
    for name, (mean, deviation) in AUTHORS.items():
        error = np.array(deviation) * (1 / 1000 + 1 / 2000) ** 0.5
        assert (abs(ours[name].sum(2).mean(0) - mean) <= 3.5 * error).all(), name
        np.testing.assert_allclose(ours[name].sum(2).std(0), deviation, rtol=0.12, err_msg=name)


@pytest.mark.parametrize("classes, each, tasks", [(2, 1, 5), (7, 9, 1), (7, 30, 3), (23, 8, 20)])
@pytest.mark.parametrize("disjoint, blurred", [(0, 1), (0.5, 0.1), (1, 0)])
def test_each_example_comes_once_at_any_size(classes, each, tasks, disjoint, blurred):
    shares = {"disjoint_share": disjoint, "blurred_share": blurred}
    stream = data.si_blurry(numbered(classes, each), tasks=tasks, batch_size=7, **shares)
    assert sorted(x for b in stream for x in b.x[b.mask, 0]) == list(range(classes * each))
    assert sorted(sum(stream.tasks, ())) == list(range(classes))
    assert blurred or ((counts(stream) > 0) == stream.allowed).all()


def test_a_share_above_one_is_refused():
    with pytest.raises(InputError, match="blurred_share must be at least 0 and at most 1, not 10"):
        data.si_blurry(blobs(), blurred_share=10)


@pytest.mark.parametrize("change", [lambda s: s, lambda s: data.with_epochs(s, 2), data.multitask])
def test_it_is_scored_past_each_thousand_on_the_classes_seen(change):
    stream = change(data.si_blurry(numbered(100, 30), batch_size=50, seed=1))
    seen, examples, steps = set(), 0, []
    for step, batch in enumerate(stream, 1):
        seen, examples = seen | set(batch.y[batch.mask]), examples + batch.mask.sum()
        steps += [step] * int(examples > 1000 * (len(steps) + 1))
        assert set(np.flatnonzero(stream.seen_by(step).allowed.any(0))) == seen
    assert stream.test_steps() == steps and len(steps) >= 2


@pytest.mark.usefixtures("workplace")
def test_a_run_reports_a_auc_and_the_last_accuracy(capsys):
    rng = np.random.default_rng(0)
    y, y_test = rng.integers(10, size=3500), rng.choice(10, 400, p=np.arange(1, 11) / 55)
    x, x_test = (np.eye(10)[labels] + rng.normal(size=(len(labels), 10)) for labels in (y, y_test))
    np.savez("d.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    flags = "--data d.npz --setting si-blurry --method class-means --no-standardise --no-calibrate"
    assert cli.main(f"run {flags} --out run".split()) == 0

    def nearest_mean(rows):
        seen = np.unique(y[rows])
        means = np.array([x[rows][y[rows] == c].mean(0) for c in seen])
        said = seen[np.square(x_test[:, None] - means).sum(2).argmin(1)]
        return (said == y_test)[np.isin(y_test, seen)].mean()

    stream = data.si_blurry(data.from_arrays(np.arange(len(y))[:, None], y, x_test[:, :1], y_test))
    batches = [b.x[b.mask, 0].astype(int) for b in stream]
    area = np.mean([nearest_mean(np.concatenate(batches[:step])) for step in stream.test_steps()])
    last, text = nearest_mean(np.arange(len(y))), capsys.readouterr().out
    assert f"Last accuracy on the test set: {last:.2%}\nA_AUC on the test set: {area:.2%}" in text
    assert ccgjax.load_run("run").state.counts.sum() == len(y)
    assert cli.main(["report", "run"]) == 0
    assert f"{100 * area:.2f}" in capsys.readouterr().out.split("AUC")[1]

    assert cli.main(f"run {flags} --eval-every 0 --out quick".split()) == 0
    text = capsys.readouterr().out
    assert f"test set: {last:.2%}" in text and "A_AUC is not measured" in text
