"""From flags to complete settings, and from those to a learner."""
