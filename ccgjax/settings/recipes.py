"""The groups that give single methods their usual optimiser, rate and augmentation."""

from typing import Literal

from ccgjax.checks import InputError
from ccgjax.learners.l2p import Form
from ccgjax.nets.layers import are_images
from ccgjax.settings.options import Values
from ccgjax.settings.problem import Problem


def plus_recipe(
    problem: Problem,
    fine_tune: bool,
    adapter: str | None,
    *,
    preset: Literal["small", "large"] = "small",
) -> Values:
    """What deepccg-plus trains with, unless it is told otherwise.

    Args:
        preset: large sets other defaults, for the best class-incremental accuracy on images.
    """
    pretrained = fine_tune or adapter
    if preset == "large" and (pretrained or not are_images(problem.form.shape)):
        raise InputError("--preset large is for learning from images, with no --backbone")
    usual = {"optimiser": "adam" if pretrained else "muon"}
    images = {"augment": "crop-flip", "net": None if pretrained else "convnet"}
    return usual | images if are_images(problem.form.shape) else usual


def mkd_recipe(optimiser: str | None, fine_tune: bool) -> Values:
    """The authors' optimiser and rate."""
    rate = 0.0005 if optimiser in (None, "adam") and not fine_tune else None
    return {"optimiser": "adam", "learning_rate": rate}


def ace_recipe(optimiser: str | None) -> Values:
    """The authors' steps for the output layer, where it would otherwise take Adam's."""
    return {"method.output_rate": 0.1 if optimiser in ("adam", "muon") else None}


def prompt_recipe(
    method: str, backbone: str | None, optimiser: str | None, fine_tune: bool
) -> Values:
    """The optimiser, rate and augmentation of the Si-Blurry protocol."""
    if not backbone:
        raise InputError(f"{method} needs a transformer as its --backbone, such as vit-base-21k")
    rate = 0.005 if optimiser in (None, "adam") and not fine_tune else None
    beta2 = 0.999 if optimiser in (None, "adam") else None
    return {"optimiser": "adam", "learning_rate": rate, "beta2": beta2, "augment": "autoaugment"}


def l2p_recipe(
    problem: Problem,
    setting: str,
    blur: float | None,
    backbone: str | None,
    adapter: str | None,
    optimiser: str | None,
    *,
    form: Form | None = None,
) -> Values:
    """The settings of the code that `l2p` follows.

    Args:
        form: whose L2P it is (default: original if the stream has distinct tasks, else si-blurry).
    """
    if backbone and adapter != "prompt":
        raise InputError(
            "l2p trains a pool of prompts, so it takes no other --adapter or --fine-tune"
        )
    has_tasks = len(problem.tasks) > 1 and setting != "si-blurry" and not blur
    form = form or ("original" if has_tasks else "si-blurry")
    if form != "original":
        return {"form": form, "method.top_k": 5, "adapter_size": 5}
    rate = 0.03 * problem.batch_size / 256 if optimiser in (None, "adam") else None
    steps = {"learning_rate": rate, "max_gradient_norm": 1.0, "schedule_by": "task"}
    return {"form": form, "method.top_k": 4, "augment": "resized-crop-flip"} | steps


def ranpac_recipe(
    adapter: str | None, optimiser: str | None, fine_tune: bool, steps_per_batch: int
) -> Values:
    """The authors' optimiser, and the nearest of our augmentations to theirs."""
    if steps_per_batch != 1:
        raise InputError("--steps-per-batch does not apply to ranpac-adapter; see --first-epochs")
    sgd = {"optimiser": "sgd", "learning_rate": 0.01, "momentum": 0.9, "weight_decay": 0.0005}
    usual = sgd if optimiser in (None, "sgd") and not fine_tune else {}
    return usual | {"augment": adapter and "zoom-flip"}


def adaptive_recipe(adapter: str | None, optimiser: str | None) -> Values:
    """What adaptive-lda trains with, unless it is told otherwise."""
    rate = 0.001 if adapter and optimiser in (None, "adam") else None
    return {"optimiser": "adam", "learning_rate": rate, "augment": adapter and "crop-flip"}


def aligned_recipe(adapter: str | None, optimiser: str | None) -> Values:
    """What aligned-adapter trains with, unless it is told otherwise."""
    rate = 0.001 if adapter and optimiser in (None, "adam") else None
    usual = {"optimiser": "adam", "learning_rate": rate, "augment": adapter and "shift-flip"}
    return usual | {"schedule": "cosine", "schedule_by": "task"}
