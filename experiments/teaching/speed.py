"""One more photo and a prediction, beside refitting logistic regression. It needs an idle machine.

python -m experiments.teaching.speed
"""

import time
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import ccgjax
from ccgjax.model import fitting
from ccgjax.model.examples import Examples
from ccgjax.model.features import as_features
from experiments.common import save_result
from experiments.teaching.common import features, keep_embeddings, logistic_regression

PHOTOS, TURNS = 10_000, 11


def ten_times_larger(model):
    """With nine noisy copies of each embedding, as only their number matters to the time."""
    learnt, rng = model._learnt, np.random.default_rng(0)
    z, y = (
        np.tile(np.concatenate(learnt.examples.blocks)["embedding"], (9, 1)),
        np.tile(learnt.examples.y, 9),
    )
    z += 0.3 * z.std() * rng.standard_normal(z.shape, np.float32)
    copies = Examples.named(rng.integers(2**64, size=len(y), dtype=np.uint64), y, "copies")
    examples = learnt.examples.plus(
        copies._replace(blocks=(as_features(z),)).following(learnt.examples)
    )
    return model._with(fitting.refit(learnt.recipe, examples, learnt.classes, learnt.form), [])


def main():
    keep_embeddings()
    data = ccgjax.data.load("cifar100").limit(PHOTOS // 100 + 1)
    train, test = data.train, data.test.select(slice(2000))
    spare = np.unique(train.y, return_index=True)[1]
    x, y = (np.delete(a, spare, 0) for a in (train.inputs(), train.y))
    new, labels = train.select(spare).inputs(), train.y[spare]
    model = ccgjax.Model(backbone_size=98).learn(x, y)
    z, new_z, large = features(model, x), features(model, new), ten_times_larger(model)

    def ours(model, turn):
        model = model.learn(new[turn], labels[turn])
        return model.accuracy, model.predict(new[turn + 1])

    def peer(strength, threads, turn):
        every = np.vstack([z, new_z[turn]]), np.append(y, labels[turn])
        with threadpool_limits(threads):
            return logistic_regression(*every, strength).predict(new_z[[turn + 1]])

    sides = {"ours": partial(ours, model), "ten_times": partial(ours, large)}
    sides |= {f"peer_{c}_{n}": partial(peer, c, n) for c in (1, 10) for n in (1, 2)}
    sides["forgetting"] = lambda turn: model.forget(x[turn]).accuracy
    times = {name: [] for name in sides}
    for turn in range(TURNS + 1):
        for name, side in sides.items():
            time.sleep(0.3)  # for the last side's threads to stop spinning
            began = time.perf_counter()
            side(turn)
            times[name].append(time.perf_counter() - began)
    result = {f"{name}_ms": round(1000 * np.median(each[1:]), 1) for name, each in times.items()}
    for c in (1, 10):  # the peer gets whichever number of threads suits it
        result[f"peer_at_{c}_ms"] = min(result.pop(f"peer_{c}_{n}_ms") for n in (1, 2))
        right = logistic_regression(z, y, c).score(features(model, test.inputs()), test.y)
        result[f"peer_at_{c}_accuracy"] = round(100 * right, 2)
    result["ours_accuracy"] = round(100 * (model.predict(test.inputs()) == test.y).mean(), 2)
    print(result)
    save_result("teaching-speed", result)


if __name__ == "__main__":
    main()
