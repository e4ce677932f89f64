"""Each assumption lets one kind of text pass, and not its nearest wrong neighbour."""

import textwrap

import pytest
from proof.random_frames import USERS, UTILS, as_dynamos

from dynascope import _core
from dynascope.decompiler.proof import prove

SET = f"{UTILS}.object_setattr_ignore_descriptor"
GRAPH = "__compiled_fn_1"


def function(body):
    return "def frame(a, b):\n" + textwrap.indent(body.replace("; ", "\n"), "    ")


def proof(original, text, imports="", **given):
    facts = _core.Facts()
    facts.imports = {statement.split()[-1]: statement for statement in given.pop("known_imports", [])}
    for name, value in given.items():
        setattr(facts, name, value)
    return prove(as_dynamos(function(original)), imports + function(text), facts)


@pytest.mark.parametrize(
    ("original", "right", "wrong"),
    [
        ("t = a.x; b.y = 1; return t", "b.y = 1; return a.x", "b.x = 1; return a.x"),
        ("t = a.x; u = a.y; a.x = u; a.y = t", "t = a.x; a.x = a.y; a.y = t", "a.x = a.y; a.y = a.x"),
        (
            "t = a['x']; u = a.y; b.x = 1; return t, u",
            "t = a['x']; b.x = 1; return t, a.y",
            "b.x = 1; return a['x'], a.y",
        ),
        (
            "t = a[0]; u = a.y; b[:] = []; return t, u",
            "t = a[0]; b[:] = []; return t, a.y",
            "b[:] = []; return a[0], a.y",
        ),
        (
            "t = a.x; u = f(b); g(b); return t, u",
            "u = f(b); t = a.x; g(b); return t, u",
            "u = f(b); g(b); return a.x, u",
        ),
        (
            f"t = a.x; r = {GRAPH}(b); return t, r[0]",
            f"return a.x, {GRAPH}(b)[0]",
            f"r = {GRAPH}(b); return a.x, r[0]",
        ),
        (f"t = a.x; {USERS}; r = b[0]; return t, r", "return a.x, b[0]", "r = b[0]; return a.x, r"),
        (f"t = a.x; {USERS}; b.y; return 1", "b.y; return 1", "return 1"),
        ("t = a.x; return 1", "return 1", "a.y; return 1"),
        ("t = []; return t, t", "return (t := []), t", "return [], []"),
        ("t = [a]; t[0:0] = [b]; del t[-1]; return f(*t)", "return f(b)", "return f(a)"),
        ("return f(**{'k': a})", "return f(k=a)", "return f(a)"),
        ("t = a.x.update; a.x.clear(); t(b)", "a.x.clear(); a.x.update(b)", "a.x.update(b); a.x.clear()"),
        ("t = a.x.update; b.clear(); t(b)", "t = a.x; b.clear(); t.update(b)", "b.clear(); a.x.update(b)"),
        (
            "t = a.x; o = C.__new__(C); o.x = 1; return o, t",
            "o = C.__new__(C); o.x = 1; return o, a.x",
            "return C.__new__(C), a.x",
        ),
        (f"{UTILS}.record_pregraph_bytecode_enter(); return 0.0", "return 0.0", "return -0.0"),
        (f"return {UTILS}.call_size(a, 0)", "return a.size(0)", "return a.stride(0)"),
        (
            "for k in a:;     b[k] = 1; return k",
            "for j in a:;     b[j] = 1; return j",
            "j = a; for j in a:;     b[j] = 1; return j",
        ),
    ],
)
def test_without_facts(original, right, wrong):
    assert str(proof(original, right)) == "proven"
    assert not proof(original, wrong)


@pytest.mark.parametrize(
    ("original", "text", "facts"),
    [
        ("return a._modules['m']", "return a.m", {"members": {"a._modules['m']": ".m"}}),
        ("return a._modules['0']", "return a[0]", {"members": {"a._modules['0']": "[0]"}}),
        (f"{SET}(a, 'x', b)", "a.x = b", {"stores": {"a.x": _core.StoreForm.ATTRIBUTE}}),
        (f"{SET}(a, 'x', b)", "a.__dict__['x'] = b", {"stores": {"a.x": _core.StoreForm.DICT_ITEM}}),
        (f"return {GRAPH}(a)[1]", f"_, y = {GRAPH}(a); return y", {"results": {GRAPH: ["x", "y"]}}),
        ("return __builtins_dict_1['int']", "return int", {"spellings": {"__builtins_dict_1['int']": "int"}}),
        ("return ___module_1", "return range(2)", {"spellings": {"___module_1": "range(2)"}}),
    ],
)
def test_text_that_rests_on_a_fact_needs_it(original, text, facts):
    assert str(proof(original, text, **facts)) == "proven"
    assert not proof(original, text)
    assert not proof(original.replace("(a,", "(b,").replace(" a.", " b.").replace("_1", "_2"), text, **facts)


def test_no_read_moves_past_a_store_that_may_run_a_setter():
    assert proof("t = a.x; a.y = 1; return t", "a.y = 1; return a.x")
    assert not proof("t = a.x; a.y = 1; return t", "a.y = 1; return a.x", runs_setters=True)


def test_a_graphs_results_must_all_be_unpacked():
    assert not proof(
        f"return {GRAPH}(a)[1]", f"_, y = {GRAPH}(a); return y", results={GRAPH: ["x", "y", "z"]}
    )


@pytest.mark.parametrize(
    ("imports", "reason"),
    [
        ("import torch\n", ""),
        ("", "the text does not import torch"),
        ("import numpy as torch\n", "the facts do not know `import numpy as torch`"),
        ("import torch\ntorch = None\n", "line 2 of the text is not an import"),
    ],
)
def test_the_imports_are_those_of_the_facts(imports, reason):
    facts = {"spellings": {"__import_torch": "torch"}, "known_imports": ["import torch"]}
    assert proof("return __import_torch.abs", "return torch.abs", imports, **facts).reason == reason


def test_a_break_that_nothing_marks_allows_no_assumption():
    original = "t = a.x; r = b.y; return __resume_at_1(r, t)"
    assert proof(original, original)
    assert not proof(original, "return __resume_at_1(b.y, a.x)")


def test_a_refusal_says_why():
    assert str(proof("a.x = 1", "a.x = 2")).endswith(
        "the bytecode sets the attribute (a, 'x', 1), but line 2 of the text sets the attribute (a, 'x', 2)"
    )
    assert "does not compile" in proof("pass", "return (").reason
    assert proof("yield", "yield").reason == "the checker knows only plain functions"
    assert prove(as_dynamos(function("pass")), "def frame(b, a): pass").reason == "the parameters differ"


def test_the_limits():
    nested = "; ".join(["a = (a,)"] * 501) + "; return a"
    assert proof(nested, nested).reason == "a value is nested more than 500 deep"
    doubling = "a = [a]; " + "a = a + a; " * 40 + "return a"
    assert proof(doubling, doubling).reason == "the proof needs more than 20 million steps"
    branches = f"{USERS}; " + "if a():;     b = b.x; " * 100 + "return b"
    assert proof(branches, branches)
