"""Reads the manual's pages and examples."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def read(page):
    return (ROOT / page).read_text("utf-8")


def blocks(page, language):
    return [text for found, text in FENCED.findall(read(page)) if found == language]


def quotes(excerpt, text):
    """Whether `text` holds the excerpt, in which `...` stands for any lines, or for a part of one line."""
    pattern = "".join(
        r"(?:.*\n)*?" if line.strip() == "..." else re.escape(line).replace(r"\.\.\.", ".*") + "\n"
        for line in excerpt.splitlines()
    )
    return re.search(f"^{pattern}", text, re.MULTILINE) is not None
