"""Custom operators that break their schema or their fake, or that keep state of their own."""

import itertools
import queue
import random
import statistics
import threading

import pytest
from numerics.calling import compiled, only_finding

import dynascope

torch = pytest.importorskip("torch")
np = pytest.importorskip("numpy")
pytestmark = pytest.mark.usefixtures("own_temporary_folder")
numbers = itertools.count()


def operator(kernel, schema="(Tensor x) -> Tensor", fake=lambda x, *_: torch.empty_like(x)):
    made = torch.library.custom_op(f"own::op{next(numbers)}", kernel, mutates_args=(), schema=schema)
    made.register_fake(fake)
    return made


@pytest.mark.parametrize("view", [lambda t: t, lambda t: t.numpy()], ids=["by torch", "as a C kernel does"])
def test_an_undeclared_write_to_a_buffer_is_put_back(view):
    def add_up(x, total):
        view(total)[:] += view(x)
        return x * 2

    op, total = operator(add_up, "(Tensor x, Tensor total) -> Tensor"), torch.zeros(3)
    assert dynascope.compare(compiled(lambda x: op(x.sin(), total) + 1), torch.ones(3)).ok
    assert not total.any()


def draws():
    own, bits = torch.Generator(), np.random.default_rng(0)
    start = bits.bit_generator.state
    return {
        "own": (lambda: own.manual_seed(0), lambda x: x + torch.rand(3, generator=own)),
        "bits": (lambda: setattr(bits.bit_generator, "state", start), lambda x: x + bits.random()),
        "NumPy's random generator": (lambda: np.random.seed(0), lambda x: x + np.random.rand()),
        "Python's random generator": (lambda: random.seed(0), lambda x: x + random.random()),
    }


@pytest.mark.parametrize("name", draws())
def test_an_operators_own_draws_are_left_to_the_job(capture, name):
    seed, kernel = draws()[name]
    op, x = operator(kernel), torch.ones(3)
    seed()
    wanted = [op(x).sin().tolist() for _ in range(4)]
    seed()
    with capture(numerics=True) as run:
        fast = compiled(lambda x: op(x).sin())
        got = [fast(x).tolist() for _ in range(3)]
    result = dynascope.compare(fast, x)
    assert [*got, fast(x).tolist()] == wanted
    assert (run.recording.findings, result.findings, result.ok) == ([], [], False)
    (note,) = run.recording.checks[0].notes
    assert note.startswith("not compared: the custom operator own.") and note.endswith(f"draws from {name}")


def test_a_fake_of_another_shape(capture, source_of):
    half = operator(lambda x: x[:, :2].clone())

    def mean(x):
        y = half(x)
        return y.sum(1) / y.shape[1]

    with capture(numerics=True) as run:
        compiled(mean)(torch.ones(3, 4))
    for finding in (*run.recording.findings, only_finding(compiled(mean), torch.ones(3, 4))):
        assert finding.message.endswith("gives float32[3, 4], where the operator gives float32[3, 2]")
        assert source_of(finding) == "y = half(x)"
    assert len(run.recording.findings) == 1


def test_a_fake_of_another_dtype_on_inductor(source_of):
    widen = operator(lambda x: x.double())

    def shifted(x):
        y = widen(x)
        return y + 1

    finding = dynascope.compare(shifted, torch.ones(3)).findings[0]
    assert finding.message.endswith("gives float32[3], where the operator gives float64[3]")
    assert source_of(finding) == "y = widen(x)"


def test_a_right_fake_with_dynamic_sizes():
    twice = operator(lambda x: torch.cat([x, x]), fake=lambda x: x.new_empty(2 * x.shape[0]))
    assert dynascope.compare(compiled(lambda x: twice(x).sin(), dynamic=True), torch.ones(3)).ok


def test_an_effect_that_the_compiler_drops(source_of):
    log = []

    def record(x):
        log.append(x.shape)
        return x.clone()

    op = operator(record)

    def step(x):
        op(x)
        return x + 1

    result = dynascope.compare(compiled(step), torch.ones(3))
    (finding,) = result.lesser_findings
    assert (
        finding.message == "after the call log is a list of length 0, where in eager it is a list of length 1"
    )
    assert (source_of(finding), log) == ("log.append(x.shape)", [])
    kept = dynascope.compare(compiled(lambda x: op(x) + 1), torch.ones(3))
    assert (kept.ok, kept.lesser_findings, log) == (True, [], [])


def test_a_result_that_is_reshaped_in_place_does_not_shame_its_fake():
    twice = operator(lambda x: x * 2)
    assert dynascope.compare(compiled(lambda x: twice(x).unsqueeze_(0) + 1), torch.ones(3)).ok


def test_another_threads_draws_are_not_put_back(capture):
    requests, answers, drawn = queue.SimpleQueue(), queue.SimpleQueue(), []

    def load():
        while requests.get():
            answers.put(drawn.append(random.random()))

    def wait(x):
        requests.put(True)
        answers.get()
        return x * 2

    op, loader = operator(wait), threading.Thread(target=load, daemon=True)
    loader.start()
    with capture(numerics=True) as run:
        fast = compiled(lambda x: op(x).sin())
        for _ in range(3):
            fast(torch.ones(3))
    requests.put(False)
    assert len(set(drawn)) == len(drawn) > 3
    assert run.recording.checks[0].compared == 3


def test_an_operator_that_the_call_does_not_use_is_left_alone():
    lazy = torch.nn.LazyLinear(3)
    unused = operator(lambda x: lazy(x))
    assert dynascope.compare(compiled(lambda x: x + 1), torch.ones(3)).ok
    assert unused(torch.ones(3)).shape == (3,)


def importing(x):
    from numpy.random import rand

    return x + rand()


uniform = np.random.uniform


@pytest.mark.parametrize(
    "kernel", [importing, lambda x: x + uniform(), lambda x: x + statistics.NormalDist().samples(1)[0]]
)
def test_draws_of_a_librarys_operator_are_left_to_the_job(capture, kernel):
    def job(function):
        random.seed(0), np.random.seed(0)
        return [function(torch.ones(3)).tolist() for _ in range(3)]

    library = torch.library.Library("drawing", "DEF")
    try:
        library.define("draw(Tensor x) -> Tensor")
        library.impl("draw", kernel, "CPU")
        library.impl("draw", torch.empty_like, "Meta")
        with capture(numerics=True) as run:
            got = job(compiled(lambda x: torch.ops.drawing.draw(x)))
    finally:
        library._destroy()
    assert got == job(kernel)
    assert run.recording.checks[0].notes[0].endswith("random generator")
