"""The training loop, several seeds at once, and evaluation."""
