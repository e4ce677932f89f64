"""A recompile is traced to the line and the object that brought it about, in a capture and in a log."""

import pytest
from diagnosing.support import PROGRAMS, command, marked, run_program, write_dump

import dynascope
from dynascope.analysis.uses import uses
from dynascope.parsers.sizes import holds
from dynascope.recording import load

PROGRAM = PROGRAMS / "sizes.py"
CAUSES = {  # Origin, fix, and whether it is normal.
    "fake kernel": ("pinned", "shape_for_len", False),
    "helper": ("pinned", "loop_outside", False),
    "equal then pinned": ("pinned", "", False),
    "not yet dynamic": ("not_yet_dynamic", "mark_dynamic", False),
    "static": ("static", "dynamic_sources", False),
    "zero or one": ("zero_one", "", True),
    "shared symbol": ("shared_symbol", "duck_sizing", False),
    "condition": ("condition", "", True),
    "one value": ("condition", "", True),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    pytest.importorskip("torch")
    folder = tmp_path_factory.mktemp("sizes")
    run_program("sizes.py", folder / "dump", TORCH_TRACE=str(folder / "log"))
    return folder


@pytest.fixture(scope="module")
def groups(folder):
    return {name: command("why", folder / name, "--json").json["recompiles"] for name in ("dump", "log")}


def at(groups, marker):
    (found,) = (each for each in groups if each["place"] and each["place"]["line"] == marked(PROGRAM, marker))
    return found


@pytest.mark.parametrize("source", ["dump", "log"])
@pytest.mark.parametrize("marker", CAUSES)
def test_the_origin_of_a_size(groups, source, marker):
    found = at(groups[source], marker)
    assert (found["origin"], found["fix"], found["normal"]) == CAUSES[marker]


@pytest.mark.parametrize("source", ["dump", "log"])
def test_a_call_is_held_against_the_entry_of_its_own_kind(groups, source):
    found = [group for group in groups[source] if group["functions"] == ["phases"]]
    assert sorted((group["subject"], group["entry"][-2:]) for group in found) == [
        ("cache", "/0"),
        ("decoding", "/0"),
    ]


def test_who_changed_it(groups):
    assert "different Block instances" in at(groups["dump"], "instances")["explanation"]
    assert "steps changes on one object" in at(groups["dump"], "one object")["explanation"]
    assert "the scheduler ExponentialLR rewrites" in at(groups["dump"], "scheduler")["explanation"]
    assert not any("instances" in group["explanation"] for group in groups["log"])


def test_normal_recompiles_come_last(groups):
    normal = [group["normal"] for group in groups["dump"]]
    assert normal == sorted(normal) and any(normal) and not all(normal)


def test_a_symbol_has_its_history(folder):
    compilations = load(folder / "dump").recording.compilations
    (symbol,) = next(each.symbols for each in compilations if each.label == "two_tests")
    assert (symbol.sources, symbol.value, symbol.pinned) == (["x.shape[0]"], "8", "")
    lines = [condition.location.line for condition in symbol.conditions]
    assert lines == [marked(PROGRAM, "condition") - 2, marked(PROGRAM, "condition")]
    (shared,) = next(each.symbols for each in compilations if each.label == "square")
    assert shared.sources == ["x.shape[0]", "x.shape[1]"]


def unrolled(x):
    y = x + 1
    for _ in range(y.shape[0]):  # unrolled
        y = y * 2
    return y


def test_a_live_function_is_not_told_to_make_a_pinned_size_dynamic(torch, capture):
    with capture():
        function = torch.compile(unrolled, backend="eager", dynamic=True)
        function(torch.ones(2))
        inside = repr(dynascope.why(function, torch.ones(3)))
    assert f":{marked(__file__, 'unrolled')} " in inside and "compile its body" in inside
    outside = repr(dynascope.why(function, torch.ones(3)))
    assert "was pinned" in outside and "fix:" not in outside


def test_no_advice_without_evidence_or_for_a_setting_in_force(tmp_path):
    def advice(name, config, **changes):
        def edit(recording):
            recording.compilations[1].config = config
            vars(recording.recompiles[0].failures[0]).update(changes)

        (found,) = command("why", write_dump(tmp_path / name, edit=edit), "--json").json["recompiles"]
        return found["explanation"], found["remedy"]

    assert advice("unknown", {}, kind="other") == ("cause not known", "")
    assert "dynamic_sources" in advice("unset", {"dynamic_sources": "''"}, source="L['x']")[1]
    assert advice("set", {"dynamic_sources": repr("L['x']")}, source="L['x']")[1] == ""
    assert advice("duck", {"use_duck_shape": "False"}, origin="shared_symbol")[1] == ""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return f(x / (1 - self.n))", {"arithmetic"}),
        ("return rows[self.n + 1] * self.n", {"index", "arithmetic"}),
        ("return x if self.n % 2 else -x", {"branch"}),
        ("return [x for _ in range(self.n)]", {"loop"}),
        ("return x * math.exp(-self.n)", {"other"}),
        ("return dropout(x, self.n)", {"other"}),
        ("return x * self.n +", set()),
    ],
)
def test_uses(body, expected):
    assert uses(["def f(self, x):", f"    {body}", "print(self.n)"], 2, "self.n") == expected


def test_conditions_are_evaluated_and_never_run():
    assert holds("Eq(Mod(s1, 4), 0)", {"s1": 8}) is True
    assert holds("(s1//2 > 4) & Ne(s1, s2)", {"s1": 8, "s2": 3}) is False
    assert [holds(text, {"s1": 0}) for text in ("s2 > 1", "1//s1", "9**9**9", "exit()", "(")] == [None] * 5
