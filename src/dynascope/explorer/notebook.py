"""An object that shows itself in a notebook, and prints as a tree elsewhere."""

from __future__ import annotations

from functools import cached_property
from html import escape

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from dynascope.explorer.outline import Item
from dynascope.explorer.page import asset, render_page
from dynascope.recording import Dump
from dynascope.text.terminal import inert

MAX_COLOURED_CHARACTERS = 100_000  # Colouring makes text five times the size, and a notebook keeps it.
MAX_PRINTED_LINES = 40  # Of each piece of code.
_FRAME = 'title="dynascope" sandbox="allow-scripts" style="width:99%;height:640px;border:1px solid #8886"'


class View:
    """Leave it last in a notebook's cell, or print it. It keeps nothing of the program alive."""

    def __init__(self, outline: Item, dumps: list[Dump] | None = None) -> None:
        self._outline = outline
        self._dumps = dumps

    def __repr__(self) -> str:
        return "\n".join(_tree_lines(self._outline))

    def _repr_html_(self) -> str:
        return self._html

    @cached_property
    def _html(self) -> str:
        if self._dumps is None:
            # No script and no id, so outputs cannot meet, and they unfold in an untrusted notebook too.
            # The other classes keep Jupyter from typesetting dollar signs in the user's text.
            opening = '<div class="dynascope-outline tex2jax_ignore mathjax_ignore">'
            return f"{opening}<style>{asset('css/outline.css')}</style>{_as_html(self._outline)}</div>"
        page = escape(render_page(self._dumps, self._outline.label))
        return (
            f'<iframe {_FRAME} srcdoc="{page}"></iframe>'
            '<div style="font-size:smaller;opacity:.7">If nothing shows above, trust this notebook, '
            "or open index.html in the dump.</div>"
        )


def _tree_lines(item: Item) -> list[str]:
    lines = [inert(f"{item.label} ({item.note})" if item.label and item.note else item.label or item.note)]
    if item.minor:
        return lines
    code = item.code.split("\n") if item.code else []
    if len(code) > MAX_PRINTED_LINES:
        code[MAX_PRINTED_LINES:] = [f"... and {len(code) - MAX_PRINTED_LINES} more lines"]
    children = [child for child in item.children if child.note or not child.minor]
    lines += [f"{'│' if children else ' '}   {inert(line)}".rstrip() for line in code]
    for child in children:
        first, *rest = _tree_lines(child)
        branch, trunk = ("└── ", "    ") if child is children[-1] else ("├── ", "│   ")
        lines += [branch + first, *((trunk + line).rstrip() for line in rest)]
    return lines


def _as_html(item: Item) -> str:
    title = f"<b>{escape(inert(item.label))}</b> <small>{escape(inert(item.note))}</small>"
    if not (item.code or item.children):
        return f"<p>{title}</p>"
    code = f"<pre>{_coloured(item.code)}</pre>" if item.code else ""
    inside = code + "".join(map(_as_html, item.children))
    # An untrusted notebook drops style sheets, but keeps this indentation.
    indented = f'<div style="margin-left:4px;padding-left:12px">{inside}</div>'
    return f"<details{' open' * item.open}><summary>{title}</summary>{indented}</details>"


def _coloured(code: str) -> str:
    text = "\n".join(inert(line.expandtabs(4)) for line in code.split("\n"))
    if len(text) > MAX_COLOURED_CHARACTERS:
        return escape(text)
    return str(highlight(text, PythonLexer(), HtmlFormatter(nowrap=True, classprefix="dynascope-"))).rstrip()
