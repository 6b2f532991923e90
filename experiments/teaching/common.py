"""What the experiments on `ccgjax.Model` share."""

import atexit
import functools
import hashlib
import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression

from ccgjax.common.files import cache_dir
from ccgjax.model import encoding
from ccgjax.model.progress import features_of

_embedder = encoding.embedder


@functools.cache
def embedding_once(backbone, shape, dtype):
    """A model caches no embedding. These experiments meet each input many times, so they do."""
    path, embed = cache_dir() / f"teaching-{backbone.checksum}-{backbone.size}.npz", None
    kept = dict(zip(*np.load(path).values(), strict=True)) if path.exists() else {}
    count = len(kept)
    atexit.register(lambda: len(kept) > count and np.savez(path, keys=[*kept], z=[*kept.values()]))

    def features(x):
        nonlocal embed
        keys = [
            hashlib.sha256(r.encode() if dtype == "text" else r.tobytes()).hexdigest() for r in x
        ]
        if new := [i for i, key in enumerate(keys) if key not in kept]:
            embed = embed or _embedder(backbone, shape, dtype)
            kept.update(zip([keys[i] for i in new], embed(x[new]), strict=True))
        return np.stack([kept[key] for key in keys])

    return features


def keep_embeddings():
    encoding.embedder = embedding_once


def features(model, inputs):
    """Of unit length, which suits logistic regression best."""
    own = model._learnt.classifier
    z = np.concatenate([*features_of(own.encoding, own.read(inputs, {})[1])])["embedding"]
    return z / np.linalg.norm(z, axis=1, keepdims=True)


def logistic_regression(x, y, strength):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # that one example a class is few
        return LogisticRegression(C=strength, max_iter=1000).fit(x, y)
