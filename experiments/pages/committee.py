"""The committee's tables."""

from ccgjax.reports.formats import markdown_table
from experiments.pages import forest
from experiments.pages.cells import measured

STREAMS = ("outdoor", "elec2", "weather")
FILES = ("whitewines.csv", "ai4i2020.csv", "bank-additional.csv")


def held_out():
    rows = {
        "committee": "the committee, shuffled",
        "in turn": "the committee, in turn",
        "offline forest": "scikit-learn's offline forest, 100 trees",
    }
    text = "{accuracy:.2f} / {calibration_error:.1f}".format_map
    return forest.table("committee", forest.NAMES, rows, text)


def streams():
    rows = {"committee": "the committee"} | forest.PEERS
    del rows["River"]
    table = forest.table("committee", STREAMS, rows, forest.timed_accuracy)
    results = measured("committee")["results"]

    def ratio(name):
        best = max(
            (results[f"{name}, {peer}"] for peer in ("ARF", "SRP")), key=lambda r: r["accuracy"]
        )
        return f"{best['seconds'] / results[f'{name}, committee']['seconds']:.1f}"

    errors = [results[f"{name}, committee"]["calibration_error"] for name in STREAMS]
    ratios = f"{', '.join(map(ratio, STREAMS[:-1]))} and {ratio(STREAMS[-1])}"
    return (
        f"{table}\n\nThe committee is {ratios} times as fast as the more accurate of MOA's two. "
        f"Its calibration error is at most {max(errors):.1f}%."
    )


def published():
    rows = {
        "share_right": "rows right",
        "commonest_class_share": "rows right by naming the commonest class",
        "offline": "rows right by scikit-learn's forest",
        "balanced_accuracy": "balanced accuracy",
        "calibration_error": "calibration error",
    }
    results = measured("committee")["results"]
    lines = [[title, *(f"{results[f][key]:.2f}" for f in FILES)] for key, title in rows.items()]
    return markdown_table(["", "white wines", "AI4I", "bank marketing"], lines)


TABLES = {
    "committee_held_out": held_out,
    "committee_streams": streams,
    "committee_published": published,
}
