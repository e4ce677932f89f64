"""`dynascope.explore` in a terminal."""

import gc
import weakref

import pytest

import dynascope
from dynascope.recording import DumpError


def toy_example(a, b):
    x = a / (a.abs() + 1)
    if b.sum() < 0:
        b = b * -1
    return x * b


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_a_function_needs_no_capture(torch, backend):
    compiled = torch.compile(toy_example, backend=backend)
    compiled(torch.ones(3), torch.ones(3))
    tree = str(dynascope.explore(compiled))
    in_order = [
        "toy_example (test_explore.py:",
        "cache entry 0",
        "check_tensor(L['a']",
        "transformed code",
        "graph __compiled_fn_",
        "l_a_.abs()",
        "resume function toy_example (after line",
        "l_x_ * l_b_",
        "need a capture",
    ]
    positions = [tree.index(text) for text in in_order]
    assert positions == sorted(positions)
    assert "(not compiled)" in tree  # The branch that was not taken.
    assert str(dynascope.explain.interactive_explain(toy_example)) == tree


def test_a_module_is_shown_and_neither_run_nor_kept(torch):
    class Net(torch.nn.Module):
        def forward(self, x):
            return x.tanh()

    net = Net()
    compiled = torch.compile(net, backend="eager")
    compiled(torch.ones(2))
    with torch.compiler.set_stance("fail_on_recompile"):
        view = dynascope.explore(compiled)
        compiled(torch.ones(2))
    reference = weakref.ref(net)
    del net, compiled
    gc.collect()
    assert reference() is None
    assert "l_x_.tanh()" in str(view)


def test_inside_a_capture_it_adds_nothing_to_the_dump(torch, capture):
    with capture() as run:
        compiled = torch.compile(toy_example, backend="eager")
        compiled(torch.ones(3), torch.ones(3))
        assert "l_a_.abs()" in str(dynascope.explore(compiled))
    assert len(run.names("__transformed_code_*")) == len(run.recording.compilations) == 2


def test_a_function_that_was_never_called_says_so(torch):
    assert "call it first" in str(dynascope.explore(torch.compile(toy_example)))


def test_control_characters_do_nothing_to_the_terminal(torch):
    def f(x):
        return x + 1

    f.__qualname__ = "\x1b[2Jf"
    assert str(dynascope.explore(f)).startswith(r"\x1b[2Jf")


def test_a_dump_prints_as_a_tree(training):
    tree = str(dynascope.explore(training.root)).split("\n")
    assert [line.split()[1] for line in tree if line.startswith(("├", "└"))] == ["step", "scale"]
    assert any("cache entry 1" in line and "[3] -> [5]" in line for line in tree)


def test_other_things_are_refused_by_name(tmp_path):
    with pytest.raises(TypeError, match="not int"):
        dynascope.explore(3)
    with pytest.raises(DumpError, match="does not exist"):
        dynascope.explore(tmp_path / "gone")
