"""`ccgjax sweep`: a grid of runs from one file, on one machine or a cluster."""
