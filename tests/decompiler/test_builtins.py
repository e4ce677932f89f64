"""Text that needs a builtin which the code never named means that builtin, whatever its scope binds."""

import pytest
from decompiler.random_programs import compile_quietly

import dynascope

REBOUND = dict.fromkeys(["getattr", "slice", "frozenset", "__import__"], "rebound")
ODD_ATTRIBUTE = type("Odd", (), {"a-b": 7})


def code_of(source):
    return next(each for each in compile_quietly(source).co_consts if hasattr(each, "co_code"))


def with_constant(code, value):
    return code.replace(co_consts=tuple(value if each == "here" else each for each in code.co_consts))


def run(text, **namespace):
    exec(text, namespace)
    return namespace


def test_a_function_alone_survives_its_modules_bindings():
    code = code_of("def f(x): return x.a").replace(co_names=("a-b",))
    assert run(dynascope.decompile(code), **REBOUND)["f"](ODD_ATTRIBUTE) == 7


def test_a_function_alone_survives_an_enclosing_functions_bindings():
    code = code_of("def f(x): return x.a").replace(co_names=("a-b",))
    body = "".join(f"    {line}\n" for line in dynascope.decompile(code).splitlines())
    outer = run(f"def outer(getattr, __import__):\n{body}    return f")["outer"]
    assert outer(None, None)(ODD_ATTRIBUTE) == 7


@pytest.mark.parametrize("value", [slice(1, 2), frozenset({1})])
@pytest.mark.parametrize(
    "binding",
    [
        "slice = frozenset = __import__ = None",
        "def bind():\n global slice, frozenset\n slice = frozenset = None\nbind()",
        "globals().update(rebound)",
    ],
)
def test_a_constant_survives_its_modules_bindings(binding, value):
    module = with_constant(compile_quietly(f"{binding}\nresult = 'here'"), value)
    assert run(dynascope.decompile(module), rebound=REBOUND)["result"] == value


def test_dynamos_code_takes_the_bare_name_and_says_so():
    code = code_of("def torch_dynamo_resume_in_f(x): return x.a, 'here'").replace(co_names=("a-b",))
    assert dynascope.decompile(with_constant(code, slice(1, 2))).splitlines()[1:] == [
        '    return getattr(x, "a-b"), slice(1, 2, None)  # builtin getattr, slice'
    ]


def test_dynamos_code_survives_its_own_variable_of_that_name():
    code = code_of("def torch_dynamo_resume_in_f(getattr): return getattr.a").replace(co_names=("a-b",))
    assert run(dynascope.decompile(code))[code.co_name](ODD_ATTRIBUTE) == 7
