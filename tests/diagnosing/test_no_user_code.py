"""Explaining a call runs none of the user's code, and says what it could therefore not read."""

import collections
import dataclasses
import enum
import functools
import sys
import types
import weakref

import pytest

import dynascope

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def _nothing_compiled():
    torch.compiler.reset()


def asked(question, *args):
    """The answer, once it is sure that no function of this file ran for it."""
    ran = []

    def watch(frame, event, _):
        if event == "call" and frame.f_code.co_filename == __file__:
            ran.append(frame.f_code.co_name)

    sys.setprofile(watch)
    try:
        answer = question(*args)
    finally:
        sys.setprofile(None)
    assert ran == []
    return answer


def changes(answer):
    return [(f.kind, f.subject, f.old, f.new) for entry in answer.entries for f in entry.failures]


class Meta(type):
    def __getattribute__(cls, name):
        return super().__getattribute__(name)

    def __getattr__(cls, name):
        raise AttributeError(name)

    def __eq__(cls, other):
        return cls is other

    def __hash__(cls):
        return id(cls)

    def __repr__(cls):
        return "a class"


class Nosy(metaclass=Meta):
    """Has every hook by which it could notice being looked at."""

    def __getattribute__(self, name):
        return super().__getattribute__(name)

    def __getattr__(self, name):
        raise AttributeError(name)

    def __getitem__(self, key):
        return 1

    def __len__(self):
        return 1

    def __contains__(self, key):
        return True

    def __iter__(self):
        return iter(())

    def __eq__(self, other):
        return False

    def __hash__(self):
        return hash("a")

    def __bool__(self):
        return True

    def __repr__(self):
        return "nosy"

    def __call__(self):
        return 1


class Holder:
    def __init__(self, n):
        self.n = n


class Lazy:
    def __getattr__(self, name):
        if name == "n":
            return 3
        raise AttributeError(name)


class Recent(collections.OrderedDict):
    def __getitem__(self, key):
        return collections.OrderedDict.__getitem__(self, key)

    def __missing__(self, key):
        return 0


class Batch(list):
    def __getitem__(self, index):
        return list.__getitem__(self, index)


class Mode(enum.Enum):
    FAST = 1
    EXACT = 2

    def __repr__(self):
        return "mode"


class Text(str):
    def __eq__(self, other):
        return str.__eq__(self, other)

    __hash__ = str.__hash__


class Logged(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, kinds, args=(), kwargs=None):
        return super().__torch_function__(function, kinds, args, kwargs or {})

    @property
    def ndim(self):
        return 1


class Wrapper(torch.Tensor):
    @staticmethod
    def __new__(cls, inner, policy=None):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, dispatch_sizes_strides_policy=policy)

    def __init__(self, inner, policy=None):
        self.inner = inner

    def __tensor_flatten__(self):
        return ["inner"], None

    @staticmethod
    def __tensor_unflatten__(parts, *_):
        return Wrapper(parts["inner"])

    @classmethod
    def __torch_dispatch__(cls, op, kinds, args=(), kwargs=None):
        result = op(*(arg.inner if isinstance(arg, Wrapper) else arg for arg in args), **(kwargs or {}))
        return Wrapper(result) if isinstance(result, torch.Tensor) else result


@dataclasses.dataclass
class Settings:
    n: int


Pair = collections.namedtuple("Pair", "n m")
X = torch.ones(2)
READS = {
    "attribute": (lambda x, v: x * v.n, Holder(2)),
    "dataclass": (lambda x, v: x * v.n, Settings(2)),
    "named tuple": (lambda x, v: x * v.n, Pair(2, 3)),
    "absent attribute": (lambda x, v: x * hasattr(v, "m"), Holder(2)),
    "item": (lambda x, v: x * v["a"], {"a": 2}),
    "items": (lambda x, v: x * sum(v.values()), {"a": 2}),
    "membership": (lambda x, v: x * ("a" in v), {"b": 2}),
    "set": (lambda x, v: x * ("a" in v), {"b"}),
    "index": (lambda x, v: x * v[0], [2]),
    "deque": (lambda x, v: x * v[0], collections.deque([2])),
    "number": (lambda x, v: x * v, 2.5),
    "string": (lambda x, v: x * len(v), "a"),
    "none": (lambda x, v: x * (v is None), None),
    "member": (lambda x, v: x * v.value, Mode.FAST),
    "function": (lambda x, v: v(x), torch.sin),
    "defaults": (lambda x, v: v(x), lambda x, n=2, *, m=3: x * n * m),
    "tensor": (lambda x, v: x * v, torch.ones(2)),
    "module": (lambda x, v: v(x), torch.nn.Linear(2, 2)),
}


@pytest.mark.parametrize("read", READS)
def test_whatever_takes_a_values_place(read):
    function, value = READS[read]
    compiled = torch.compile(function, backend="eager", dynamic=read in ("number", "tensor"))
    compiled(X, value)
    fitting = asked(dynascope.why, compiled, X, value)
    assert fitting.verdict == f"this call would take cache entry {fitting.taken}"
    nosy = Nosy()
    others = [
        nosy,
        Nosy,
        weakref.proxy(nosy),
        Holder(nosy),
        Settings(nosy),
        Pair(nosy, 3),
        Lazy(),
        Mode.EXACT,
    ]
    others += [{"a": nosy}, {nosy: 2}, {Text("a"): 2}, Recent(b=2), types.MappingProxyType(nosy), {nosy}]
    others += [[nosy], Batch([2]), collections.deque([nosy]), Text("b"), X.as_subclass(Logged), Wrapper(X)]
    for other in others:
        (entry,) = asked(dynascope.why, compiled, X, other).entries
        assert entry.failures or entry.unread or read in ("absent attribute", "membership")


def test_a_defaultdict_gains_no_key():
    compiled = torch.compile(lambda x, v: x * v["aux"], backend="eager")
    compiled(X, collections.defaultdict(float, aux=0.5))
    weights = collections.defaultdict(float, main=1.0)
    assert changes(dynascope.why(compiled, X, weights))
    assert list(weights) == ["main"]


def test_what_a_dict_stores_is_read_past_its_hooks():
    compiled = torch.compile(lambda x, v: x * v["a"], backend="eager")
    compiled(X, Recent(a=2))
    assert changes(asked(dynascope.why, compiled, X, Recent(a=3))) == [("value", "v['a']", "2", "3")]


def test_a_value_that_only_getattr_has_is_left_open():
    compiled, holder = torch.compile(lambda x, v: x * v.n, backend="eager"), Lazy()
    holder.n = 2
    compiled(X, holder)
    answer = asked(dynascope.why, compiled, X, Lazy())
    assert answer.entries[0].unread == ("v.n",)
    assert "unless a value that was not read has changed" in answer.verdict
    assert "not read, as that would run your code: v.n" in str(answer)

    # What can be read still decides.
    assert changes(asked(dynascope.why, compiled, torch.ones(3), Lazy())) == [("shape", "x", "[2]", "[3]")]
    with torch.no_grad():
        assert changes(asked(dynascope.why, compiled, X, Lazy()))[0][:2] == ("global_state", "grad_mode")
    with torch.inference_mode():
        made_for_inference = torch.ones(2)
    assert changes(asked(dynascope.why, compiled, made_for_inference, Lazy()))[0][:2] == (
        "dispatch_keys",
        "x",
    )


def test_a_recompile_has_torchs_account_of_such_a_value(capture):
    holder = Lazy()
    holder.n = 2
    with capture() as run:
        compiled = torch.compile(lambda x, v: x * v.n, backend="eager")
        compiled(X, holder), compiled(X, Lazy())
    ((failure,),) = (recompile.failures for recompile in run.recording.recompiles)
    assert (failure.kind, failure.subject, failure.guard) == ("unread", "v.n", "L['v'].n == 2")
    assert failure.location.file == __file__


def test_a_missed_guard_under_debug_names_such_a_value(capture, capsys, monkeypatch):
    monkeypatch.setenv("PYTHONBREAKPOINT", "0")
    holder = Lazy()
    holder.n = 2
    with capture():
        compiled = torch.compile(lambda x, v: x * v.n, backend="eager")
        compiled(X, holder)
    with dynascope.debug():
        compiled(X, Lazy())
    assert "another value of v.n (not read" in capsys.readouterr().err


@pytest.mark.models
def test_a_real_model_has_no_failure_but_the_true_one():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=96, n_embd=16, n_layer=1, n_head=2, use_cache=False)
    compiled = torch.compile(transformers.GPT2LMHeadModel(config).eval(), backend="eager")
    tokens = torch.ones(1, 4, dtype=torch.long)
    compiled(tokens)
    assert dynascope.why(compiled, tokens).taken
    assert [change[0] for change in changes(dynascope.why(compiled, tokens.int()))] == ["dtype"]


def test_tensor_subclasses():
    compiled = torch.compile(lambda x: x + 1, backend="eager", dynamic=False)
    compiled(X.as_subclass(Logged))
    longer = torch.ones(3).as_subclass(Logged)
    assert changes(asked(dynascope.why, compiled, longer)) == [("shape", "x", "[2]", "[3]")]

    compiled = torch.compile(lambda x: x + 2, backend="eager", dynamic=False)
    compiled(Wrapper(X))
    assert ("shape", "x", "[2]", "[3]") in changes(asked(dynascope.why, compiled, Wrapper(torch.ones(3))))
    assert "x" in asked(dynascope.why, compiled, Wrapper(X, "sizes")).entries[0].unread


@pytest.mark.parametrize("question", [dynascope.why, dynascope.explore])
def test_finding_the_function_and_its_backend(question):
    class Net(torch.nn.Module):
        def __getattribute__(self, name):
            return super().__getattribute__(name)

        def __getattr__(self, name):
            return super().__getattr__(name)

        def forward(self, x):
            return x + 1, Mode.FAST

    class Backend:
        def __call__(self, graph, inputs):
            return graph

        def __getattr__(self, name):
            raise AttributeError(name)

        def __eq__(self, other):
            return self is other

        __hash__ = object.__hash__

    net, backend = Net(), Backend()
    torch.compile(net, backend=backend)(X)
    for target in (net, torch.compile(net, backend=backend), functools.partial(net)):
        assert asked(question, target, *[X] * (question is dynascope.why))
