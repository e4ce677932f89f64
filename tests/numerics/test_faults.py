"""What goes wrong during a check is put down to whoever caused it, and never reaches the job unasked."""

import logging
import signal
import threading
import warnings

import pytest

torch = pytest.importorskip("torch")


def checked(function, backend="aot_eager"):
    return torch.compile(function, backend=backend)


def on_replay(action):
    """A compiled function that calls `action` when its graph runs for the second time."""
    calls = []

    @torch.compiler.allow_in_graph
    def operator(x):
        if type(x) is torch.Tensor:
            calls.append(x)
            if len(calls) == 2:
                action()
        return x + 1

    return checked(lambda x: operator(x), "eager")


def test_freed_weights_are_named_and_not_read(capture):
    weight, compiled = torch.ones(64, requires_grad=True), checked(lambda x, weight: (x + weight).sqrt())
    with capture(numerics=True, numerics_calls=1) as run:
        for x in (1.0, -1.0):  # The second has a gradient of 0 / 0, which only a replay could trace.
            weight.untyped_storage().resize_(weight.nbytes)
            weight.data.fill_(1)
            y = compiled(torch.full((64,), x), weight)
            weight.untyped_storage().resize_(0)
            y.backward(torch.zeros(64))
    (finding,) = run.recording.findings
    assert "could not be traced: the memory of weight has been freed" in finding.message


def test_an_input_that_is_freed_already(capture):
    freed = torch.ones(1024)
    with capture(numerics=True) as run:
        compiled = checked(lambda x: x.detach(), "eager")
        compiled(freed)
        freed.untyped_storage().resize_(0)
        compiled(freed)
    assert "the memory of x has been freed" in run.recording.checks[-1].notes[0]


def test_a_replay_that_fails_is_not_compared(capture):
    with capture(numerics=True) as run:
        on_replay(lambda: 1 / 0)(torch.ones(2))
    (check,) = run.recording.checks
    assert check.notes == ["not compared: running it again failed with ZeroDivisionError: division by zero"]


@pytest.mark.parametrize(
    "place",
    [
        "judge._plainly_close",
        "lenses.Fill.call",
        "call.copy_all",
        "watch._unfit_for_replay",
        "watch._symptoms",
        "attaching._footprint",
        "attaching._Hooks._with_switch",
    ],
)
def test_a_fault_of_ours_is_a_fault(capture, monkeypatch, place):
    monkeypatch.delenv("DYNASCOPE_STRICT")
    monkeypatch.setattr(f"dynascope.numerics.{place}", lambda: None)
    with pytest.warns(RuntimeWarning, match="dynascope failed"), capture(numerics=True) as run:
        assert checked(lambda x: x + 1)(torch.ones(2)).tolist() == [2, 2]
    assert "TypeError" in run.recording.faults[0].message
    assert [note for check in run.recording.checks for note in check.notes] == []


def test_a_signal_handlers_exception_gets_through(capture, monkeypatch):
    def time_out(number, frame):
        raise TimeoutError

    monkeypatch.delenv("DYNASCOPE_STRICT")
    before = signal.signal(signal.SIGINT, time_out)
    try:
        with capture(numerics=True) as run, pytest.raises(TimeoutError):
            on_replay(lambda: signal.raise_signal(signal.SIGINT))(torch.ones(2))
    finally:
        signal.signal(signal.SIGINT, before)
    assert run.recording.faults == []


def test_only_the_checks_own_thread_is_silenced(capture, caplog):
    def say(text):
        logging.getLogger("job").warning(text)
        warnings.warn(text, stacklevel=1)

    def in_both_threads():
        say("again")
        other = threading.Thread(target=say, args=["meanwhile"])
        other.start()
        other.join()

    with pytest.warns(UserWarning, match="meanwhile") as warned, capture(numerics=True):
        on_replay(in_both_threads)(torch.ones(2))
    assert [record.message for record in caplog.records if record.name == "job"] == ["meanwhile"]
    assert "again" not in [str(warning.message) for warning in warned]
