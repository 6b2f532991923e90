"""What learners are made of. Every baseline is written in these names and `ccgjax.memory`'s."""

from ccgjax._fast.memory import embed_memory
from ccgjax.common.arrays import log_softmax_among
from ccgjax.common.rows import task_of
from ccgjax.parts.classifier import Classifier, Gradient, Outputs, Weights, cross_entropy
from ccgjax.parts.optimisers import descend
from ccgjax.parts.rehearsal import ReplayState, replay, reservoir_slots

__all__ = [
    "Classifier",
    "Gradient",
    "Outputs",
    "ReplayState",
    "Weights",
    "cross_entropy",
    "descend",
    "embed_memory",
    "log_softmax_among",
    "replay",
    "reservoir_slots",
    "task_of",
]
