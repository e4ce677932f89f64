"""The readers agree with CPython on sound input, and refuse the rest in one line."""

import argparse
import ast
import dis
import inspect
import marshal
import py_compile
import random
import struct
import sys
from pathlib import Path

import pytest
from bytecode.pyc_files import HEADER, compiled, nested_code, pyc, pyc_with_constant, word

from dynascope import _core
from dynascope.decompiler import source_maps

SOURCE = "def f(a, b=1.5):\n    'Text.'\n    assert a\n    return [a + b for b in (1, 2**70)]\n"


def header_of(magic):
    return struct.pack("<H", magic) + b"\r\n" + bytes(12) + marshal.dumps(compiled("x = 1"))


def doubling_tuples(levels):
    """Each tuple holds the one inside it twice, the second time by reference."""
    return b"\xa9\x02" * levels + b"\xe9" + word(7) + b"".join(b"r" + word(n) for n in range(levels, 0, -1))


def doubling_code(levels):
    code = compiled("x = 1")
    for _ in range(levels):
        twice = compiled("x = 'inner'; y = 'inner'")
        code = twice.replace(co_consts=tuple(code if item == "inner" else item for item in twice.co_consts))
    return code


def chain_of_references(length):
    """Flat to read, but each tuple holds the one before it."""
    links = b"".join(b"\xa9\x01r" + word(index) for index in range(length))
    return b"(" + word(length + 1) + b"\xa9\x00" + links


BAD_FILES = {
    "empty": (b"", "empty"),
    "source": (b"import os\nprint(os.sep)\n", "Python source"),
    "source with CRLF": (b"##\r\nimport os\r\n", "Python source"),
    "noise": (bytes(range(256)), "not a .pyc file"),
    "part of a header": (HEADER[:9], "truncated"),
    "header alone": (HEADER, "truncated"),
    "unknown flags": (HEADER[:4] + b"\x09" + pyc("x = 1")[5:], "unknown flags"),
    "2.7": (header_of(62211), "Python 2.7"),
    "3.8": (header_of(3413), "Python 3.8"),
    "3.9": (header_of(3425), "Python 3.9"),
    "3.16": (header_of(3700), "Python 3.16"),
    "3.14 alpha": (header_of(3608), "pre-release of Python 3.14"),
    "no code": (HEADER + marshal.dumps((1, 2)), "no code object"),
    "unknown type": (pyc_with_constant(b"?"), "unknown type"),
    "cycle": (pyc_with_constant(b"\xa9\x01r" + word(0)), "cyclic"),
    "dangling reference": (pyc_with_constant(b"r" + word(5)), "reference"),
    "long tuple": (pyc_with_constant(b"(" + word(2**31 - 1)), "length"),
    "long tuples in each other": (pyc_with_constant((b"(" + word(10**5)) * 300 + b"N" * 10**5), "length"),
    "long string": (pyc_with_constant(b"u" + word(2**31 - 1)), "length"),
    "negative length": (pyc_with_constant(b"s" + word(-1)), "length"),
    "long integer": (pyc_with_constant(b"l" + word(-(2**31))), "length"),
    "bad digit": (pyc_with_constant(b"l" + word(1) + b"\xff\xff"), "digit"),
    "bad UTF-8": (pyc_with_constant(b"u" + word(2) + b"\xc0\x80"), "UTF-8"),
    "deep tuples": (pyc_with_constant(b")\x01" * 10**6 + b"N"), "limit of 400"),
    "deep by reference": (pyc_with_constant(chain_of_references(500)), "limit of 400"),
    "code for a field": (HEADER + (b"c" + bytes(20 if sys.version_info >= (3, 11) else 24)) * 10**5, "type"),
    "exponential tuples": (pyc_with_constant(doubling_tuples(60)), "expand past the limit"),
    "exponential code": (pyc(doubling_code(22)), "expand past the limit"),
    "too many arguments": (HEADER + b"c" + word(9) + marshal.dumps(compiled("x = 1"), 2)[5:], "arguments"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_bad_file_gets_one_line(command, name):
    content, cause = BAD_FILES[name]
    result = command("bad.pyc", files={"bad.pyc": content})
    (line,) = result.err.splitlines()
    assert (result.status, result.out) == (1, "")
    assert line.startswith("bad.pyc: ") and cause in line


def test_modest_sharing_is_ordinary(command):
    result = command("m.pyc", files={"m.pyc": pyc_with_constant(doubling_tuples(2))})
    assert (result.status, result.out) == (0, "x = (7, 7), (7, 7)\n")


def test_every_truncation_is_refused():
    data = pyc(SOURCE)
    for length in range(len(data)):
        with pytest.raises(_core.FormatError):
            _core.read_pyc(data[:length])


def test_damaged_files_are_refused_or_give_text_that_parses():
    sound, randomness, readable = pyc(inspect.getsource(argparse._copy_items) + SOURCE), random.Random(0), 0
    for _ in range(3000):
        data = bytearray(sound)
        for _ in range(randomness.randint(1, 3)):
            data[randomness.randrange(16, len(data))] = randomness.randrange(256)
        try:
            code = _core.read_pyc(bytes(data))
        except _core.FormatError:
            continue
        ast.parse(_core.decompile(code).utf8)
        readable += 1
    assert readable > 300


@pytest.mark.parametrize("mode", py_compile.PycInvalidationMode)
@pytest.mark.parametrize("level", [0, 1, 2])
def test_hash_based_and_optimised_files_are_ordinary(command, mode, level):
    Path("m.py").write_text(SOURCE)
    py_compile.compile("m.py", "m.pyc", optimize=level, invalidation_mode=mode)
    result = command("m.pyc", "--verify")
    assert result.status == 0, result.err
    assert ("assert" in result.out, "Text." in result.out) == (level < 1, level < 2)


@pytest.mark.parametrize("marshal_version", range(marshal.version + 1))
def test_files_and_live_objects_read_alike(marshal_version):
    numbers = [2**63, -(2**63), 2**63 - 1, -(3**200), 2**31, -0.0, 1e300, 2.5j]
    code = compiled(f"x = ({str(numbers)[1:-1]}, 'é\\udc80', b'\\xff', ..., None)\ny = x in {{1, 2}}")
    live = _core.read_live_code(code, _core.version_of_magic(HEADER), repr)
    assert _core.verify(live, _core.read_pyc(HEADER + marshal.dumps(code, marshal_version)))[0][2] is None


def test_instructions_agree_with_dis():
    for code in nested_code(compiled(inspect.getsource(argparse))):
        expected, start = [], None
        for instruction in dis.get_instructions(code):
            start = instruction.offset if start is None else start
            if instruction.opname != "EXTENDED_ARG":
                expected.append((start, instruction))
                start = None
        for (offset, text), (start, instruction) in zip(source_maps.listing(code), expected, strict=True):
            assert (offset, text.split()[0]) == (start, instruction.opname)
            if instruction.opcode in dis.hasjrel + dis.hasjabs:
                assert text.endswith(f" {instruction.argval})")
            elif instruction.opcode in dis.hasname + dis.hasfree:
                assert text.endswith(f"({instruction.argval})")
