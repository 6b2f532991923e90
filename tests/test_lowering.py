"""Every method's update lowers for CUDA and for TPU, in both precisions."""

import jax
import numpy as np
import pytest
from helpers import FOR_ANY_DATA, KEY, built, save_backbone

import ccgjax
from ccgjax._fast import backend
from ccgjax.settings.registry import METHODS

IMAGES = np.random.default_rng(0).integers(0, 256, (60, 16, 16, 3), np.uint8)
STREAM = ccgjax.data.with_boundaries(
    ccgjax.data.window(ccgjax.data.from_arrays(IMAGES, np.arange(60) % 4))
)


def exported(name, platform, **options):
    with backend.tuned(backend.GPU if platform == "cuda" else backend.TPU):
        learner = built(name, STREAM, **options)
        leaves, tree = jax.tree.flatten((jax.eval_shape(learner.init, KEY, STREAM[0]), STREAM[0]))
        update = jax.jit(lambda *flat: jax.tree.leaves(learner.update(KEY, *tree.unflatten(flat))))
        program = jax.export.export(update, platforms=[platform])(*leaves)
    assert program.platforms == (platform,)
    return program.mlir_module()


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("name", FOR_ANY_DATA)
def test_it_lowers_with_nothing_of_the_cpus(name, platform):
    has_net = "net" in METHODS[name].options
    # The ConvNet has every kind of layer of the ResNet's, and traces sooner.
    options = {"net": "convnet"} if has_net and name not in ("deepccg", "er") else {}
    program = exported(name, platform, **options)
    assert "inlineable" not in program and "lapack" not in program
    # These networks are narrow, so their products are banded. GDumb's update only stores examples.
    assert "stablehlo.convolution" not in program
    assert ("optimization_barrier" in program) == (has_net and name != "gdumb")


def test_in_bfloat16_every_banded_product_is_halved():
    program = exported("deepccg", "cuda", precision="bfloat16")
    factors = [line for line in program.splitlines() if "optimization_barrier" in line]
    assert factors and not any("xf32>" in line for line in factors)


@pytest.mark.parametrize(
    "options", [{"width": 80}, {"net": "convnet", "width": 160}, {"backbone": "weights"}], ids=str
)
def test_in_bfloat16_every_convolution_is_halved(options, workplace):
    save_backbone("weights")
    options |= {"fine_tune": True, "backbone_size": 16} if "backbone" in options else {}
    program = exported("deepccg", "cuda", precision="bfloat16", **options)
    convolutions = [line for line in program.splitlines() if "stablehlo.convolution" in line]
    assert convolutions and not any("xf32>" in line for line in convolutions)
