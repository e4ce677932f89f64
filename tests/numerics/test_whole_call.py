"""`compare` sees all that a caller can: the entry in use, what is returned and raised, and the state left."""

from collections import OrderedDict
from dataclasses import dataclass, field

import pytest
from numerics.calling import compiled, only_finding, skipping, unguarded

import dynascope

torch = pytest.importorskip("torch")
nn = torch.nn
is_compiling = torch.compiler.is_compiling
pytestmark = pytest.mark.usefixtures("own_temporary_folder")


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.gain, self.negates = nn.Linear(2, 2), 2.0, False

    def forward(self, x):
        y = self.inner(x) * self.gain
        return -y if self.negates else y


def halve(module, args, output):
    return output / 2


@pytest.mark.parametrize(
    ("change", "words", "line"),
    [
        (
            lambda m: m.inner.register_forward_hook(halve),
            "the forward hook halve was added to self.inner",
            "def halve",
        ),
        (lambda m: setattr(m, "gain", 3.0), "self.gain is 3.0, and was 2.0", "y = self.inner(x) * self.gain"),
        (lambda m: setattr(m, "negates", True), "self.negates is True, and was False", "return -y if"),
        (
            lambda m: setattr(m.inner, "forward", torch.sin),
            "self.inner.forward was set on the object",
            "y = self",
        ),
    ],
)
def test_a_stale_entry_and_what_changed(source_of, change, words, line):
    model, x = Scaled(), torch.ones(2)
    fast = unguarded(model)
    before = fast(x)
    assert dynascope.compare(fast, x).ok
    change(model)
    finding = only_finding(fast, x)
    assert (finding.kind, "a guard is missing" in finding.message) == ("stale", True)
    assert words in finding.details[0]
    assert source_of(finding).startswith(line)
    assert torch.equal(fast(x), before) and not torch.equal(model(x), before)


def test_a_stale_entry_after_a_setting_changed():
    def total(x):
        return x @ x

    fast, x = unguarded(total), torch.randn(3, 3)
    fast(x)
    with torch.autocast("cpu"):
        result = dynascope.compare(fast, x)
    assert result.ok or "autocast on cpu is True, and was False" in result.findings[0].details[0]
    with torch.autocast("cpu"):
        assert result.ok == (fast(x).dtype == torch.bfloat16)


def test_its_own_compilations_are_not_the_programs_recompiles(capture):
    fast = compiled(lambda x: x * 2, fullgraph=True)
    with capture() as run:
        fast(torch.ones(2))
        assert dynascope.compare(fast, torch.ones(2)).ok
        assert dynascope.compare(fast, torch.ones(2, dtype=torch.int32)).ok
        fast(torch.ones(2, dtype=torch.float64))
    (recompile,) = run.recording.recompiles
    assert [(failure.kind, failure.entry) for failure in recompile.failures] == [("dtype", "0/0")]


@dataclass
class Log:
    names: list = field(default_factory=list)
    table: OrderedDict = field(default_factory=lambda: OrderedDict(a=1, b=2))
    last: object = None


def appends(log, x):
    if not is_compiling():
        log.names.append("seen")
    return x + 1


def reorders(log, x):
    if not is_compiling():
        log.table.move_to_end("a")
    return x + 1


def keeps(log, x):
    log.last = x * (2 if is_compiling() else 3)
    return x + 1


def counts(log, x):
    y = x + 1
    return y, {"steps": 1 if is_compiling() else 2}


def checks(log, x):
    if not is_compiling():
        raise ValueError("too small")
    return x + 1


@pytest.mark.parametrize(
    ("function", "kind", "words", "line"),
    [
        (
            appends,
            "state",
            "log.names is a list of length 0, where in eager it is a list of length 1",
            "log.names.append",
        ),
        (
            reorders,
            "state",
            "with 'a', 'b', where in eager it is an OrderedDict with 'b', 'a'",
            "log.table.move_to_end",
        ),
        (keeps, "divergence", "the new value of log.last[0] is 2 where eager gives 3", "log.last = x *"),
        (counts, "result", "result[1]['steps'] is 1, where eager gives 2", "return y, {"),
        (
            checks,
            "exception",
            "raises nothing, where eager raises ValueError (too small)",
            "raise ValueError",
        ),
    ],
)
def test_pythons_side(source_of, function, kind, words, line):
    log = Log()
    finding = only_finding(compiled(function), log, torch.ones(2))
    assert (finding.kind, finding.stage) == (kind, "captured")
    assert words in finding.message
    assert source_of(finding).startswith(line)
    assert any("Dynamo's trace" in text for text in finding.details) == (
        function in (appends, reorders, checks)
    )
    assert log == Log()


CALLS = 0


def test_state_that_both_leave_alike_is_no_finding_and_is_put_back():
    import time

    seen, log = [], Log()

    def step(log, x):
        global CALLS
        CALLS += 1
        seen.append(x.sum())
        log.last = time.time()
        return x * CALLS, x.mean().item()

    assert dynascope.compare(compiled(step), log, torch.randn(3)).ok
    assert (CALLS, seen, log) == (0, [], Log())


def test_a_dropped_custom_backward(source_of):
    class Through(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.round()

        @staticmethod
        def backward(ctx, gradient):
            return gradient

    def quantise(x):
        rounded = x.round() if is_compiling() else Through.apply(x)
        return (rounded * 3).sum()

    finding = only_finding(compiled(quantise), torch.randn(3, requires_grad=True))
    assert finding.message.startswith("the custom backward of Through was dropped: the gradient of x")
    assert source_of(finding).startswith("rounded =")
    assert "apply" not in vars(Through)


def test_an_exception_that_both_raise_is_raised():
    def pick(x, index):
        return x[index]

    with pytest.raises(IndexError):
        dynascope.compare(compiled(pick), torch.ones(2), torch.tensor([5]))


@pytest.mark.parametrize("earlier", [None, 4, 3], ids=["no entry", "another entry", "an entry from disk"])
def test_a_stale_graph_in_the_cache_on_disk(source_of, monkeypatch, tmp_path, earlier):
    from torch._inductor import decomposition

    def shift(x):
        y = x.sin()
        z = torch.nn.functional.hardswish(y)
        return z.cos()

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    fast, x = torch.compile(shift), torch.ones(3)
    with monkeypatch.context() as patched:  # The cache's key does not cover decompositions.
        patched.setitem(decomposition.decompositions, torch.ops.aten.hardswish.default, lambda x: x + 5)
        decomposition.fast_random_decomps.cache_clear()
        fast(torch.ones(3))
    decomposition.fast_random_decomps.cache_clear()
    torch.compiler.reset()
    with torch._dynamo.config.patch(automatic_dynamic_shapes=False):
        if earlier:
            fast(torch.ones(earlier))
        finding = only_finding(fast, x)
    assert finding.message.startswith("torch's cache on disk holds stale code")
    assert "computes aten.add.Tensor(_, 5) where a fresh one has aten.add.Tensor(_, 3)" in finding.details[0]
    assert source_of(finding).startswith("z = ")


def is_supported():
    try:
        {"traced": 1}["traced" if is_compiling() else "eager"]
    except KeyError:
        return False
    return True


def forks(x):
    if is_compiling():
        x = x.clone()
    y = x.sin()
    if is_supported():
        return y * 10
    return y + 1


def adds(x):
    y = x.sin()
    if is_compiling():
        y = y * 2
    return y + 1


def rounds(x):
    if is_compiling():
        x = x.clone()
    return x.sin() * (2 + is_compiling())


@pytest.mark.parametrize(
    ("function", "line", "words"),
    [
        (forks, '{"traced": 1}', "eager raises KeyError and goes on to line"),
        (adds, "if is_compiling():", "where Dynamo's trace goes on to line"),
        (rounds, "return x.sin()", "found by matching the values"),
    ],
)
def test_a_branch_is_blamed_only_if_it_leads_to_the_wrong_value(source_of, function, line, words):
    finding = only_finding(compiled(function), torch.ones(2))
    assert ("another branch" in finding.message) == (function is not rounds)
    assert source_of(finding).startswith(line)
    assert words in finding.details[0]


def test_one_tensor_object_for_a_tensor_and_its_view(source_of):
    def turn(x):
        base = x + 1
        same = base.view(2, 3)
        torch.compiler.disable(lambda t: t.t_())(same)
        return base * 2

    finding = only_finding(torch.compile(turn, backend=skipping("view")), torch.ones(2, 3))
    assert finding.message.startswith("a graph returns one tensor object twice")
    assert source_of(finding) == "same = base.view(2, 3)"
