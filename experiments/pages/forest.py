"""The forest's tables."""

from ccgjax.reports.formats import markdown_table
from experiments.pages.cells import measured

NAMES = {"dna": "dna", "satimage": "satimage", "letter": "letter", "usps": "USPS"}
STREAMS = ("elec2", "weather", "outdoor", "letter")
PEERS = {
    "ARF": "MOA's adaptive random forest",
    "SRP": "MOA's streaming random patches",
    "River": "River's adaptive random forest",
    "last label": "repeating the last label",
}


def table(name, columns, rows, text):
    """`rows` maps each label in the results to its title."""
    results = measured(name)["results"]
    lines = [
        [title, *(text(results[f"{column}, {label}"]) for column in columns)]
        for label, title in rows.items()
    ]
    return markdown_table(["", *(NAMES.get(column, column) for column in columns)], lines)


def shuffled():
    rows = {
        "default": "the defaults",
        "exact": "the exact forest",
        "offline forest": "scikit-learn's offline forest, 100 trees",
    }
    return table("forest-accuracy", NAMES, rows, "{accuracy:.2f} / {log_loss:.3f}".format_map)


def in_turn():
    rows = {
        "in turn, default": "the defaults",
        "in turn, no memory": "with no memory",
        "in turn, AMF": "River's AMF, 100 trees, one seed",
    }
    return table("forest-accuracy", list(NAMES)[1:], rows, "{accuracy:.2f}".format_map)


def timed_accuracy(result):
    seconds = f" in {result['seconds']:.1f} s" if result["seconds"] else ""
    return f"{result['accuracy']:.2f}{seconds}"


def streams():
    return table("forest-streams", STREAMS, {"ccgjax": "the defaults"} | PEERS, timed_accuracy)


def headline():
    results = measured("forest-streams")["results"]
    ours, theirs = results["letter, ccgjax"], results["letter, SRP"]
    return [
        "The table letter, each row predicted before it is learnt: `BayesianForestClassifier`",
        f"{ours['accuracy']:.1f}% in {ours['seconds']:.0f} s, "
        f"after {ours['compile_seconds']:.0f} s of compiling",
        f"{theirs['accuracy']:.1f}% in {theirs['seconds']:.0f} s for MOA's random patches",
    ]


TABLES = {"forest_shuffled": shuffled, "forest_in_turn": in_turn, "forest_streams": streams}
