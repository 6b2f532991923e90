"""What learners are made of. Every baseline is written in these names and `ccgjax.memory`'s."""

from ccgjax._fast.memory import embed_memory
from ccgjax.common.arrays import log_softmax_among
from ccgjax.common.loops import bounded_loop
from ccgjax.common.rows import task_of
from ccgjax.memory.sampling import reservoir_slots
from ccgjax.parts.augmentation import views
from ccgjax.parts.classifier import (
    Classifier,
    Gradient,
    Outputs,
    Weights,
    among_own_classes,
    cross_entropy,
)
from ccgjax.parts.distillation import Teacher, softened_kl
from ccgjax.parts.memory_means import nearest_mean
from ccgjax.parts.optimisers import descend
from ccgjax.parts.predictors import StagedPredictor, head_predictor, network_features
from ccgjax.parts.rehearsal import ReplayState, replay
from ccgjax.parts.schedules import start_schedules
from ccgjax.parts.statistics import StreamingState
from ccgjax.parts.tasks import at_task_end, restarted, when

__all__ = [
    "Classifier",
    "Gradient",
    "Outputs",
    "ReplayState",
    "StagedPredictor",
    "StreamingState",
    "Teacher",
    "Weights",
    "among_own_classes",
    "at_task_end",
    "bounded_loop",
    "cross_entropy",
    "descend",
    "embed_memory",
    "head_predictor",
    "log_softmax_among",
    "nearest_mean",
    "network_features",
    "replay",
    "reservoir_slots",
    "restarted",
    "softened_kl",
    "start_schedules",
    "task_of",
    "views",
    "when",
]
