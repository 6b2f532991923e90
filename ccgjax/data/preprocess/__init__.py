"""From a table's cells to a learner's inputs and labels."""
