"""Text in any script on a plot. Matplotlib's own font would draw boxes for many."""

import contextlib
import functools


def fonts_for(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(_font_with, "a" + text))))


def can_draw(text: str) -> bool:
    return all(map(_font_with, text))


def escaped(text: str) -> str:
    """With each character that no installed font has as its escape in Python."""
    return "".join(c if _font_with(c) else ascii(c)[1:-1] for c in text)


@functools.cache
def _font_with(character: str) -> str | None:
    from matplotlib import font_manager  # imported late, as it is slow

    installed = [f for f in font_manager.fontManager.ttflist if "Last Resort" not in f.name]
    plain = [f for f in installed if (f.style, f.weight) == ("normal", 400)]
    for entry in sorted(plain, key=lambda f: (f.name != "DejaVu Sans", f.name)):
        with contextlib.suppress(OSError, RuntimeError):  # as for colour fonts
            font = font_manager.get_font(entry.fname)
            if character.isascii() or (font.scalable and font.get_char_index(ord(character))):
                return entry.name
    return None
