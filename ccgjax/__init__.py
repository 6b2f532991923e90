"""Online continual learning as pure JAX functions."""

from ccgjax import bayes, checkpoint, data, memory, metrics, nets
from ccgjax.api import load_run, report, run
from ccgjax.base import Batch, Info, InputError, Learner, Predictor, make_batch
from ccgjax.embedding import Embedding
from ccgjax.evaluation import Scores, evaluate, predict_log_proba
from ccgjax.learners.agem import agem
from ccgjax.learners.bof import Uncertainty, bof, bof_uncertainty
from ccgjax.learners.deepccg import deepccg
from ccgjax.learners.derpp import derpp
from ccgjax.learners.entropy_ss import entropy_ss
from ccgjax.learners.er import er
from ccgjax.learners.er_ace import er_ace
from ccgjax.learners.ewc import ewc
from ccgjax.learners.grow import grow
from ccgjax.learners.gss import gss
from ccgjax.learners.muon import muon
from ccgjax.learners.packnet import packnet
from ccgjax.learners.parts import averaged, repeated
from ccgjax.learners.plus import deepccg_plus
from ccgjax.learners.sgd import sgd
from ccgjax.learners.standard_head import deepccg_standard_head
from ccgjax.learners.streaming import class_means, lda
from ccgjax.loop import NonFiniteError, Progress, train
from ccgjax.runs.finished import FinishedRun
from ccgjax.together import train_together

__all__ = [
    "Batch",
    "Embedding",
    "FinishedRun",
    "Info",
    "InputError",
    "Learner",
    "NonFiniteError",
    "Predictor",
    "Progress",
    "Scores",
    "Uncertainty",
    "agem",
    "averaged",
    "bayes",
    "bof",
    "bof_uncertainty",
    "checkpoint",
    "class_means",
    "data",
    "deepccg",
    "deepccg_plus",
    "deepccg_standard_head",
    "derpp",
    "entropy_ss",
    "er",
    "er_ace",
    "evaluate",
    "ewc",
    "grow",
    "gss",
    "lda",
    "load_run",
    "make_batch",
    "memory",
    "metrics",
    "muon",
    "nets",
    "packnet",
    "predict_log_proba",
    "repeated",
    "report",
    "run",
    "sgd",
    "train",
    "train_together",
]
