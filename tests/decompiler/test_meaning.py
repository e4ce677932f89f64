"""Code whose obvious spelling would mean something else."""

import ast
import dis
import sys

import pytest
from decompiler.random_programs import compile_quietly

import dynascope

deferred = pytest.mark.skipif(sys.version_info < (3, 14), reason="only from Python 3.14")


def run(source):
    namespace = {}
    exec(compile_quietly(source), namespace)
    return namespace


def after_round_trip(source):
    return run(dynascope.decompile(compile_quietly(source)))


@deferred
def test_a_global_that_only_an_annotation_reads_stays_global():
    source = "x = 1\ndef f():\n x = 2\n class C:\n  global x\n  y: x\n return C.__annotations__"
    assert after_round_trip(source)["f"]() == {"y": 1}


@deferred
def test_a_hand_written_annotate_stays_a_function():
    source = "def __annotate__(format, /):\n return {'a': format}"
    assert after_round_trip(source)["__annotate__"](3) == {"a": 3}


@deferred
def test_a_template_whose_source_is_not_its_code_is_refused():
    code = run("def f(abc): return t'{abc}'")["f"].__code__
    edited = code.replace(co_consts=tuple("print(1)" if c == "abc" else c for c in code.co_consts))
    with pytest.raises(dynascope.DecompilationError, match="t-string"):
        dynascope.decompile(edited)


@deferred
def test_copies_of_a_finally_that_annotate_different_things_are_refused():
    code = compile_quietly("try:\n f()\nfinally:\n x: int\ny: str")
    first, last = (bytes([dis.opmap["LOAD_SMALL_INT"], number, dis.opmap["SET_ADD"]]) for number in (0, 2))
    with pytest.raises(dynascope.DecompilationError, match="different things"):
        dynascope.decompile(code.replace(co_code=code.co_code.replace(first, last)))


@pytest.mark.parametrize("text", ["int\nraise SystemExit", "int = 1", "not valid (", "int; y = 1"])
def test_a_stored_annotation_stays_a_string(text):
    source = f"from __future__ import annotations\nx: int\n__annotations__['y'] = {text!r}"
    namespace = after_round_trip(source)
    assert namespace["__annotations__"] == {"x": "int", "y": text}
    assert "y" not in namespace


def test_a_builtin_is_found_past_a_local_of_its_name():
    code = run("def f(len): return h(len)")["f"].__code__.replace(co_names=("len",))
    assert run(dynascope.decompile(code))["f"]("abc") == 3


def test_a_name_like_dynamos_does_not_drop_a_read():
    function = run("def f(x):\n del x\n x\n return __import_module(1)")["f"]
    with pytest.raises(UnboundLocalError):
        run(dynascope.decompile(function))["f"](1)


def test_a_lambda_stays_a_generator_when_its_yield_is_dead():
    assert list(after_round_trip("f = lambda: (yield) if 0 else 1")["f"]()) == []


def test_a_keyword_that_source_cannot_name_stays_in_a_dictionary():
    assert after_round_trip("r = dict(**{}, **{'__debug__': 1})")["r"] == {"__debug__": 1}


def test_parameters_of_one_name_are_refused():
    code = run("def f(a, b): pass")["f"].__code__.replace(co_varnames=("a", "a"))
    with pytest.raises(dynascope.DecompilationError, match="one name"):
        dynascope.decompile(code)


def test_a_value_added_to_no_container_is_refused():
    code = run("def f(o, a, b): o.m((a, b))")["f"].__code__
    build, append = (bytes([dis.opmap[name], 2]) for name in ("BUILD_TUPLE", "LIST_APPEND"))
    with pytest.raises(dynascope.DecompilationError, match="added to"):
        dynascope.decompile(code.replace(co_code=code.co_code.replace(build, append)))


def test_a_method_alone_keeps_its_private_definitions():
    source = (
        "class C:\n def f(self):\n  class __K: pass\n  def __h(): pass\n  return __K.__name__, __h.__name__"
    )
    assert run(dynascope.decompile(run(source)["C"].f))["f"](None) == ("__K", "__h")


def test_defaults_are_not_spelled_as_other_objects():
    function = run("x = []\ndef f(a=x, b=x, c=set()): pass\ndel x\nset = 0")["f"]
    defaults = ast.parse(dynascope.decompile(function)).body[0].args.defaults
    assert [ast.unparse(each) for each in defaults] == ["[]", "__defaults__[1]", "__defaults__[2]"]
