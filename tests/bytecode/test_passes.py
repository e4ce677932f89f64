"""`dynascope decompile --print-after`, and the reason for a fall to the dispatcher."""

import re

import pytest
from bytecode.pyc_files import pyc
from decompiler import random_graphs

import dynascope
from dynascope import _core
from dynascope.decompiler.api import read_code

SOURCE = """def f(a, b):
    try:
        return -a and b
    finally:
        g()
"""


@pytest.fixture
def printed(command):
    """The function's text after each pass that is asked for, without positions."""

    def run(*passes):
        result = command("m.pyc", *(f"--print-after={name}" for name in passes), files={"m.pyc": pyc(SOURCE)})
        assert (result.status, result.err) == (0, "")
        sections = re.findall(r"^== f \(line 1\) after (\S+)\n((?:[^=].*\n)*)", result.out, re.MULTILINE)
        return {name: re.sub(r" +(offset |@)\d.*", "", text) for name, text in sections}

    return run


def test_the_graph_shows_what_a_pass_changed(printed):
    before, after = printed("merge-copies", "fold-finally").values()
    assert "CatchAll" in before and "RunFinally" not in before
    assert "Finally, handler n" in after and "RunFinally" in after
    assert after.count("Load Global g") == 1 < before.count("Load Global g")

    before, after = printed("find-patterns", "collapse").values()
    assert re.search(r"Branch keeps IfFalse +-> n\d+ else n\d+", before)
    assert "Branch" not in after and re.search(r"Arm +-> n\d+ until n\d+", after)


def test_the_tree(printed):
    assert printed("structure") == {
        "structure": """Try
  Return (And (Unary Minus (Name Local a)) (Name Local b))
finally
  Expression (Call (Name Global g))
"""
    }


def test_all_passes_come_in_the_order_of_their_names(printed):
    names = list(printed("all"))
    assert names == [name for name in _core.PASSES if name in names]
    assert {"lower", "collapse", "structure", "tidy", "declare"} <= set(names)


def test_wrong_usage_and_bad_input(command):
    unknown = command("m.pyc", "--print-after=nothing", files={"m.pyc": pyc(SOURCE), "bad.pyc": b"x" * 20})
    assert unknown.status == 2 and "fold-finally" in unknown.err
    assert command("m.pyc", "--print-after=all", "-o", "out").status == 2
    for name in ("bad.pyc", "missing.pyc"):
        result = command(name, "--print-after=all")
        assert (result.status, result.out) == (1, "") and result.err.startswith(f"{name}: ")


def test_a_fall_to_the_dispatcher_keeps_its_reason():
    graphs = (random_graphs.random_graph(seed, 10, []) for seed in range(300))
    code = next(code for code in graphs if "a loop has two entries" in dynascope.decompile(code))
    (reason,) = re.findall(r"run by number\.\n +# (At offset \d+, .*)", dynascope.decompile(code))
    assert f"does not fit this tier. {reason}\n" in _core.trace(read_code(code), ["lower"])
