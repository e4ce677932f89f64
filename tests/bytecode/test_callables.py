"""What `decompile` accepts, and how it spells a function's defaults."""

import ast
import dataclasses
import dis
import enum
import functools
import inspect
import math
import pickle
from unittest import mock

import pytest
from bytecode.pyc_files import compiled

import dynascope
from dynascope.decompiler import api as decompiler
from dynascope.decompiler import source_maps

SENTINEL = object()


class Colour(enum.Enum):
    RED = 1


def target(a, b):
    return a * b


TARGET = "def target(a, b):\n    return a * b\n"


@functools.wraps(target)
def wrapper(*args):
    return target(*args)


class Holder:
    method = __call__ = __init__ = target
    static = staticmethod(target)
    of_class = classmethod(target)


def defined(text, **namespace):
    exec(text, namespace)
    return namespace[ast.parse(text).body[0].name]


@pytest.mark.parametrize(
    "given",
    [
        target,
        target.__code__,
        wrapper,
        functools.partial(functools.partial(wrapper), 1),
        functools.lru_cache(target),
        Holder,
        object.__new__(Holder),
        object.__new__(Holder).method,
        Holder.of_class,
        vars(Holder)["static"],
    ],
    ids=lambda given: type(given).__name__,
)
def test_callables_lead_to_their_function(given):
    assert dynascope.decompile(given) == decompiler.Decompiler(given).decompile() == TARGET


def test_modules_lead_to_forward(torch):
    model = type("Model", (torch.nn.Module,), {"forward": target})()
    for given in (model, model.__call__, torch.compile(model), torch.compile(target)):
        assert dynascope.decompile(given) == TARGET


def test_a_wrapper_of_a_builtin_gives_the_wrapper():
    assert defined(dynascope.decompile(functools.wraps(len)(lambda items: -1)))([]) == -1


def test_generated_methods():
    @dataclasses.dataclass
    class Point:
        x: int
        y: int = 2

    point = object.__new__(Point)
    defined(dynascope.decompile(Point.__init__))(point, 1)
    assert defined(dynascope.decompile(Point.__eq__))(point, Point(1, 2)) is True


@pytest.mark.parametrize("given", [len, int, [].append, functools.partial(print), 3, "x = 1", None])
def test_what_has_no_bytecode(given):
    with pytest.raises(TypeError, match="no bytecode"):
        dynascope.decompile(given)


def test_endless_wrappers_end():
    def circular():
        return 1

    circular.__wrapped__ = circular
    assert dynascope.decompile(circular) == "def circular():\n    return 1\n"


def test_defaults_are_the_functions_own():
    def function(a, b=(1, "x"), /, c=-math.inf, *d, e=SENTINEL, f=len, g=Colour.RED, h={1: [2j]}, i=math.sin):  # noqa: B006
        pass

    text = dynascope.decompile(function)
    assert inspect.signature(defined(text, **globals())) == inspect.signature(function)
    assert "e=SENTINEL, f=len, g=Colour.RED, h={1: [2j]}, i=math.sin" in text


def test_a_default_without_a_spelling_is_not_guessed():
    cyclic = []
    cyclic.append(cyclic)
    text = dynascope.decompile(lambda a=object(), *, b=cyclic: 0)  # noqa: B008
    assert "(a=__defaults__[0], *, b=__kwdefaults__['b'])" in text


def returning(value):
    code = compiled("def f(): return 1.5").co_consts[0]
    return code.replace(co_consts=tuple(value if item == 1.5 else item for item in code.co_consts))


@pytest.mark.parametrize(
    ("value", "comment"),
    [
        (Colour.RED, "<Colour.RED: 1>"),
        (type("Count", (int,), {})(3), "3"),
        (type("Shape", (tuple,), {})((2, 3)), "(2, 3)"),
        (SENTINEL, "<object object>"),
        (globals(), "<dict object>"),
        (target, "<function target>"),
        (Holder.of_class, f"<bound function target of {Holder!r}>"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_constants_without_a_literal(value, comment):
    for text in (dynascope.decompile(returning(value)), source_maps.render(returning(value)).text):
        assert "return __co_consts[" in text and text.endswith(f" {comment}\n")


def test_capture_runs_no_repr_of_the_users():
    calls = []
    noisy = type("Noisy", (), {"__repr__": lambda self: calls.append(self) or "noisy"})()
    for value in (noisy, [noisy], functools.partial(len, noisy)):
        source_maps.render(returning(value))
        source_maps.listing(returning(value))
    assert calls == []


def test_errors_name_the_code_and_the_offset():
    code = target.__code__.replace(co_code=bytes([dis.opmap["NOP"], 0, dis.opmap["POP_TOP"], 0]))
    with pytest.raises(dynascope.DecompilationError, match="target at offset 2") as caught:
        dynascope.decompile(code)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.name, copy.offset, str(copy)) == ("target", 2, str(caught.value))


def test_live_constants_have_the_limits_of_files():
    deep = wide = ()
    for _ in range(500):
        deep = (deep,)
    for _ in range(60):
        wide = slice(wide, wide)  # Unlike tuples, the constructor of code objects does not walk slices.
    for value, cause in [(deep, "nested past"), (wide, "expand past")]:
        with pytest.raises(dynascope.DecompilationError, match=cause):
            dynascope.decompile(returning(value))


def test_an_unknown_python_is_named():
    with (
        mock.patch.object(decompiler, "MAGIC_NUMBER", (3700).to_bytes(2, "little") + b"\r\n"),
        pytest.raises(dynascope.DecompilationError, match=r"Python 3\.16.*3\.10 to 3\.15"),
    ):
        dynascope.decompile(target)


def test_decompiling_imports_nothing_heavy(run_script):
    script = "import sys, dynascope; dynascope.decompile(lambda: 0); print(*sys.modules)"
    assert {"torch", "rich", "subprocess"}.isdisjoint(run_script(script).stdout.split())
