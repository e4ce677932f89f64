"""What Dynamo emits decompiles to text that does the same, and that a person can read."""

import ast
import functools
import importlib
import re

import pytest
from decompiler import in_place

import dynascope

torch = pytest.importorskip("torch")
programs = importlib.import_module("decompiler.dynamo_programs")
NAMES = [name for name in vars(programs) if name.startswith("program_")]


def observe(program):
    torch.compiler.reset()
    torch.manual_seed(0)
    log = []
    result = program(functools.partial(torch.compile, backend="eager"), log)
    return repr((result, log))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NAMES)
def test_text_runs_in_place_of_dynamos_code(name):
    program = getattr(programs, name)
    try:
        expected = observe(program)
    except torch._dynamo.exc.TorchDynamoException as error:
        pytest.skip(f"plain torch.compile fails: {type(error).__name__}")
    replaced = 0
    for replacing in (in_place.rewritten_frames, in_place.resume_functions):
        with replacing() as replacements:
            observed = observe(program)
        assert replacements.faults == []
        assert observed == expected, "\n".join(map(dynascope.decompile, replacements.replaced))
        replaced += len(replacements.replaced)
    assert replaced > 0


def toy_example(a, b):
    x = a / (torch.abs(a) + 1)
    if b.sum() < 0:
        b = b * -1
    return x * b


def test_toy_example_is_short_and_shows_its_resume_arguments():
    torch.compiler.reset()
    with in_place.rewritten_frames() as replacements:
        torch.compile(toy_example, backend="eager")(torch.ones(3), torch.ones(3))
    text = dynascope.decompile(replacements.replaced[0])
    nodes = [node for statement in ast.parse(text).body[0].body for node in ast.walk(statement)]
    assert sum(isinstance(node, ast.stmt) for node in nodes) == 4, text

    calls = [node for node in nodes if isinstance(node, ast.Call)]
    resumes = [call for call in calls if re.search(r"__resume_at_\d+", ast.unparse(call.func))]
    assert len(resumes) == 2, text
    for call in resumes:
        assert re.fullmatch(r"\w+\((\[\], \[\], )?b, results\[1\]\)", ast.unparse(call)), text
