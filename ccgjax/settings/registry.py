"""The methods that a run can name. Adding one is its file, and a row here."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from ccgjax.checks import InputError, require_one_of
from ccgjax.data import multitask
from ccgjax.learners.adaptive_lda import adaptive_lda
from ccgjax.learners.agem import agem
from ccgjax.learners.aligned_adapter import aligned_adapter
from ccgjax.learners.blend import blend
from ccgjax.learners.bof import RECOMMENDED, bof
from ccgjax.learners.class_means import class_means
from ccgjax.learners.cosine_lda import cosine_lda
from ccgjax.learners.deepccg import deepccg
from ccgjax.learners.deepccg_plus import deepccg_plus
from ccgjax.learners.deepccg_standard_head import deepccg_standard_head
from ccgjax.learners.derpp import derpp
from ccgjax.learners.entropy_ss import entropy_ss
from ccgjax.learners.er import er
from ccgjax.learners.er_ace import er_ace
from ccgjax.learners.ewc import ewc
from ccgjax.learners.gdumb import gdumb
from ccgjax.learners.gss import gss
from ccgjax.learners.icarl import icarl
from ccgjax.learners.l2p import l2p
from ccgjax.learners.lda import lda
from ccgjax.learners.lwf import lwf
from ccgjax.learners.mir import mir
from ccgjax.learners.mkd import mkd
from ccgjax.learners.packnet import packnet
from ccgjax.learners.ranpac import ranpac
from ccgjax.learners.ranpac_adapter import ranpac_adapter
from ccgjax.learners.scr import scr
from ccgjax.learners.sgd import sgd
from ccgjax.learners.single_prompt import single_prompt
from ccgjax.learners.table_committee import table_committee
from ccgjax.settings import groups, recipes
from ccgjax.settings.importing import find_function
from ccgjax.settings.method import Method
from ccgjax.settings.options import flag, parameters_of

GRADIENT = (groups.network, groups.training)
LINEAR = (*GRADIENT, groups.output_layers)
REPLAY = (*LINEAR, groups.one_memory)
GAUSSIAN = (
    *GRADIENT,
    groups.one_memory,
    groups.divided_by_class,
    groups.covariance,
    groups.gaussians,
)
PROMPTED = (recipes.prompt_recipe, *GRADIENT)
UNDER_MOMENTS = (*GRADIENT, groups.covariance, groups.stored_moments)
ADAPTING = {"batch_size": 32}
LARGE_BATCHES = {"batch_size": 256}
BLEND = LARGE_BATCHES | {"unit_length": None}  # which depends on the backbone
HEAD = LARGE_BATCHES | {"calibrate": True}
# Eq. 3 is a sum, and the MLP has no normalisation to damp it.
MLP_RATE = {"mlp_sgd_rate": 0.01}
# One mean over twice the rows then takes the same step as replay's two means at 0.1.
DOUBLE_RATE = {"sgd_rate": 0.2}
LARGE_PRESET = {
    "width": 80,
    "mirror": True,
    "learning_rate": 0.015,
    "weight_decay": 0.02,
    "replay": 64,
    "recent": 0.05,
    "loss": "adjusted",
    "prior_weight": 30.0,
    "similarity": "normalised",
}
_head = functools.partial(Method, defaults=HEAD, prequential_batch_size=1)
# Factorising thousands of random features takes too long to do at each row.
_wide_head = functools.partial(_head, groups=(groups.covariance,), prequential_batch_size=10)
FOREST = LARGE_BATCHES | {"setting": "shuffled"}
_with_a_forest = functools.partial(
    Method,
    raw_inputs=True,
    row_by_row=True,
    when_opened={"max_bytes": sys.maxsize},
    first_width="projection",
)


#: For a user's own table, unless another is named.
TABLE_METHOD = "committee"
#: And for their text.
TEXT_METHOD = "blend"
#: This one's state depends on nothing but the set of its examples, and it can leave one out.
EXACT_METHOD = "blend"
METHODS = {
    "deepccg": Method(deepccg, GAUSSIAN, MLP_RATE),
    "deepccg-plus": Method(
        deepccg_plus,
        (recipes.plus_recipe, *GRADIENT, groups.one_memory),
        presets={"large": LARGE_PRESET},
        trains_among_all=True,
    ),
    "deepccg-reservoir": Method(deepccg, GAUSSIAN, MLP_RATE | {"selection": "reservoir"}),
    "deepccg-standard-head": Method(deepccg_standard_head, (*REPLAY, groups.divided_by_class)),
    "er": Method(er, REPLAY),
    "er-ace": Method(er_ace, (*REPLAY, recipes.ace_recipe)),
    "derpp": Method(derpp, REPLAY),
    "mir": Method(mir, REPLAY),
    "gdumb": Method(gdumb, REPLAY),
    "scr": Method(scr, (*GRADIENT, groups.one_memory), trains_among_all=True),
    "icarl": Method(icarl, (*GRADIENT, groups.one_memory), boundaries=True, trains_among_all=True),
    "mkd": Method(mkd, (recipes.mkd_recipe, *GRADIENT, groups.one_memory)),
    "lwf": Method(lwf, GRADIENT, boundaries=True),
    "agem": Method(agem, REPLAY),
    "gss": Method(gss, REPLAY),
    "entropy-ss": Method(entropy_ss, REPLAY),
    "ewc": Method(ewc, LINEAR),
    "packnet": Method(packnet, GRADIENT),
    "sgd": Method(sgd, LINEAR),
    "multitask": Method(sgd, LINEAR, DOUBLE_RATE, arrange=multitask),
    "blend": _wide_head(blend, groups=(groups.blended,), defaults=BLEND),
    "class-means": _head(class_means),
    "lda": _head(lda, (groups.covariance,), {"random_features": None}),
    "random-lda": _wide_head(lda, defaults=HEAD | {"random_features": 4000}),
    "cosine-lda": _wide_head(cosine_lda),
    "ranpac": _wide_head(ranpac),
    "ranpac-adapter": Method(
        ranpac_adapter,
        (recipes.ranpac_recipe, *UNDER_MOMENTS),
        defaults={"adapter": "bottleneck", "batch_size": 64},
        boundaries=True,
        trains_among_all=True,
    ),
    "single-prompt": Method(single_prompt, PROMPTED, defaults=ADAPTING | {"adapter": "prefix"}),
    "l2p": Method(
        l2p,
        (recipes.l2p_recipe, *PROMPTED),
        defaults=ADAPTING | {"adapter": "prompt"},
        boundaries=True,
    ),
    "adaptive-lda": Method(
        adaptive_lda,
        (recipes.adaptive_recipe, *UNDER_MOMENTS, groups.one_memory),
        defaults=ADAPTING | {"adapter": "lora", "memory_size": 2000},
    ),
    "aligned-adapter": Method(
        aligned_adapter,
        (recipes.aligned_recipe, *GRADIENT, groups.stored_moments),
        defaults={"adapter": "lora", "batch_size": 48},
        boundaries=True,
    ),
    "bof": _with_a_forest(bof, defaults=FOREST | RECOMMENDED),
    "committee": _with_a_forest(table_committee, defaults=FOREST),
}


# No command can do without these flags. The run applies the last two around the learner.
_TAKEN = {"data", "method", "setting", "tasks", "seeds", "validation", "continue_from", "trust"}
_TAKEN |= {"command", "help", "json", "out", "average", "steps_per_batch"}


def find_method(name: str) -> Method:
    """A row of the registry, or one made for a user's `module:function`."""
    if ":" in name:
        return _users_method(find_function(name), name)
    if name.endswith(".py"):
        raise InputError(f"name the method's function too, as in {name}:my_method")
    require_one_of("method", name, METHODS)
    return METHODS[name]


@functools.cache
def _users_method(builder: Callable[..., Any], name: str) -> Method:
    parameters = parameters_of(builder)
    shared = GRADIENT if parameters.keys() & {"net", "optimiser"} else ()
    asks = "boundaries" in parameters
    method = Method(builder, shared, {"boundaries": True}, boundaries=asks, users_name=name)
    for key in method.parameters:
        if key in _TAKEN and key in method.options:
            raise InputError(f"{name} has a parameter {key}, but {flag(key)} is taken")
        if key not in method.options and parameters[key].default is parameters[key].empty:
            raise InputError(
                f"{name} needs {key}, but a run supplies only net, optimiser, num_classes, "
                "num_tasks, batch_size and boundaries. To make it an option, give it a default or "
                "a type: int, float, bool or str"
            )
    return method
