"""Plain fine-tuning: the baseline that does nothing against forgetting."""

from typing import Any

import optax

from ccgjax.base import Batch, Info, Key, Learner
from ccgjax.learners.classifier import Classifier, Model, mean_weights


def sgd(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    num_tasks: int | None = None,
) -> Learner[Model]:
    """One optimiser step on each batch's mean cross-entropy.

    Args:
        net: the embedding, a Linen module or an Embedding.
        optimiser: any Optax transformation.
        num_classes: how many classes there is room for.
        num_tasks: gives each of this many tasks its own output layer. By default they share one,
            masked to the allowed classes, which is the same unless tasks share classes.
    """
    classifier = Classifier(net, optimiser, num_classes, num_tasks)

    def update(key: Key, model: Model, batch: Batch) -> tuple[Model, Info]:
        model, loss = classifier.step(key, model, batch, mean_weights(batch))
        return model, Info(loss)

    return Learner(classifier.init, update, classifier.predictor)
