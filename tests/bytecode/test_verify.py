"""The verifier rejects whatever changes meaning, and accepts what only layout changes."""

import ast
import copy
import itertools
import random
import sys
import textwrap
from types import CodeType

import pytest
from bytecode.pyc_files import compiled, pyc, with_function
from decompiler import random_programs

import dynascope
from dynascope.decompiler.api import read_code
from dynascope.decompiler.verification import compare

WORLDS = range(4)


def verdicts(original, rebuilt):
    return compare(*(read_code(c if isinstance(c, CodeType) else compiled(c)) for c in (original, rebuilt)))


def function(body):
    return "def f(a, b, c):\n" + textwrap.indent(body, "    ")


def other_operator(node, pick):
    if isinstance(node, (ast.BinOp, ast.AugAssign)):
        node.op = pick([ast.Add, ast.Sub, ast.Mult, ast.BitOr])()
    elif isinstance(node, ast.Compare):
        node.ops[0] = pick([ast.Lt, ast.LtE, ast.Eq, ast.NotEq, ast.Is, ast.IsNot, ast.In, ast.NotIn])()
    elif isinstance(node, ast.BoolOp):
        node.op = ast.And() if isinstance(node.op, ast.Or) else ast.Or()
    else:
        return False
    return True


def other_branch(node, pick):
    if not isinstance(node, (ast.If, ast.IfExp, ast.While, ast.Assert)):
        return False
    node.test = ast.UnaryOp(ast.Not(), node.test)
    return True


def other_order(node, pick):
    if not isinstance(node, ast.Call) or len(node.args) < 2:
        return False
    node.args.reverse()
    return True


def other_handler_range(node, pick):
    """Move the statement next to a `try` or `with` into its body."""
    if isinstance(node, ast.While):  # Its first statement is what ends the loop.
        return False
    body = getattr(node, "body", None)
    for index, statement in enumerate(body if isinstance(body, list) else ()):
        if index > 0 and isinstance(statement, ast.Try):
            statement.body.insert(0, body.pop(index - 1))
            return True
        if index + 1 < len(body) and isinstance(statement, (ast.Try, ast.With)):
            statement.body.append(body.pop(index + 1))
            return True
    return False


def other_type(node, pick):
    if not isinstance(node, ast.Constant) or type(node.value) not in (int, bool, str):
        return False
    value = node.value
    node.value = (
        value.encode("utf-8", "replace") if isinstance(value, str) else pick([float, complex, int])(value)
    )
    return True


def mutants(mutate):
    """Pairs of random programs that differ by one mutation, and that were seen to behave differently."""
    randomness = random.Random(0)
    for seed in range(5000):
        tree = ast.parse(random_programs.program(seed, size=5, depth=1))
        original = random_programs.compile_quietly(ast.unparse(tree))
        nodes = list(ast.walk(tree))
        randomness.shuffle(nodes)
        if not any(mutate(node, randomness.choice) for node in nodes):
            continue
        try:
            mutant = random_programs.compile_quietly(ast.unparse(tree))
        except (SyntaxError, ValueError, SystemError):
            continue
        if any(random_programs.observe(original, w) != random_programs.observe(mutant, w) for w in WORLDS):
            yield seed, original, mutant


@pytest.mark.parametrize(
    "mutate", [other_operator, other_branch, other_order, other_handler_range, other_type]
)
def test_two_hundred_mutants_are_rejected(mutate):
    found = list(itertools.islice(mutants(mutate), 200))
    assert len(found) == 200
    assert [seed for seed, original, mutant in found if verdicts(original, mutant)] == []
    assert all(verdicts(original, copy.copy(original)) for _, original, _ in found)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("return 0.0", "return -0.0"),
        ("return 1", "return True"),
        ("return (1, (2,))", "return (1, (2.0,))"),
        ("return a in {1, 2}", "return a in {1, 2.0}"),
        ("return 2**64 + 1", "return 2**64 + 2"),
        ("return a.x", "return a.y"),
        ("return g(x=a, y=b)", "return g(y=a, x=b)"),
        ("a, b = b, a", "b, a = b, a"),
        ("a, a = b, c", "a, a = c, b"),
        ("a, b, c = g()", "b, a, c = g()"),
        ("return (a and b) or c", "return a and (b or c)"),
        ("if a is None: g()", "if a is not None: g()"),
        ("'one'", "'two'"),
        ("return", "return\nyield"),
        ("return lambda x: x", "return lambda y: y"),
        ("return lambda: a", "return lambda: b"),
        ("return [x + 1 for x in a]", "return [x - 1 for x in a]"),
        ("def g(x, /): pass", "def g(x): pass"),
        ("g()\ntry: h()\nexcept E: pass", "try: g(); h()\nexcept E: pass"),
        ("try: g()\nexcept E: pass\nelse: h()", "try: g(); h()\nexcept E: pass"),
        ("while True: pass", "return"),
        ("class C: __firstlineno__ = 1", "class C: __firstlineno__ = 2"),
    ],
)
def test_near_misses_are_rejected(one, other):
    assert not verdicts(function(one), function(other))
    assert not verdicts(function(other), function(one))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("return (a and b) or c", "return ((a and\n b)\n or c)"),
        ("return (a or b) and c", "return (\n(a or\n b)\n and c)"),
        ("x, y = g(), h()", "(x,\n y) = g(), h()"),
        ("x, y, z = g(), h(), a", "(x,\n y,\n z) = g(), h(), a"),
        ("x, x = a", "(x,\n x) = a"),
        ("x = x = a", "x = \\\n x = a"),
        ("x = a; y = x", "x = a\ny = x"),
        ("if a: g()\nelse: h()", "if not a: h()\nelse: g()"),
        ("if a not in b: g()", "if a in b: pass\nelse: g()"),
        ("while True: pass", "while True:\n pass\n pass"),
        ("class C: pass", "\n\nclass C: pass"),
        ("return a in {1, 'x', 9}", "return a in {9, 'x', 1}"),
    ],
)
def test_layout_does_not_count(one, other):
    assert verdicts(function(one), function(other)).exact


@pytest.mark.skipif(sys.version_info < (3, 11), reason="3.10 has no exception table")
def test_every_entry_of_the_exception_table_counts():
    module = compiled(function("try:\n    g(a)\nexcept E:\n    h(b)"))
    table = module.co_consts[0].co_exceptiontable
    changed = [table[4:], table[:1] + b"\x01" + table[2:], table[:3] + bytes([table[3] ^ 1]) + table[4:]]
    for other in changed:
        assert not verdicts(
            module, with_function(module, lambda code, t=other: code.replace(co_exceptiontable=t))
        )


def test_a_cell_is_not_a_free_variable_of_the_same_name():
    inner = "def g():\n    {}\n    a = 1\n    return lambda: a\nreturn lambda: a"
    assert not verdicts(function(inner.format("nonlocal a")), function(inner.format("pass")))


def test_each_function_has_its_own_verdict():
    source = "x = {}\nclass C:\n    def m(self): return lambda: {}\n    def n(self): return 0\n"
    result = verdicts(source.format("'a'", "'b'"), source.format("'c'", "'d'"))
    assert [(v.name, v.line, v.difference) for v in result] == [
        ("<module>", 1, "LOAD_CONST 'a' became LOAD_CONST 'c'"),
        ("C", 2, None),
        ("C.m", 3, "in <lambda>: LOAD_CONST 'b' became LOAD_CONST 'd'"),
        ("C.n", 4, None),
    ]


class Base:
    def __hidden(self):
        return super().__repr__(), self.__hidden


def recursive(n):
    class Local:
        def method(self):
            return textwrap.dedent(n)

    return recursive(n - 1) if n else sys.getrefcount(Local)


def counter(step):
    total = 0

    async def add():
        nonlocal total
        total += step
        return add

    return add


@pytest.mark.parametrize("given", [Base._Base__hidden, recursive, counter, counter(1), lambda x=1: x + 1])
def test_functions_are_proven_outside_their_module(given):
    result = dynascope.verify(given)
    assert result.exact, str(result)
    assert dynascope.verify(given, python=sys.executable) == result


def test_a_constant_without_a_literal_is_not_proven():
    code = compiled("def f(): return 1.5").co_consts[0]
    code = code.replace(co_consts=tuple(len if item == 1.5 else item for item in code.co_consts))
    assert "f: not proven: at offset" in str(dynascope.verify(code))


def test_files_are_verified_by_path(tmp_path):
    path = tmp_path / "m.pyc"
    path.write_bytes(pyc(function("return a")))
    assert str(dynascope.verify(path)) == str(dynascope.verify(str(path))) == "<module>: exact\nf: exact"
    path.write_bytes(b"")
    with pytest.raises(ValueError, match=r"m\.pyc: the file is empty"):
        dynascope.verify(path)
