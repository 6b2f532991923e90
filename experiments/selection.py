"""How near does memory selection come to the best subset?

    python -m experiments.selection          # writes results/selection.json
    python -m experiments.selection --tune   # the search behind the lasso's defaults

Candidates are CIFAR-100 training images of one class, embedded by a ResNet that DeepCCG has
trained on five classes. The best 10 of them are found by trying every subset. Tuning and
reporting use different networks and classes.
"""

import argparse
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax

import ccgjax
from ccgjax.embedding import as_embedding
from ccgjax.memory import Search
from ccgjax.memory.matching import choose
from experiments.common import save_result

PLACES, SIZES, PROBLEMS = 10, (12, 15, 20), 300
SEARCHES = {
    "a random subset": Search(restarts=1, steps=0, swaps=0),
    "the lasso, as printed": Search(restarts=1, swaps=0),
    "the lasso alone, with restarts": Search(swaps=0),
    "swaps alone, from as many random subsets": Search(steps=0),
    "both (the default)": Search(),
}


def embedded_classes(seed):
    data = ccgjax.data.load("cifar100")
    stream, net = ccgjax.data.disjoint(data, seed=seed), as_embedding(ccgjax.nets.ResNet18())
    learner, key = ccgjax.deepccg(net, optax.sgd(0.1), num_classes=100), jax.random.key(seed)
    first_task = stream[: stream.boundaries[0]]
    state = list(ccgjax.train(learner, key, learner.init(key, stream[0]), first_task))[-1].state
    images = (
        data.train.select(data.train.y == c).inputs() for c in np.flatnonzero(stream.allowed[0])
    )
    return [np.asarray(net.infer(state.params, state.stats, x)) for x in images]


def errors(kept, z):
    """Eq. 4, in float64, for each row of `kept`."""
    centred = z.astype(np.float64) - z.mean(0, dtype=np.float64)
    return ((kept @ (centred @ centred.T)) * kept).sum(-1) / PLACES**2


def problems(classes, size):
    rng = np.random.default_rng(size)
    z = np.stack([rng.choice(classes[i % 5], size, replace=False) for i in range(PROBLEMS)])
    subsets = np.eye(size)[np.array(list(itertools.combinations(range(size), PLACES)))].sum(1)
    return z, np.array([errors(subsets, candidates).min() for candidates in z])


def mean_ratio(search, z, best):
    keys = jax.random.split(jax.random.key(0), len(z))
    valid = jnp.ones(z.shape[1], bool)
    kept = np.asarray(jax.jit(jax.vmap(lambda k, z: choose(k, z, valid, PLACES, search)))(keys, z))
    return float(np.mean([errors(*pair) for pair in zip(kept, z, strict=True)] / best))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", action="store_true")
    tune = parser.parse_args().tune
    classes = embedded_classes(seed=100 if tune else 0)
    sets = {size: problems(classes, size) for size in SIZES}
    grid = itertools.product((10, 30, 100), (3.0, 10.0, 30.0), (0.0, 1e-4, 1e-3))
    searches = (
        {str(values): Search(Search().restarts, *values) for values in grid} if tune else SEARCHES
    )
    ratios = {}
    for name, search in searches.items():
        ratios[name] = {size: mean_ratio(search, *sets[size]) for size in SIZES}
        print(f"{name:42}", *(f"{ratio:.3f}" for ratio in ratios[name].values()), flush=True)
    if not tune:
        save_result("selection", {"problems": PROBLEMS, "error_over_optimum": ratios})


if __name__ == "__main__":
    main()
