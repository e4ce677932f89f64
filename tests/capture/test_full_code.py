"""What full_code holds, and what people see functions called."""

import functools
import re

import pytest

from dynascope.analysis.diagnosis import diagnose
from dynascope.recording.labels import function_labels

torch = pytest.importorskip("torch")
eager = functools.partial(torch.compile, backend="eager")


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def doubled(function):
    @functools.wraps(function)
    def inner(x):
        return function(x) * 2

    return inner


@doubled
def sine(x):
    return x.sin()


class Base(torch.nn.Module):
    step = 1

    def forward(self, x):
        return x + self.step


class Heir(Base):
    step = 2


class Decorated(torch.nn.Module):
    @logged
    @torch.no_grad()
    def forward(self, x):
        return x - 1


class Breaking(torch.nn.Module):
    def forward(self, x):
        x = x.cos()
        torch._dynamo.graph_break()
        return x.sin()


def scaled(x, factor, flip):
    y = x * factor
    return -y if flip and y.sum() > 0 else y


def labels(run):
    by_id = function_labels(run.recording)
    return [by_id[function.id] for function in run.recording.functions]


@pytest.mark.parametrize(
    ("make", "label"),
    [
        (Heir, "Heir.forward"),
        (Decorated, "Decorated.forward"),
        (lambda: Decorated().forward, "Decorated.forward"),
        (torch.nn.ReLU, "ReLU.forward"),
        (lambda: sine, "sine"),
        (lambda: logged(functools.partial(scaled, factor=2, flip=False)), "scaled"),
        (lambda: lambda x: sine(x) + 1, "<lambda>"),
    ],
)
def test_a_function_goes_by_the_name_that_its_author_knows(capture, make, label):
    with capture() as run:
        compiled = eager(make())
        compiled(torch.ones(2))
        compiled(torch.ones(2, 2))
    assert labels(run) == [label]
    assert diagnose([run.dump]).recompiles[0].functions == [label]
    assert f"made of {label}:" in run.text("full_code_*")
    assert f"in place of {label}" in run.text("__transformed_code_0_*")


def test_functions_of_one_name_are_told_apart(capture):
    first = lambda x: x + 1  # noqa: E731
    second = lambda x: x + 2  # noqa: E731
    with capture() as run:
        for each in (Base(), Breaking(), first, second):
            eager(each)(torch.ones(2))
    after, line = Breaking.forward.__code__.co_firstlineno + 2, first.__code__.co_firstlineno
    assert labels(run) == [
        "Base.forward",
        "Breaking.forward",
        f"Breaking.forward (after line {after})",
        f"<lambda> (test_full_code.py:{line})",
        f"<lambda> (test_full_code.py:{line + 1})",
    ]
    assert run.names("full_code_for_f*") == ["full_code_for_forward_0.py", "full_code_for_forward_1.py"]


def test_code_that_serves_several_classes_names_each(capture):
    with capture() as run:
        eager(Base())(torch.ones(2))
        eager(Heir())(torch.ones(2))
    assert labels(run) == ["Base.forward / Heir.forward"]
    assert "in place of Heir.forward," in run.text("__transformed_code_1_*")
    assert "cache entry 1: serves Heir.forward" in run.text("full_code_*")


def test_naming_runs_none_of_the_users_code():
    from dynascope.capture.dynamo.naming import frame_label

    class Jealous(type):
        def __getattribute__(cls, name):
            raise AssertionError(name)

    class Secret(metaclass=Jealous):
        def __getattribute__(self, name):
            raise AssertionError(name)

        def method(self):
            pass

        alias = logged(method)

    method, alias = (type.__getattribute__(Secret, name) for name in ("method", "alias"))
    assert frame_label(method.__code__, {"self": Secret()}) == "Secret.method"
    assert frame_label(alias.__code__, {"args": (Secret(),), "function": method}) == "Secret.method"
    assert frame_label(alias.__code__, {"args": (), "function": Secret()}) == "wrapper"


@pytest.fixture(scope="module")
def three_entries(capture_into, tmp_path_factory):
    with capture_into(tmp_path_factory.mktemp("entries")) as run:
        compiled = eager(scaled, dynamic=False)
        for factor, flip in [(2, False), (3, False), (3, True)]:
            compiled(torch.ones(2), factor, flip)
    return run


def test_the_map_leads_to_each_entry_and_resume_function(three_entries):
    lines = three_entries.text("full_code_*").split("\n")
    rows = re.findall(r"(?m)^# +(\d+)  ( *)(.*)", "\n".join(lines[:20]))
    for line, indent, text in rows:
        opening = "# ==== " + text.partition(":")[0][:40] if not indent else "# ---- "
        assert lines[int(line) - 1].startswith(opening)
    texts = [text for _, _, text in rows]
    assert re.fullmatch(
        r"cache entry 1: runs __compiled_fn_\d+, was made because factor changed: 2 -> 3", texts[2]
    )
    assert "breaks" in texts[3]
    assert [text.endswith(": not compiled") for text in texts if "__resume_at" in text].count(True) == 1


def test_guards_that_tell_entries_apart_come_first_and_none_is_lost(three_entries):
    text = three_entries.text("full_code_*")
    bodies = dict(re.findall(r"(?ms)^def (__\w*guards?_\w*for_scaled_0)\(L, G\):\n(.*?)^    \)", text))
    own, shared = bodies["__guard_1_for_scaled_0"], bodies["__shared_guards_for_scaled_0"]
    assert "L['factor'] == 3" in own and "check_tensor" not in own
    assert "check_tensor(L['x']" in shared and "L['factor'] ==" not in shared
    assert "_dynamo_dynamic_indices" not in text

    entry = three_entries.recording.entries("scaled_0")[1]
    folded, file = re.search(r"# (\d+) more, in (\S+)", own).groups()
    shown = [guard for guard in entry.guards if guard.code in own + shared]
    assert len(shown) + int(folded) == entry.guard_count
    assert all(guard.code in three_entries.text(file) for guard in entry.guards)
