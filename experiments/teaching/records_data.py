"""Five public sets of text, each with rows to choose defaults on and three test sets."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ccgjax.data.sentences import as_rows, copies_among

MOST_LEARNT = 3000
TASKS = ("tickets' queue", "tickets' type", "BBC", "SMS spam", "Banking77", "Hindi questions")


class Task(NamedTuple):
    """The rows have the columns of `texts` and of `others`, and then `label`."""

    rows: pd.DataFrame
    texts: list[str]
    others: list[str]


def load(root, name):
    root, texts, others = Path(root), ["text"], []
    if name.startswith("tickets"):
        label = name.split()[-1]
        texts, others = ["subject", "body"], sorted({"queue", "type", "priority"} - {label})
        rows = pd.read_csv(root / "tickets.csv", nrows=2150).rename(columns={label: "label"})
    elif name == "BBC":
        files = sorted(root.glob("bbc/*/*.txt"))
        rows = [(file.read_text("latin1"), file.parent.name) for file in files]
        rows = pd.DataFrame(rows, columns=["text", "label"])
    elif name == "SMS spam":
        rows = pd.read_csv(root / "spam.csv", encoding="cp1252")
        rows = rows.rename(columns={"v1": "label", "v2": "text"})
    elif name == "Banking77":
        rows = pd.read_csv(root / "banking_data/train.csv").rename(columns={"category": "label"})
    else:
        lines = (root / "train_5500.hi.label").read_text("utf-8").splitlines()
        pairs = [line.split(" ", 1) for line in lines if " " in line.strip()]
        rows = [(text, label.partition(":")[0]) for label, text in pairs]
        rows = pd.DataFrame(rows, columns=["text", "label"])
    rows = rows[[*texts, *others, "label"]].fillna("")
    rows = rows.assign(**{column: as_rows(rows[column]) for column in texts})
    is_first = ~pd.Series(copies_among(rows[texts[-1]])).duplicated().to_numpy()
    rows = rows[is_first & (rows[texts[-1]] != "")]
    return Task(rows.sample(frac=1, random_state=0).reset_index(drop=True), texts, others)


def split(task, number, validation=False):
    """The last 45% of the rows are three test sets. Validation never touches those."""
    count, rng = len(task.rows), np.random.default_rng(number)
    tests = np.array_split(np.arange(count * 55 // 100, count), 3)
    if validation:
        pool = rng.permutation(tests[0][0])
        learnt, scored = np.split(pool, [len(pool) * 2 // 3])
    else:
        scored = tests[number]
        learnt = rng.permutation(np.setdiff1d(np.arange(count), scored))
    return task.rows.iloc[learnt[:MOST_LEARNT]], task.rows.iloc[scored]
