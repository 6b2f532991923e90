"""A model as one value: how its inputs are encoded, its classes, a learner and its state."""
