"""A user's strings stay as they are wherever a guard is reworded, and values that differ look different."""

import pytest
from diagnosing.support import command, write_dump

import dynascope
from dynascope.parsers.guards import split_comment, without_addresses
from dynascope.text.changes import describe_change, short_guard
from dynascope.text.spelling import spell

STRINGS = [
    "L['x']",
    "a.size()[0]",
    "__import_a_dot_b",
    "___stack0",
    "___as_tensor(x).item()",
    "x._modules['a']",
    "a # b",
    "a (HINT: b)",
    "a, type=<b>",
    "a against {b}",
    "DispatchKeySet(CPU), torch.float32",
    "___check_obj_id(a, 12)",
    "id(a) == 12",
    'it\'s "so"\\',
    "two  spaces",
]


@pytest.mark.parametrize("string", STRINGS)
def test_a_string_in_a_guard(string, tmp_path):
    guard = f"L['d'][{string!r}] == {string!r}"
    assert split_comment(f"{guard}  # it's here  # a.py:1 in f")[0] == guard
    assert short_guard(without_addresses(guard)) == guard
    assert spell(guard) == f"d[{string!r}] == {string!r}"

    def edit(recording):
        (failure,) = recording.recompiles[0].failures
        failure.kind, failure.guard, failure.subject = "value", guard, f"d[{string!r}]"
        failure.old, failure.new = repr(string), "'new'"

    text = command("why", write_dump(tmp_path / "dump", edit=edit), "--all").out
    assert f"d[{string!r}] changed: {string!r} -> 'new'" in text
    assert guard in text


def test_torchs_own_words_around_a_string_are_still_tidied():
    guard = "___check_type_id(L['d']['id(a) == 1'], 140), type=<class 'int'> (HINT: it's new)  # a"
    assert (
        short_guard(without_addresses(split_comment(guard)[0]))
        == "___check_type_id(L['d']['id(a) == 1'], ...)"
    )
    assert spell("G['__import_os_dot_path'].__dict__['sep']") == "os.path.sep"


def test_an_attribute_may_be_called_like_torchs_scopes():
    assert spell("L['self'].G['a']") == "self.G['a']"


@pytest.mark.parametrize("shared", [0, 40, 79, 5000])
def test_long_values_show_where_they_differ(shared):
    values = [repr("a" * shared + mark + "z" * 200) for mark in "123"]
    shown = describe_change("value", "s", values, "").partition(": ")[2].split(" -> ")
    assert [mark in text for mark, text in zip("123", shown, strict=True)] == [True] * 3


@pytest.mark.parametrize(
    "make", [lambda n: "a" * 3000 + str(n), lambda n: {*range(1000, 1400), n}], ids=["string", "set"]
)
def test_long_values_of_a_live_call(torch, make):
    compiled, x = torch.compile(lambda x, v: x + (v == make(7)), backend="eager"), torch.ones(1)
    compiled(x, make(7))
    failure = dynascope.why(compiled, x, make(8)).entries[0].failures[0]
    assert failure.old != failure.new


def test_a_secret_is_masked_before_it_is_clipped(torch, monkeypatch):
    secret = "hf_" + "s3cr3t" * 400
    monkeypatch.setenv("HF_TOKEN", secret)
    compiled, x = torch.compile(lambda x, v: x + len(v), backend="eager"), torch.ones(1)
    compiled(x, f"Bearer {secret}")
    answer = dynascope.why(compiled, x, f"Token {secret}")
    assert "masked HF_TOKEN" in str(answer)
    assert "s3cr3t" not in f"{answer} {answer.entries}"
