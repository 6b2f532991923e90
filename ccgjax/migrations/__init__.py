"""Opening what earlier releases stored. No other code knows of versions.

Each function converts in memory, as a file is opened, and leaves the file as it is.
"""
