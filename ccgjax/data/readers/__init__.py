"""One file a format. `data.sources` chooses among them."""
