"""The parts of the HTML that an inspection, an evaluation and suggestions show themselves as.

Every function that takes a user's text escapes it. A page has no script, and fetches nothing.
"""

import base64
import html
import io
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from ccgjax.common.files import printable
from ccgjax.common.late import pd
from ccgjax.data.forms import InputForm
from ccgjax.data.records import texts_of
from ccgjax.data.split import Split

MOST_CARDS = 48
_THUMBNAIL, _MOST_CHARACTERS, _MOST_CLASSES, _BINS = 160, 280, 20, 10
_FEW_ANSWERS = 5  # a band with fewer is mostly chance, so the curve passes it by
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"

#: An input as a person would know it: a small JPEG, or a text.
Shown = bytes | str


class Reliability(NamedTuple):
    """For each band of confidence that has any answers: their mean, share right and number."""

    confidence: np.ndarray
    accuracy: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, confidence: np.ndarray, is_right: np.ndarray) -> Self:
        bands = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
        counts = np.bincount(bands, minlength=_BINS)
        sums = (np.bincount(bands, each, _BINS)[counts > 0] for each in (confidence, is_right))
        mean, right = (each / counts[counts > 0] for each in sums)
        return cls(mean, right, counts[counts > 0])


def confusion_of(y: np.ndarray, predicted: np.ndarray, labels: np.ndarray) -> Any:
    """Counts each label's answers, for the classes that are among either."""
    present, codes = np.unique(np.append(y, predicted), return_inverse=True)
    counts = np.zeros((len(present), len(present)), np.int32)
    np.add.at(counts, tuple(codes.reshape(2, -1)), 1)
    return pd.DataFrame(
        counts, pd.Index(labels[present], name="label"), pd.Index(labels[present], name="predicted")
    )


def shown(form: InputForm, rows: Split) -> list[Any]:
    """Makes the first few inputs fit to show. A table's row has no such form, so it gets None."""
    x = rows.select(slice(4 * MOST_CARDS)).inputs()
    if form.is_text:
        return ["\n".join(_shortened(text) for text in texts if text) for texts in texts_of(x)]
    return [_thumbnail(photo) if form.is_image else None for photo in x]


def document(title: str, body: str) -> str:
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta name="color-scheme" content="light dark">\n<title>{_text(title)}</title>'
        f"\n{body}\n</html>\n"
    )


def fragment(title: str, *parts: str) -> str:
    """Its classes keep a notebook from reading dollar signs as maths."""
    style = resources.files("ccgjax.model").joinpath("pages.css").read_text("utf-8")
    body = "\n".join([f"<style>{style}</style>", f"<h2>{_text(title)}</h2>", *parts])
    return f'<div class="ccgjax tex2jax_ignore mathjax_ignore">{body}</div>'


def section(title: str, body: str) -> str:
    return f"<section><h3>{_text(title)}</h3>{body}</section>" if body else ""


def paragraph(text: str) -> str:
    return f"<p>{_text(text)}</p>"


def figures(values: Mapping[str, str]) -> str:
    pairs = (f"<div><dt>{_text(k)}</dt><dd>{_text(v)}</dd></div>" for k, v in values.items())
    return f"<dl>{''.join(pairs)}</dl>"


def table(frame: Any) -> str:
    head = "".join(f"<th>{_text(name)}</th>" for name in frame.columns)
    rows = (
        "".join(f"<td>{_text(cell)}</td>" for cell in row) for row in frame.itertuples(index=False)
    )
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<div class="wide"><table><tr>{head}</tr>{body}</table></div>'


def card(example: Shown | None, name: str, *lines: str) -> str:
    if isinstance(example, bytes):
        body = f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(example).decode()}">'
    else:
        body = f'<blockquote dir="auto">{_text(example)}</blockquote>' if example else ""
    caption = "".join(f"<span>{_text(line)}</span>" for line in lines if line)
    return f"<figure>{body}<figcaption>{caption}<small>{_text(name)}</small></figcaption></figure>"


def sheet(cards: Sequence[str]) -> str:
    kind = "sheet texts" if any("<blockquote" in each for each in cards) else "sheet"
    return f'<div class="{kind}">{"".join(cards)}</div>' if cards else ""


def charts(confusion: Any, reliability: Reliability) -> str:
    if not len(confusion):
        return ""
    parts = section("Confusion", _matrix(confusion)), section("Reliability", _curve(reliability))
    return f'<div class="charts">{"".join(parts)}</div>'


def _matrix(confusion: Any) -> str:
    counts, about = confusion.to_numpy(), "Each row is a label, and each column an answer."
    totals, mistakes = counts.sum(1), counts - np.diag(np.diag(counts))
    # Both classes of each of the commonest mistakes, for as long as there is room.
    pairs = np.unravel_index(
        np.argsort(-mistakes, axis=None, kind="stable")[: 4 * _MOST_CLASSES], counts.shape
    )
    kept = sorted(
        list(dict.fromkeys([*np.stack(pairs, 1).ravel(), *range(len(counts))]))[:_MOST_CLASSES]
    )
    if len(kept) < len(counts):
        about += f" These are the {len(kept)} most confused of {len(counts):,} classes."

    def cell(row: Any, column: Any) -> str:
        if not (count := counts[row, column]):
            return "<td></td>"
        colour = "42 120 214" if row == column else "235 104 52"
        return (
            "<td "
            f'style="background:rgb({colour}/{0.15 + 0.55 * count / totals[row]:.2f})">{count}</td>'
        )

    names = [_text(name) for name in confusion.index]
    head = "".join(f'<th title="{names[i]}">{n}</th>' for n, i in enumerate(kept, 1))
    rows = "".join(
        f'<tr><th title="{names[i]}">{n}. {names[i]}</th>{"".join(cell(i, j) for j in kept)}</tr>'
        for n, i in enumerate(kept, 1)
    )
    return (
        f'{paragraph(about)}<div class="wide"><table class="matrix"><tr><th></th>'
        f"{head}</tr>{rows}</table></div>"
    )


def _curve(reliability: Reliability) -> str:
    if not len(reliability.counts):
        return ""
    x, y = 44 + 200 * reliability.confidence, 210 - 200 * reliability.accuracy
    radii = 2.5 + 4.5 * np.sqrt(reliability.counts / reliability.counts.max())
    dots = "".join(
        f'<circle cx="{a:.1f}" cy="{b:.1f}" r="{r:.1f}"><title>{n:,} answers at '
        f"{c:.0%}: {s:.0%} right</title></circle>"
        for a, b, r, c, s, n in zip(x, y, radii, *reliability, strict=True)
    )
    line = " ".join(f"{a:.1f},{b:.1f}" for a, b in np.c_[x, y][reliability.counts >= _FEW_ANSWERS])
    ticks = "".join(
        f'<text x="{44 + 2 * t}" y="228">{t}%</text><text x="24" y="{214 - 2 * t}">{t}%</text>'
        for t in (0, 50, 100)
    )
    return (
        paragraph("On the diagonal, it is right as often as it is sure.")
        + '<svg viewBox="0 0 264 250" role="img" aria-label="The share right at each confidence">'
        f'<path d="M44 10V210H244M44 210L244 10"/>{ticks}<text x="144" y="245">confidence</text>'
        f'<text x="74" y="20">share right</text><polyline points="{line}"/>{dots}</svg>'
    )


def _text(value: Any) -> str:
    return html.escape(printable(value, but="\n").encode(errors="replace").decode())


def _shortened(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…"


def _thumbnail(photo: np.ndarray) -> bytes:
    image = Image.fromarray(photo[..., 0] if photo.shape[2] == 1 else photo)
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.save(file := io.BytesIO(), "JPEG", quality=80)
    return file.getvalue()
