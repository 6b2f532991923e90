"""Helpers for arrays, batches and files, which every other folder may use."""
