"""Hand-written source comes back as it was written.

A sample in samples/ opens with `## title`, then optionally `| from 3.12`, `| up to 3.13` and `| any text`.
The last is for source that compiles to the same bytecode as some other spelling, so that only exactness can
be asked.
"""

import re
import sys
from pathlib import Path

import pytest
from decompiler.random_programs import compile_quietly

import dynascope
from dynascope import _core
from dynascope.decompiler.api import read_code


def samples():
    for path in sorted(Path(__file__).with_name("samples").glob("*.txt")):
        for section in re.split(r"^## ", path.read_text("utf-8"), flags=re.MULTILINE)[1:]:
            heading, source = section.split("\n", 1)
            title, *options = heading.split(" | ")
            oldest = re.search(r"\| from 3\.(\d+)", heading)
            newest = re.search(r"\| up to 3\.(\d+)", heading)
            if int(oldest[1] if oldest else 0) <= sys.version_info[1] <= int(newest[1] if newest else 99):
                yield title, source.rstrip("\n") + "\n", "any text" not in options


@pytest.mark.parametrize("source", [pytest.param(source, id=title) for title, source, _ in samples()])
def test_sample_is_exact(source):
    code = compile_quietly(source)
    _core.trace(read_code(code), [])  # Raises if a pass breaks an invariant.
    verification = dynascope.verify(code)
    assert verification.exact, f"{verification}\n{dynascope.decompile(code)}"


@pytest.mark.parametrize(
    "source", [pytest.param(source, id=title) for title, source, verbatim in samples() if verbatim]
)
def test_sample_comes_back_verbatim(source):
    assert dynascope.decompile(compile_quietly(source)) == source
