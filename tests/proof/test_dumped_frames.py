"""A dump's text is proven, and run in place of Dynamo's code it gives the same results and side effects."""

import functools
import importlib
import re

import pytest
from decompiler import in_place

import dynascope

torch = pytest.importorskip("torch")
programs = importlib.import_module("decompiler.dynamo_programs")
pytestmark = pytest.mark.filterwarnings("ignore")


def observe(program):
    torch.compiler.reset()
    torch.manual_seed(0)
    log = []
    return repr((program(functools.partial(torch.compile, backend="eager"), log), log))


@pytest.mark.parametrize("name", [name for name in vars(programs) if name.startswith("program_")])
def test_the_dumps_text_is_proven_and_runs_in_place(name, capture):
    program = getattr(programs, name)
    try:
        expected = observe(program)
    except torch._dynamo.exc.TorchDynamoException as error:
        pytest.skip(f"plain torch.compile fails: {type(error).__name__}")
    with capture() as run, in_place.rewritten_frames() as replacements:
        observed = observe(program)
    assert replacements.faults == []
    assert observed == expected
    assert all(code.co_filename.startswith(str(run.root)) for code in replacements.replaced)
    frames = [entry.transformed for entry in run.recording.compilations if entry.transformed]
    assert {frame.verdict for frame in frames} <= {"proven"}


def swap(x, pair):
    pair.left, pair.right = pair.right + x, pair.left
    return x * 2


def swapped():
    pair = programs.Thing(left=torch.ones(1), right=torch.zeros(1))
    torch.compile(swap, backend="eager")(torch.full([1], 5.0), pair)
    return pair.left.item(), pair.right.item()


def test_it_is_the_file_that_runs(capture, monkeypatch):
    text_of = in_place.text_of
    monkeypatch.setattr(
        in_place, "text_of", lambda code: re.sub(r"(?m)^ *pair.left = .*\n", "", text_of(code))
    )
    with capture(), in_place.rewritten_frames():
        assert swapped() == (1, 1)


def test_text_that_is_not_proven_gives_way_to_the_literal_text(capture, monkeypatch):
    from dynascope.capture.dynamo import rendering

    def prove_wrong_text(code, text, facts):
        return prove(code, re.sub(r"pair.right = \w+", "pair.right = pair.left", text), facts)

    prove = rendering.prove
    monkeypatch.setattr(rendering, "prove", prove_wrong_text)
    with capture() as run, in_place.rewritten_frames():
        assert swapped() == (5, 1)
    frame = run.recording.compilations[0].transformed
    assert re.fullmatch(r"not proven: at offset \d+, .* reads the attribute \(pair, 'left'\)", frame.verdict)
    assert "graph_out_0" in run.text(frame.file)


@pytest.mark.usefixtures("torch")
def test_verify_proves_a_frame_that_cannot_be_exact():
    with in_place.rewritten_frames() as replacements:
        swapped()
    result = dynascope.verify(replacements.replaced[0])
    assert (bool(result), result.exact, str(result)) == (True, False, "swap: proven")
