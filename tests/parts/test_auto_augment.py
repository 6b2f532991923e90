"""AutoAugment's operations against Pillow's, which its authors used."""

import jax
import numpy as np
import pytest
from helpers import KEY
from PIL import Image, ImageEnhance, ImageOps
from sklearn.datasets import load_sample_image

from ccgjax.parts.augmentation import changing, shift
from ccgjax.parts.auto_augment import OPERATIONS, operate

PHOTO = Image.fromarray(load_sample_image("china.jpg")).resize((48, 32))


def affine(*matrix):
    return PHOTO.transform(PHOTO.size, Image.Transform.AFFINE, matrix)


AT_LEVEL_6 = {
    "rotate": PHOTO.rotate(20),
    "shear_y": affine(1, 0, 0, 0.2, 1, 0),
    "translate_x": affine(1, 0, -14, 0, 1, 0),
    "translate_y": affine(1, 0, 0, 0, 1, -9),
    "brightness": ImageEnhance.Brightness(PHOTO).enhance(1.6),
    "colour": ImageEnhance.Color(PHOTO).enhance(1.6),
    "contrast": ImageEnhance.Contrast(PHOTO).enhance(1.6),
    "sharpness": ImageEnhance.Sharpness(PHOTO).enhance(1.6),
    "posterise": ImageOps.posterize(PHOTO, 5),
    "solarise": ImageOps.solarize(PHOTO, 85),
    "autocontrast": ImageOps.autocontrast(PHOTO),
    "equalise": ImageOps.equalize(PHOTO),
    "invert": ImageOps.invert(PHOTO),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_is_pillows(name):
    got = jax.jit(operate)(OPERATIONS.index(name), np.float32(PHOTO), 6.0, 1)
    # A source that lies just between two pixels may be rounded to either.
    assert np.mean(abs(got - np.float32(AT_LEVEL_6[name])) <= 1) > (
        0.8 if name == "shear_y" else 0.99
    )


def test_the_shift_is_by_whole_pixels_at_224_and_black_at_the_edge():
    image = np.zeros((224, 224, 1), "f")
    found = np.array(jax.vmap(shift, (0, None))(jax.random.split(KEY, 60), image))
    np.testing.assert_allclose(found, found.round(), atol=1e-4)
    assert set((found.round() < 0).all(2).sum((1, 2)).tolist()) == {0, 1, 2, 3, 4}


@pytest.mark.parametrize("shape", [(32, 32, 3), (9, 7), (1, 1, 1)])
def test_the_recipe_changes_each_image_in_its_own_way(shape):
    x = np.tile(np.random.default_rng(0).uniform(-1, 1, shape).astype("f"), (40, *[1] * len(shape)))
    found = np.array(jax.jit(changing("autoaugment"))(KEY, x))
    assert found.shape == x.shape and abs(found).max() <= 1 and len(np.unique(found, axis=0)) > 3
