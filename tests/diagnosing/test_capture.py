"""Rarer paths through the observers of breaks, recompiles and times."""

import gc
import sys
import weakref

import pytest
from diagnosing.support import command, marked

import dynascope


def answer(run):
    return command("why", run.root, "--json").json


def test_the_closest_entry_gives_the_cause(torch, capture):
    compiled = torch.compile(lambda x, mode: x + len(mode), backend="eager")
    with capture() as run:
        compiled(torch.ones(2), "a")
        compiled(torch.ones(2), "b")
        compiled(torch.ones(3), "a")  # The newest entry would blame the mode again.
    assert sorted((group["subject"], group["count"]) for group in answer(run)["recompiles"]) == [
        ("mode", 1),
        ("x", 1),
    ]


def test_equal_changes_in_separate_calls_are_separate_causes(torch, capture):
    first = torch.compile(lambda x: x + 1, backend="eager")
    second = torch.compile(lambda y: y + 2, backend="eager")
    with capture() as run:
        for size in (2, 3):
            first(torch.ones(size))
            second(torch.ones(size))
    assert sorted(group["subject"] for group in answer(run)["recompiles"]) == ["x", "y"]


def test_another_backend(torch, capture):
    def function(x):
        return x + 1

    with capture() as run:
        for backend in ("eager", "aot_eager"):
            torch.compile(function, backend=backend)(torch.ones(2))
    assert [group["kind"] for group in answer(run)["recompiles"]] == ["backend"]


def test_inference_mode_is_named(torch, capture):
    compiled, x = torch.compile(lambda x: x + 1, backend="eager"), torch.ones(2)
    with capture() as run:
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                compiled(x)
    assert [(g["subject"], g["new"]) for g in answer(run)["recompiles"]] == [("inference_mode", "True")]


def test_a_decorator_shared_by_two_functions(torch, capture):
    def decorated(inner):
        return torch.compile(lambda x: inner(x), backend="eager")

    with capture() as run:
        decorated(lambda x: x + 1)(torch.ones(2))
        decorated(lambda x: x * 3)(torch.ones(2))
    assert [(g["kind"], g["subject"]) for g in answer(run)["recompiles"]] == [("wrapper", "inner")]


def test_an_entry_whose_object_was_freed(torch, capture):
    def call(x):
        class Local:
            scale = 2

        return compiled(x, Local)

    compiled, x = torch.compile(lambda x, kind: x * kind.scale, backend="eager"), torch.ones(2)
    with capture() as run:
        call(x)
        gc.collect()
        assert [failure.kind for failure in dynascope.why(compiled, x, int).entries[0].failures] == ["freed"]
        call(x)
    assert [group["kind"] for group in answer(run)["recompiles"]] == ["freed"]


def test_an_entry_from_before_the_block(torch, tmp_path):
    compiled = torch.compile(lambda x: x + 1, backend="eager")
    compiled(torch.ones(2))
    with dynascope.prepare_debug(tmp_path):
        compiled(torch.ones(3))
    (found,) = command("why", tmp_path, "--json").json["recompiles"]
    assert found["cause"] == "shape of x changed: [2] -> [3]"
    assert found["place"]["name"] == "test_capture.py"


def test_a_break_that_leaves_the_rest_of_the_function_eager(torch, capture):
    def function(x):
        y = x.sin().cos()
        try:
            print("")  # in try
        finally:
            y = y + 1
        return y

    with capture() as run:
        torch.compile(function, backend="eager")(torch.ones(2))
    (found,) = answer(run)["breaks"]
    assert (found["kind"], found["effect"], found["count"]) == ("print", "rest_eager", 1)
    assert found["place"]["line"] == marked(__file__, "in try")


def test_an_error_that_was_raised_is_not_taken_for_the_next_skip(torch, capture):
    def mismatched(x):
        return x @ torch.ones(5, 5)  # mismatch

    def generator(x):
        yield x + 1

    with capture() as run:
        with pytest.raises(RuntimeError):
            torch.compile(mismatched, backend="eager")(torch.ones(2, 2))
        list(torch.compile(generator, backend="eager")(torch.ones(2)))
    (error,) = answer(run)["errors"]
    assert (error["suppressed"], error["place"]["line"]) == (False, marked(__file__, "mismatch"))
    if sys.version_info >= (3, 11):  # Before, making a generator runs no frame for Dynamo to see.
        assert [skip["kind"] for skip in answer(run)["skips"]] == ["generator"]


def test_a_compiled_optimizer_is_blamed_on_the_users_line(torch, capture):
    weight = torch.ones(2, requires_grad=True)
    weight.grad = torch.ones(2)
    optimizer = torch.optim.SGD([weight], lr=0.1)
    step = torch.compile(optimizer.step, backend="eager")
    with capture() as run:
        for optimizer.param_groups[0]["lr"] in (0.1, 0.2):
            step()  # optimizer
    (found,), (recompile,) = answer(run)["breaks"], answer(run)["recompiles"]
    assert found["place"]["line"] == recompile["place"]["line"] == marked(__file__, "optimizer")
    assert found["inside"]["name"] == "torch/optim/optimizer.py"
    assert (found["normal"], found["remedy"]) == (True, "")
    assert (recompile["old"], recompile["new"], "lr=" in recompile["remedy"]) == ("0.1", "0.2", True)


def test_the_limit_under_fullgraph_is_an_error(torch, capture):
    compiled = torch.compile(lambda x, name: x + len(name), backend="eager", fullgraph=True)
    with capture() as run, torch._dynamo.config.patch(recompile_limit=1):
        compiled(torch.ones(2), "a")
        with pytest.raises(torch._dynamo.exc.FailOnRecompileLimitHit):
            compiled(torch.ones(2), "b")
    found = answer(run)
    assert [error["type"] for error in found["errors"]] == ["FailOnRecompileLimitHit"]
    assert (found["recompiles"][0]["hit_limit"], found["breaks"]) == (True, [])


def test_times_are_split_by_stage(torch, capture):
    with capture() as run:
        torch.compile(lambda x: x.sin(), backend="aot_eager")(
            torch.ones(2, requires_grad=True)
        ).sum().backward()
    found = answer(run)
    assert list(found["seconds"]) == ["dynamo", "aot_autograd", "backward"]
    assert found["totals"]["seconds"] == pytest.approx(sum(found["seconds"].values()))


def test_explaining_a_recompile_keeps_no_tensor_and_calls_no_repr(torch, capture):
    class Quiet:
        def __init__(self, scale):
            self.scale = scale

        def __repr__(self):
            raise AssertionError("the user's code was called")

    class Other(Quiet):
        pass

    compiled = torch.compile(lambda x, holder: x * holder.scale, backend="eager")
    with capture() as run:
        compiled(torch.ones(2), Quiet(2))
        x = torch.ones(2)
        compiled(x, Other(2))
        reference = weakref.ref(x)
        del x
        gc.collect()
        assert reference() is None
    assert answer(run)["recompiles"][0]["cause"] == "type of holder changed: Quiet -> Other"
