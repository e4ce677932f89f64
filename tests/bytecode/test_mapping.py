"""Code that is mapped onto its decompiled text does the same, on the text's lines."""

import argparse
import contextlib
import dis
import inspect
import marshal
import pickle
import sys
import weakref
from types import FunctionType

import pytest
from bytecode.pyc_files import compiled, nested_code
from decompiler import random_graphs
from decompiler.assembler import Instruction, assemble

from dynascope.decompiler import source_maps
from dynascope.decompiler.api import read_code
from dynascope.decompiler.verification import compare

FIRST_LINE = 300  # Far enough for a line table to need its long forms.


def mapped(code):
    return source_maps.render(code).map_onto_file("mapped.py", FIRST_LINE)


def steps(function, *args):
    """Each line at which a debugger would stop, with the locals that it could print there."""
    lines, seen = source_maps.render(function.__code__).text.splitlines(), []
    code = mapped(function.__code__)

    def trace(frame, event, value):
        if frame.f_code is code and event == "line":
            seen.append((lines[frame.f_lineno - FIRST_LINE].strip(), dict(frame.f_locals)))
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        FunctionType(code, function.__globals__, closure=function.__closure__)(*args)
    finally:
        sys.settrace(previous)
    return seen


def test_library_code_keeps_its_instructions_and_takes_the_texts_lines():
    for code in nested_code(compiled(inspect.getsource(argparse))):
        if not code.co_flags & inspect.CO_NEWLOCALS or code.co_name.startswith("<"):
            continue
        new = mapped(code)
        assert compare(read_code(code), read_code(new)).exact
        assert source_maps.listing(new) == source_maps.listing(code)
        lines = {at: line for start, end, line in new.co_lines() for at in range(start, end, 2)}
        for (at, line), (_, text) in zip(
            source_maps.render(code).lines, source_maps.listing(code), strict=True
        ):
            assert lines[at] == FIRST_LINE - 1 + line or (lines[at] is None and text.startswith("JUMP"))
        assert (new.co_filename, new.co_firstlineno) == ("mapped.py", FIRST_LINE)


def test_stepping_follows_the_text():
    def function(items):
        total = 0
        for item in items:
            if item:
                total += item
        return total

    loop, test = "for item in items:", "if item:"
    expected = ["total = 0", loop, test, loop, test, "total += item", loop, "return total"]
    assert [line for line, _ in steps(function, [0, 5])] == expected


@pytest.mark.parametrize("keeping", [contextlib.nullcontext, source_maps.keeping_temporaries])
def test_random_graphs_do_the_same(keeping):
    with_temporaries = 0
    for seed in range(300):
        code = random_graphs.random_graph(seed, 2 + seed % 30, random_graphs.FEATURES)
        new = mapped(code)
        with_temporaries += new.co_varnames != code.co_varnames
        with keeping():
            assert random_graphs.observe(new, seed) == random_graphs.observe(code, seed), seed
    assert with_temporaries > 30


def leaving_a_value_on_the_stack():
    """`holder.made` waits on the stack while `holder.first` is read, and is gone when `holder.last` is."""
    free = "free"

    def template(holder):
        return free

    def attribute(index):
        return [Instruction("LOAD_FAST", 0), Instruction("LOAD_ATTR", index << (sys.version_info >= (3, 12)))]

    modern = sys.version_info >= (3, 11)
    items = [Instruction("COPY_FREE_VARS", 1), Instruction("RESUME")] if modern else []
    items += [*attribute(0), *attribute(1), Instruction("POP_TOP")]
    items += [
        Instruction("LOAD_FAST", 0),
        Instruction("STORE_ATTR", 2),
        *attribute(3),
        Instruction("POP_TOP"),
    ]
    items += [Instruction("LOAD_DEREF", int(modern)), Instruction("RETURN_VALUE")]
    code = assemble(items, template.__code__, ("made", "first", "dropped", "last"))
    return FunctionType(code, {}, closure=template.__closure__)


class Holder:
    first = None
    dropped = property(None, lambda self, value: None)

    @property
    def made(self):
        value = Holder()
        self.reference = weakref.ref(value)
        return value

    @property
    def last(self):
        self.outlived = self.reference() is not None


def test_a_temporary_can_be_printed_from_the_next_line_on():
    holder = Holder()
    with source_maps.keeping_temporaries():
        (assignment, before), (_, after), *_ = steps(leaving_a_value_on_the_stack(), holder)
    name = assignment.removesuffix(" = holder.made")
    assert name not in before and after[name] is holder.reference() and after["free"] == "free"


@pytest.mark.skipif(sys.version_info < (3, 11), reason="3.10 cannot show a method that waits to be called")
def test_a_method_that_waits_to_be_called_can_be_printed():
    def template(items, b):
        pass

    version = sys.version_info.minor
    items = [Instruction("RESUME"), Instruction("LOAD_FAST", 0)]
    items += [Instruction("LOAD_METHOD", 0) if version == 11 else Instruction("LOAD_ATTR", 1)]
    items += [Instruction("LOAD_FAST", 1), Instruction("STORE_FAST", 0), Instruction("LOAD_FAST", 0)]
    items += [Instruction("PRECALL", 1)] * (version == 11) + [
        Instruction("CALL", 1),
        Instruction("RETURN_VALUE"),
    ]
    function, given = FunctionType(assemble(items, template.__code__, ("append",)), {}), []
    steps(function, given, "plain")
    with source_maps.keeping_temporaries():
        (assignment, _), (_, after), *_ = steps(function, given, "debugged")
    assert after[assignment.removesuffix(" = items.append")] == given.append
    assert given == ["plain", "debugged"]


def test_a_temporary_keeps_nothing_alive_outside_a_debugger():
    function, holder = leaving_a_value_on_the_stack(), Holder()
    function.__code__ = mapped(function.__code__)
    assert (function(holder), holder.outlived) == ("free", False)


def test_mapped_code_can_still_be_hashed_and_stored():
    code = mapped(leaving_a_value_on_the_stack().__code__)
    assert code in {code}
    assert (
        marshal.loads(marshal.dumps(code)).co_consts[-1]
        == pickle.loads(pickle.dumps(code.co_consts))[-1]
        == b""
    )


def test_compiling_back_keeps_the_free_variables():
    code = source_maps.compile_back(leaving_a_value_on_the_stack().__code__)
    assert code.co_freevars == ("free",) and "dropped" in [each.argval for each in dis.get_instructions(code)]
