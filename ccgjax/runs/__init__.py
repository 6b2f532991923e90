"""Experiments described by settings, and kept in run folders."""
