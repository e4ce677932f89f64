"""Events make a dump without torch, and it is whole on disk after every save."""

import random

import pytest

from dynascope.builder import events
from dynascope.builder.builder import Builder
from dynascope.recording import Location, Recording, Writer, load
from dynascope.recording.model import CompilerError, GraphBreak, Guard, Node


@pytest.fixture
def builder(tmp_path):
    builder = Builder(Writer(tmp_path, Recording()))
    builder.open()
    return builder


def compile_frame(builder, function, number, mishap=""):
    compilation = builder.apply(events.CompilationBegan(f"0/{number}", function.id)).id
    yield
    graph = builder.apply(events.GraphCaptured(f"__compiled_fn_{number}", compilation, "eager")).name
    builder.apply(events.GraphPrinted(graph, "captured", "", "x = 1\n", [Node("x", line=1)]))
    yield
    if mishap == "restart":
        builder.apply(events.GraphDiscarded(graph))
    if mishap in ("routine", "suppressed"):
        builder.apply(events.BreakMet(GraphBreak("unsupported", compilation)))
        builder.apply(events.CompilerFailed(CompilerError("Unsupported", compilation=compilation)))
        yield
        builder.apply(events.ErrorSwallowed(compilation, is_routine=mishap == "routine"))
        builder.apply(events.BreakWorsened(compilation, "frame_eager"))
    else:
        name = f"__transformed_code_{number}_for_f"
        builder.apply(events.CodeTransformed(compilation, name, f"def {name}(x):\n    return x\n"))
        builder.apply(
            events.GuardsBuilt(compilation, [Guard(f"L['x'] == {n}") for n in range(number, number + 9)])
        )
    builder.apply(events.CompilationEnded(compilation))
    yield


def test_a_kill_after_any_save_loses_nothing(builder, tmp_path):
    function, chance = builder.apply(events.FunctionSeen("f", Location("a.py", 1))), random.Random(0)
    journaled = 0
    for number in range(40):
        mishap = chance.choice(["", "", "restart", "routine", "suppressed"])
        for _ in compile_frame(builder, function, number, mishap):
            builder.save()
            dump = load(tmp_path)
            assert (dump.recording, dump.problems) == (builder.draft.recording, [])
            journaled += (tmp_path / "journal.jsonl").exists()
    assert journaled > 10
    builder.finish()
    builder.close()
    assert load(tmp_path).recording == builder.draft.recording
    assert not (tmp_path / "journal.jsonl").exists()


def grow(builder, count):
    function = builder.apply(events.FunctionSeen("f", Location("a.py", 1)))
    for number in range(count):
        for _ in compile_frame(builder, function, number):
            builder.save()


def test_the_bytes_written_stay_near_the_dumps_size(builder, tmp_path):
    grow(builder, 300)
    builder.finish()
    builder.close()
    size = sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file())
    assert builder.draft.writer.bytes_written < 3 * size
    assert "__transformed_code_299_for_f" in (tmp_path / "full_code_for_f_0.py").read_text()


def test_a_journal_that_is_cut_short_or_damaged(builder, tmp_path):
    grow(builder, 30)
    journal = tmp_path / "journal.jsonl"
    while not journal.exists():
        builder.apply(events.Noted(f"note {len(builder.draft.recording.notes)}"))
        builder.save()
    whole = journal.read_text()
    journal.write_text(whole + '[{"field": "bre')
    assert (load(tmp_path).recording, load(tmp_path).problems) == (builder.draft.recording, [])
    journal.write_text("[1]\n" + whole)
    assert load(tmp_path).damaged and "line 1 is damaged" in load(tmp_path).problems[0]


def test_side_files_are_named_after_what_they_hold(builder, tmp_path):
    grow(builder, 1)
    assert sorted(path.name for path in (tmp_path / "details").iterdir()) == [
        "__compiled_fn_0.Captured_Graph.0.nodes.json",
        "compilation.0_0.guards.json",
    ]


def test_a_log_is_ours_until_someone_edits_it(builder, tmp_path):
    for edit in (False, True):
        builder = Builder(Writer(tmp_path, Recording()))
        builder.open()
        builder.apply(events.Logged("", "a line\n"))
        builder.finish()
        builder.close()
        if edit:
            (tmp_path / "logs/other.log").write_text("a line\nmy remark\n")
        Writer(tmp_path, Recording()).clear()
        assert (tmp_path / "edited/logs.other.log").exists() == edit
