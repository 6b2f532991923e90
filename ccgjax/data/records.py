"""Rows that hold several texts, or text beside numbers, as a structured array.

A row that is one text alone is a plain string in an array of objects. These functions take both.
"""

import numpy as np


def as_records(texts: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Joins strings and float32 numbers, which both have a row for each example."""
    if (texts.shape[1], columns.shape[1]) == (1, 0):
        return texts[:, 0]
    fields = [("texts", object, texts.shape[1:]), ("columns", np.float32, columns.shape[1:])]
    records = np.empty(len(texts), fields)
    records["texts"], records["columns"] = texts, columns
    return records


def texts_of(x: np.ndarray) -> np.ndarray:
    """Returns the strings, with the shape (rows, columns of text)."""
    return x["texts"] if x.dtype.names else x[:, None]


def columns_of(x: np.ndarray) -> np.ndarray:
    return x["columns"] if x.dtype.names else np.zeros((len(x), 0), np.float32)


def whole_texts(x: np.ndarray) -> np.ndarray:
    """Returns one string for each row, in which a control character separates its texts."""
    return np.fromiter(map("\x1f".join, x["texts"]), object) if x.dtype.names else x


def are_blank(x: np.ndarray) -> np.ndarray:
    """Marks the rows that hold nothing to learn from."""
    return (texts_of(x) == "").all(1) & (columns_of(x).shape[1] == 0)
