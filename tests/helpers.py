"""Small data and networks that several test files share."""

import io
import json
import os
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from flax import linen as nn
from PIL import Image
from safetensors.numpy import save_file

import ccgjax
from ccgjax.bayes import forest
from ccgjax.bayes.trees import Example
from ccgjax.settings.build import build, builder
from ccgjax.settings.experiment import Experiment
from ccgjax.settings.problem import Problem
from ccgjax.settings.registry import METHODS
from ccgjax.settings.resolve import complete, resolve

KEY = jax.random.key(0)
NET = ccgjax.nets.MLP((16, 8))
IDENTITY = ccgjax.Embedding(lambda key, x: ((), ()), lambda params, stats, x, *_: (x, stats))
WITH_ONE_MEMORY = ("er", "er_ace", "derpp", "deepccg_plus", "agem", "entropy_ss", "gss")
WITH_ONE_MEMORY += ("mir", "gdumb", "scr", "icarl", "mkd")
#: The others need a transformer, so tests/learners/test_adapters.py has their share of each test.
FOR_ANY_DATA = [name for name in METHODS if name not in ("single-prompt", "l2p")]


class NormalisedNet(nn.Module):
    """Has both kinds of state that a plain MLP lacks: batch statistics and randomness."""

    @nn.compact
    def __call__(self, x, mask, train):
        x = nn.Dense(16)(x.reshape(len(x), -1))
        x = nn.BatchNorm(use_running_average=not train, momentum=0.5)(x, mask=mask[:, None])
        return nn.Dense(8)(nn.Dropout(0.2, deterministic=not train)(nn.relu(x)))


def learner(method, net=NET, num_classes=6, optimiser=None, **options):
    sizes = {
        "deepccg": {
            "memory_per_class": 4,
            "embed_size": 8,
            "replay_size": min(10, 2 * num_classes),
        },
        "deepccg_standard_head": {"memory_per_class": 4},
        "packnet": {"num_tasks": 5, "share": 0.5},
        **{name: {"memory_size": 24} for name in WITH_ONE_MEMORY},
    }
    optimiser = optimiser or optax.sgd(0.01 if method == "deepccg" else 0.1)
    options = sizes.get(method, {}) | options
    return getattr(ccgjax, method)(net, optimiser, num_classes=num_classes, **options)


def small(name, **flags):
    """These flags, and those that make a method small, as far as it takes them."""
    flags |= {"memory": 24, "random_features": 12, "first_examples": 30, "first_epochs": 2}
    flags |= {"trees": 2, "depth": [3], "head_steps": 20}
    return {key: value for key, value in flags.items() if key in METHODS[name].options}


def built(name, stream, **flags):
    """A method's learner, as a run with these flags would build it."""
    problem = Problem.of(stream)
    return build(complete(resolve({"method": name, **flags}), problem), problem)


def built_from_options(name, stream, **flags):
    """That learner as a function of its continuous options, and the value of each that is on."""
    problem = Problem.of(stream)
    settings = complete(resolve({"method": name, **flags}), problem)
    static = ("method.cutoff", "method.recent")
    values = {k: v for k, v in settings.values.items() if isinstance(v, float) and k not in static}
    values = {k: v for k, v in values.items() if v and k not in Experiment.options()}
    return builder(settings, problem), values


def blobs(counts=(30,) * 6, seed=0, labels=None):
    """Well-separated classes in 8 dimensions, with 10 test examples of each."""
    rng = np.random.default_rng(seed)
    labels = np.arange(len(counts)) if labels is None else np.array(labels)

    def draw(counts):
        y = np.repeat(np.arange(len(labels)), counts)
        return 3 * np.eye(8)[y] + rng.normal(scale=0.4, size=(len(y), 8)), labels[y]

    return ccgjax.data.from_arrays(*draw(counts), *draw(10))


def fit(learner, batches, state=None, **options):
    state = jax.jit(learner.init)(KEY, batches[0]) if state is None else state
    return list(ccgjax.train(learner, KEY, state, batches, **options))[-1].state


def assert_equal(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


def save_blobs(seed=0, count=40):
    """Writes blobs.npz, which has four classes with names."""
    data = blobs((count,) * 4, seed, labels=["ant", "bee", "cat", "émeu"])
    names = np.array(data.classes)
    train = {"x_train": data.train.inputs(), "y_train": names[data.train.y]}
    np.savez("blobs.npz", **train, x_test=data.test.inputs(), y_test=names[data.test.y])


def save_photos(folder, colours, count=10, size=(16, 16)):
    """A class folder of speckled pictures for each colour."""
    rng = np.random.default_rng(0)
    for colour in colours:
        Path(folder, colour).mkdir(parents=True)
        for number in range(count):
            pixels = np.array(Image.new("RGB", size, colour)) * rng.uniform(0.7, 1, (size[0], 1))
            Image.fromarray(np.uint8(pixels)).save(Path(folder, colour, f"{number}.png"))


def save_backbone(folder, seed=0, width=4):
    """A narrow ResNet-18 with random weights, under timm's names."""
    rng, weights = np.random.default_rng(seed), {}

    def layer(conv, norm, new, old, size):
        weights[f"{conv}.weight"] = rng.normal(0, (2 / old) ** 0.5 / size, (new, old, size, size))
        for name, value in [("weight", 1), ("bias", 0.1), ("running_mean", 0), ("running_var", 1)]:
            weights[f"{norm}.{name}"] = np.full(new, value)

    layer("conv1", "bn1", old := width, 3, 7)
    for stage, block in np.ndindex(4, 2):
        at, new = f"layer{stage + 1}.{block}", width << stage
        layer(f"{at}.conv1", f"{at}.bn1", new, old, 3)
        layer(f"{at}.conv2", f"{at}.bn2", new, new, 3)
        if new != old:
            layer(f"{at}.downsample.0", f"{at}.downsample.1", new, old, 1)
        old = new
    Path(folder).mkdir(exist_ok=True)
    save_file({k: np.float32(v) for k, v in weights.items()}, Path(folder, "model.safetensors"))


def save_transformer(folder, seed=0, **config):
    """A ViT of width 16 with two blocks and patches of 4, under timm's names."""
    layers = {"patch_embed.proj": (16, 3, 4, 4), "norm": (16,)}
    for at in ("blocks.0.", "blocks.1."):
        layers |= {f"{at}norm1": (16,), f"{at}attn.qkv": (48, 16), f"{at}attn.proj": (16, 16)}
        layers |= {f"{at}norm2": (16,), f"{at}mlp.fc1": (24, 16), f"{at}mlp.fc2": (16, 24)}
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    shapes |= {"cls_token": (1, 1, 16), "pos_embed": (1, 5, 16)}
    rng = np.random.default_rng(seed)
    weights = {k: rng.normal(size=s) / np.prod(s[1:]) ** 0.5 for k, s in shapes.items()}
    weights = {k: np.float32(v / (10 if "bias" in k else 1)) for k, v in weights.items()}
    Path(folder).mkdir(exist_ok=True)
    save_file(weights, Path(folder, "model.safetensors"))
    config = {"architecture": "vit_tiny_patch4_8", "model_args": {"num_heads": 2}} | config
    Path(folder, "config.json").write_text(json.dumps(config))
    return weights


def prepare_tfds(name, images, classes, file_format="array_record", png=False):
    """Puts a set in TFDS_DATA_DIR whose example i has the label i modulo `classes`."""
    tfds, (family, _, config) = pytest.importorskip("tensorflow_datasets"), name.partition("/")
    features = {
        "id": tfds.features.Text(),
        "image": tfds.features.Tensor(shape=images.shape[1:], dtype=np.uint8, encoding="bytes"),
        "label": tfds.features.ClassLabel(num_classes=classes),
    }
    if png:  # as the sets that TFDS itself knows are stored
        features |= {"image": tfds.features.Image(shape=images.shape[1:])}
        features |= {"coarse_label": features["label"]}
    rows = [(i, {"id": str(i), "image": x, "label": i % classes}) for i, x in enumerate(images)]
    for _, row in rows if png else ():  # TFDS would need TensorFlow to encode them
        Image.fromarray(row["image"]).save(file := io.BytesIO(), "PNG")
        row |= {"image": file.getvalue(), "coarse_label": 0}

    with tfds.core.registered.skip_registration():  # TFDS has a set of this name

        class Builder(tfds.core.GeneratorBasedBuilder):
            name, VERSION, code_path = family, tfds.core.Version("3.0.2"), None
            BUILDER_CONFIGS = (tfds.core.BuilderConfig(name=config),) if config else ()

            def _info(self):
                return tfds.core.DatasetInfo(
                    builder=self, features=tfds.features.FeaturesDict(features)
                )

            def _split_generators(self, dl_manager):
                return {split: self._generate_examples() for split in ("train", "test")}

            def _generate_examples(self):
                return iter(rows)

    builder = Builder(data_dir=os.environ["TFDS_DATA_DIR"], file_format=file_format)
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    return Path(builder.data_dir)


def examples(data):
    """The inputs and labels of data that came without a test set, in the order of its file."""
    order = np.argsort(np.r_[data.train.rows, data.test.rows])
    x, y = np.r_[data.train.inputs(), data.test.inputs()], np.r_[data.train.y, data.test.y]
    return x[order], [data.classes[c] for c in y[order]]


def outcome(folder, seed=0):
    """A run's final state and its measurements, less those of time and memory."""
    with np.load(folder / f"checkpoint-{seed}.npz") as archive:
        state = {name: archive[name] for name in archive.files if name != "header"}
    runs = json.loads((folder / "results.json").read_text("utf-8"))["runs"]
    (run,) = (run for run in runs if run["seed"] == seed)
    return state, {k: json.dumps(v) for k, v in run.items() if not k.endswith(("seconds", "bytes"))}


def prior_tree(d, depth=3, features=None, diagonal=False):
    shape = forest.ForestShape(1, depth, d, 3, features, None, diagonal)
    return jax.tree.map(lambda a: a[0], forest.prior(jax.random.key(0), shape, 0.01).trees)


def stack_of_examples(count, d):
    x = np.random.default_rng(1).normal(size=(count, d + 1)).astype("f")
    x[10:20] = x[10]  # repeats make the Gram matrix singular
    y = (x[:, 0] > 0) + (x[:, 1] > 0.5) * 1
    return Example(
        *map(jax.numpy.asarray, (x, y, np.ones((count, 3), bool), np.arange(count) % 7 != 3))
    )


def assert_same_steps(fast, plain, stream):
    """Each step from the same state, as rounding can tip a tie in selection and so all after it."""
    state, moved = jax.jit(plain.init)(KEY, stream[0]), 0
    updates, same_memory = [jax.jit(each.update) for each in (fast, plain)], []
    for step, batch in enumerate(stream):
        got, want = (update(jax.random.key(step), state, batch) for update in updates)
        rest = ((s._replace(memory=None), info) for s, info in (got, want))
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5), *rest)
        same_memory.append(np.array_equal(got[0].memory.x, want[0].memory.x))
        state, moved = want[0], max(moved, want[1].loss)
    assert moved > 0.1 and np.mean(same_memory) > 0.8
