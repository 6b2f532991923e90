"""Online continual learning as pure JAX functions."""

import importlib
from typing import TYPE_CHECKING, Any

from ccgjax import bayes, checkpoint, checks, memory, metrics, nets, parts
from ccgjax.base import Batch, Info, Learner, Predictor
from ccgjax.batch import as_batch, make_batch
from ccgjax.checks import InputError
from ccgjax.embedding import Embedding, as_embedding
from ccgjax.learners.adaptive_lda import adaptive_lda
from ccgjax.learners.agem import agem
from ccgjax.learners.aligned_adapter import aligned_adapter
from ccgjax.learners.blend import blend
from ccgjax.learners.bof import bof, bof_uncertainty
from ccgjax.learners.class_means import class_means
from ccgjax.learners.cosine_lda import cosine_lda
from ccgjax.learners.deepccg import deepccg, deepccg_loss, deepccg_select
from ccgjax.learners.deepccg_plus import deepccg_plus
from ccgjax.learners.deepccg_standard_head import deepccg_standard_head
from ccgjax.learners.derpp import derpp
from ccgjax.learners.entropy_ss import entropy_ss
from ccgjax.learners.er import er
from ccgjax.learners.er_ace import er_ace
from ccgjax.learners.ewc import ewc
from ccgjax.learners.forest import Uncertainty, forest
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
from ccgjax.parts.calibration import calibrated
from ccgjax.parts.committee import committee
from ccgjax.parts.growing import grow
from ccgjax.parts.optimisers import muon
from ccgjax.parts.quiet_classes import rehearsed
from ccgjax.parts.race import raced
from ccgjax.parts.scaling import scaled
from ccgjax.parts.statistics import streaming
from ccgjax.parts.wrappers import averaged, repeated
from ccgjax.training.evaluation import Scores, evaluate, predict_log_proba
from ccgjax.training.loop import NonFiniteError, Progress, train
from ccgjax.training.parallel import train_together
from ccgjax.training.pure import Measures, measure, scan, stack
from ccgjax.training.readout import predict_features, predict_scores

if TYPE_CHECKING:
    from ccgjax import data
    from ccgjax.api import FinishedRun, load_run, report, run
    from ccgjax.model.model import Model


def __getattr__(name: str) -> Any:
    """The library needs only JAX, Flax, Optax and NumPy. The rest loads on first use."""
    if name == "data":
        return importlib.import_module("ccgjax.data")
    if name == "Model":
        return importlib.import_module("ccgjax.model.model").Model
    if name in ("FinishedRun", "load_run", "report", "run"):
        return getattr(importlib.import_module("ccgjax.api"), name)
    raise AttributeError(f"module 'ccgjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


__all__ = [
    "Batch",
    "Embedding",
    "FinishedRun",
    "Info",
    "InputError",
    "Learner",
    "Measures",
    "Model",
    "NonFiniteError",
    "Predictor",
    "Progress",
    "Scores",
    "Uncertainty",
    "adaptive_lda",
    "agem",
    "aligned_adapter",
    "as_batch",
    "as_embedding",
    "averaged",
    "bayes",
    "blend",
    "bof",
    "bof_uncertainty",
    "calibrated",
    "checkpoint",
    "checks",
    "class_means",
    "committee",
    "cosine_lda",
    "data",
    "deepccg",
    "deepccg_loss",
    "deepccg_plus",
    "deepccg_select",
    "deepccg_standard_head",
    "derpp",
    "entropy_ss",
    "er",
    "er_ace",
    "evaluate",
    "ewc",
    "forest",
    "gdumb",
    "grow",
    "gss",
    "icarl",
    "l2p",
    "lda",
    "load_run",
    "lwf",
    "make_batch",
    "measure",
    "memory",
    "metrics",
    "mir",
    "mkd",
    "muon",
    "nets",
    "packnet",
    "parts",
    "predict_features",
    "predict_log_proba",
    "predict_scores",
    "raced",
    "ranpac",
    "ranpac_adapter",
    "rehearsed",
    "repeated",
    "report",
    "run",
    "scaled",
    "scan",
    "scr",
    "sgd",
    "single_prompt",
    "stack",
    "streaming",
    "table_committee",
    "train",
    "train_together",
]
