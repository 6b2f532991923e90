"""Every fast path, and every branch on the backend.

Each function here has the signature and the results of a plain one elsewhere, and a test compares
the two. Nothing here is needed to understand a method.
"""
