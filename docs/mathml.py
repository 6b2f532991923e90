"""A MkDocs hook that turns LaTeX into MathML, which browsers render with no script."""

import html
import re
from typing import Any

from latex2mathml.converter import convert

_MATHS = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def on_page_content(content: str, **_: Any) -> str:
    def rendered(found: re.Match[str]) -> str:
        return convert(html.unescape(found[2]), display="block" if found[1] == "div" else "inline")

    return _MATHS.sub(rendered, content)
