"""Counts are exact. Time is that of a fake clock, which moves only when the program says so."""

import gc
import json
import signal
import threading
import weakref

import pytest

from dynascope.recording import load

torch = pytest.importorskip("torch")


class Clock:
    now = 0

    def __call__(self):
        return self.now


clock = Clock()


@torch.compiler.disable
def spend(milliseconds):
    clock.now += milliseconds * 10**6


@torch.library.custom_op("profiled::work", mutates_args=())
def work(x: torch.Tensor, forward: int, backward: int) -> torch.Tensor:
    clock.now += forward * 10**6
    return x.clone()


work.register_fake(lambda x, forward, backward: torch.empty_like(x))
work.register_autograd(
    lambda ctx, gradient: (work(gradient, ctx.backward_ms, 0), None, None),
    setup_context=lambda ctx, inputs, output: setattr(ctx, "backward_ms", inputs[2]),
)


@pytest.fixture
def profile(capture, monkeypatch):
    from dynascope.profiling.observer import Profiling

    monkeypatch.setattr(Profiling, "clock", clock)
    return lambda **options: capture(profile=True, **options)


def parts(run, position=0):
    """Runs and milliseconds of the parts that took any time."""
    found = run.recording.profiles[position].parts
    return sorted((s.kind, s.direction, s.runs, round(s.seconds * 1e3)) for s in found if s.seconds)


def step(x, slow=30):
    y = work(x, 2, 4)
    spend(1)
    z = work(y, 3, 0)
    spend(slow)
    return z.sum()


def train(function, steps=11, **keywords):
    x = torch.ones(4, requires_grad=True)
    for _ in range(steps):
        function(x, **keywords).backward()
        spend(7)


def test_each_part_gets_its_own_time(profile, say):
    with profile() as run:
        train(torch.compile(step, backend="aot_eager"))
    assert parts(run) == [
        ("break", "", 10, 10),
        ("break", "", 10, 300),
        ("graph", "backward", 10, 40),
        ("graph", "forward", 10, 20),
        ("graph", "forward", 10, 30),
    ]
    (found,) = run.recording.profiles
    assert (found.function, found.calls, found.warm_up_calls) == ("step", 10, 1)
    assert (found.seconds, found.warm_up_seconds, found.between_seconds) == pytest.approx((0.4, 0.04, 0.063))
    assert found.timing.median == pytest.approx(0.036, rel=0.02)
    assert sum(span.seconds for span in found.step) == pytest.approx(0.04)

    status, text = say("why", run.root)
    assert (status, text.splitlines()[0]) == (0, "78% of step's time is outside compiled graphs")
    breaks = text.partition("Graph breaks")[2]
    assert breaks.index("75% of step's time") < breaks.index("spend(slow)") < breaks.index("spend(1)")
    line = step.__code__.co_firstlineno + 4
    assert "30.0 ms a call, 75% of step's time" in say("why", run.root, f"test_profile.py:{line}")[1]


def test_the_budget(profile, capture, say):
    with profile() as run:
        train(torch.compile(step, backend="aot_eager"))
    assert say("why", run.root, "--min-compiled", "22")[0] == 0
    status, text = say("why", run.root, "--min-compiled", "23")
    assert (status, "22.5% of the time is in graphs" in text) == (1, True)
    with capture() as plain:
        train(torch.compile(step, backend="aot_eager"), 1)
    assert say("why", plain.root, "--min-compiled", "1")[0] == 2


def test_each_call_of_a_kernel_is_told_apart(profile):
    def layers(x, w):
        return work(work((x @ w).relu(), 2, 0) @ w, 5, 0)

    with profile() as run:
        for _ in range(4):
            torch.compile(layers)(torch.ones(4, 4), torch.ones(4, 4))
    kernels = {
        s.kernel: (s.runs, round(s.seconds * 1e3)) for s in run.recording.profiles[0].parts if s.kernel
    }
    assert kernels.keys() == {kernel.name for kernel in run.recording.graphs[0].kernels}
    assert kernels["extern_kernels.mm#2"] == (3, 0)
    assert [kernels[f"torch.ops.profiled.work.default{n}"] for n in ("", "#2")] == [(3, 6), (3, 15)]


def test_guards_entries_and_the_fall_back_past_the_limit(profile, say):
    def scale(x, name):
        return work(x, 1, 0) * len(name)

    fast = torch.compile(scale, backend="eager")
    with profile() as run, torch._dynamo.config.patch(recompile_limit=2):
        for name in ["a", "bb", "ccc"] + ["a"] * 5 + ["bb"] * 3 + ["ccc", "dddd"] * 2:
            fast(torch.ones(2), name)
    counts = {(s.kind, s.name): s.runs for s in run.recording.profiles[0].parts}
    assert (counts["frame", "0/0"], counts["frame", "0/1"], counts["guards", "scale_0"]) == (5, 3, 8)
    assert ("fallback", "", 4, 4) in parts(run)
    text = say("why", run.root)[1]
    assert "scale run eagerly, as no cache entry fits" in text
    assert "33% of scale's time" in text.partition("Recompiles")[2]


def test_time_in_guards(profile):
    fast = torch.compile(lambda x: x * 2, backend="eager")
    with profile() as run:
        fast(torch.ones(2))
        (entry,) = torch._dynamo.eval_frame._debug_get_cache_entry_list(fast.__wrapped__.__code__)
        root = entry.guard_manager.root
        root.add_lambda_guard(
            lambda _: spend.__wrapped__(3) or True, [], *[None] * ("arg2" in root.add_lambda_guard.__doc__)
        )
        for _ in range(5):
            fast(torch.ones(2))
    assert parts(run) == [("guards", "", 5, 15)]


def test_a_function_that_runs_eagerly_around_a_compiled_one(profile, say):
    def block(x):
        return work(x, 1, 0)

    def loop(x):
        for _ in range(3):
            spend(4)
            x = block(x)
        return x

    with profile() as run:
        for _ in range(3):
            torch.compile(loop, backend="eager")(torch.ones(2))
    answer = json.loads(say("why", run.root, "--json")[1])
    assert [(cost["kind"], cost["share"]) for cost in answer["profile"][0]["parts"][:2]] == [
        ("skip", pytest.approx(0.8)),
        ("graph", pytest.approx(0.2)),
    ]
    assert answer["breaks"][0]["share"] == "80% of loop's time"


def test_modules_threads_and_exceptions(profile):
    class Net(torch.nn.Module):
        def forward(self, x, index):
            return work(x, 1, 0)[index]

    fast = torch.compile(Net(), backend="eager")
    with profile() as run:
        fast(torch.ones(2), torch.tensor([0]))
        with pytest.raises(IndexError):
            fast(torch.ones(2), torch.tensor([9]))
        for _ in range(100):
            thread = threading.Thread(target=fast, args=(torch.ones(2), torch.tensor([1])))
            thread.start()
            thread.join()
    assert [(found.function, found.calls) for found in run.recording.profiles] == [("Net.forward", 101)]
    assert parts(run) == [("graph", "forward", 101, 101)]


def test_the_numerics_checks_are_not_counted(profile):
    with profile(numerics=True) as run:
        train(torch.compile(step, backend="aot_eager"))
    assert run.recording.profiles[0].seconds == pytest.approx(0.4)
    assert sum(check.compared for check in run.recording.checks) > 10
    assert not [part for part in run.recording.profiles[0].parts if part.kind == "fallback"]


def test_code_from_before_the_profile_is_not_called_eager(torch, tmp_path, say):
    import dynascope

    fast = torch.compile(lambda x: x * 2, backend="eager")
    fast(torch.ones(2))
    with dynascope.prepare_debug(tmp_path, profile=True):
        for _ in range(3):
            fast(torch.ones(2))
    text = say("why", tmp_path)[1]
    assert "only partly measured" in text.splitlines()[0]
    assert say("why", tmp_path, "--min-compiled", "50")[0] == 2


def test_one_very_long_call_is_added_up_in_stretches(profile):
    def block(x):
        return x + 1

    def forever(x):
        for _ in range(12_000):
            spend(1)
            x = block(x)
        return x

    with profile() as run:
        torch.compile(forever, backend="eager")(torch.ones(1))
    (found,) = run.recording.profiles
    assert found.seconds + found.warm_up_seconds * (not found.only_warm_up) == pytest.approx(12)
    assert len(found.step) <= 4000


def test_diff_says_what_got_slower(profile, say):
    runs = []
    for slow in (30, 31, 60):
        with profile() as run:
            train(torch.compile(step, backend="aot_eager"), slow=slow)
        runs.append(run.root)
    slower = [
        d
        for d in json.loads(say("diff", runs[0], runs[2], "--json")[1])["differences"]
        if d["stage"] == "time"
    ]
    assert [d["message"][:-11] for d in slower] == ["a call is ", "eager code at the graph break is "]
    assert slower[1]["place_b"]["source"] == "spend(slow)"
    assert "x slower" not in say("diff", runs[0], runs[1])[1] + say("diff", runs[2], runs[0])[1]


def test_an_argument_is_freed_as_early_as_without(profile):
    seen = []

    @torch.compiler.disable
    def look():
        seen.append(reference() is None)

    def outer(x):
        nonlocal reference
        y = x + 1
        torch._dynamo.graph_break()
        reference = weakref.ref(y)
        z = y * 2
        del y
        look()
        return z + 1

    def observe():
        seen.clear()
        for _ in range(3):
            torch.compile(outer, backend="eager")(torch.ones(2))
        return list(seen)

    reference = None
    gc.collect()
    plain = observe()
    with profile():
        assert observe() == plain


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_killed_job_keeps_what_was_measured(run_script, tmp_path):
    result = run_script(
        """
        import os, signal, torch, dynascope
        with dynascope.prepare_debug("dump", profile=True):
            fast = torch.compile(lambda x: x + 1, backend="eager")
            for _ in range(10):
                fast(torch.ones(2))
            os.kill(os.getpid(), signal.SIGKILL)
        """,
        check=False,
    )
    recording = load(tmp_path / "dump").recording
    assert (result.returncode, recording.complete) == (-signal.SIGKILL, False)
    assert recording.profiles[0].calls >= 1


class Device:
    """A queue of work with a clock of its own, and events that pass when it gets to them."""

    def __init__(self):
        self.free_at, self.waits = 0, 0

    def launch(self, nanoseconds):
        self.free_at = max(self.free_at, clock.now) + nanoseconds

    def event(device):
        class Event:
            def record(self):
                self.time = max(device.free_at, clock.now)

            def query(self):
                return self.time <= clock.now

            def synchronize(self):
                device.waits += not self.query()

            def elapsed_time(self, other):
                return (other.time - self.time) / 1e6

        return Event()


@pytest.mark.parametrize(("kernel_microseconds", "is_launch_bound"), [(1, True), (2000, False)])
def test_a_devices_times_are_read_without_waiting(profile, say, kernel_microseconds, is_launch_bound):
    from dynascope.capture.listeners import listeners
    from dynascope.profiling.device import DeviceSamples
    from dynascope.profiling.observer import Profiling

    device = Device()

    def launching(gm, inputs):
        def run(*args):
            clock.now += 10_000
            device.launch(kernel_microseconds * 1000)
            return gm(*args)

        return run

    def two(x):
        y = x + 1
        torch._dynamo.graph_break()
        return y * 2

    with profile() as run:
        observer = next(each for each in listeners()[0].observers if isinstance(each, Profiling))
        observer.use_device(DeviceSamples("simulated", device.event))
        for _ in range(41):
            torch.compile(two, backend=launching)(torch.ones(2))
            clock.now = max(clock.now, device.free_at)
        assert device.waits == 0
    (found,) = run.recording.profiles
    assert (found.device, found.launch_bound, found.calls) == ("simulated", is_launch_bound, 40)
    assert found.seconds / 40 == pytest.approx(21e-6 if is_launch_bound else 4010e-6, rel=0.06)
    assert ("launches are the limit" in say("why", run.root)[1]) == is_launch_bound
