"""Which lines are worth a trial, and when a trial is a gain. These need no torch."""

from types import SimpleNamespace as Some

import pytest

from dynascope.trials.judging import figures, shortfall
from dynascope.trials.model import TimedCall
from dynascope.trials.settings import Setting, lines_of, offers

DUCKS = "torch.fx.experimental._config.use_duck_shape"
SOURCES = "torch.compiler.config.dynamic_sources"
LIMIT = "torch._dynamo.config.recompile_limit"


@pytest.mark.parametrize(
    ("line", "options", "is_tried"),
    [
        (f"{DUCKS} = False", {DUCKS: "True"}, True),
        (f"{DUCKS} = False", {DUCKS: "False"}, False),
        (f"{DUCKS} = False", {}, False),
        (f"{SOURCES} += \",L['x'],L['y']\"", {SOURCES: "L['x']"}, True),
        (f"{SOURCES} += \",L['x']\"", {SOURCES: "L['y'],L['x']"}, False),
    ],
)
def test_a_setting_in_force_or_absent_is_not_tried(line, options, is_tried):
    group = Some(settings=[line], kind="shape", limits=[])
    found = offers(Some(errors=[], breaks=[], recompiles=[group]), options)
    assert [setting.line for setting in found] == [line] * is_tried


def test_lines_bring_their_imports_and_set_an_option_once():
    settings = map(Setting.parse, [f"{LIMIT} = 64", f"{DUCKS} = False", f"{LIMIT} = 512"])
    assert lines_of(settings) == [
        "import torch.fx.experimental._config",
        f"{LIMIT} = 512",
        f"{DUCKS} = False",
    ]


def run(calls="C...", effects=(), recompiles=0, hit_limit=False):
    """In `calls`, a C compiles. Each call takes as many seconds as its position."""
    totals = Some(breaks=len(effects), recompiles=recompiles, graphs=1 + recompiles, seconds=1.0)
    breaks = [Some(effect=effect) for effect in effects]
    return Some(
        failure="",
        diagnosis=Some(totals=totals, breaks=breaks, recompiles=[Some(hit_limit=hit_limit)], errors=[]),
        measured=Some(calls=[TimedCall("f", at, kind == "C") for at, kind in enumerate(calls)]),
    )


def test_fewer_breaks_are_no_gain_if_code_runs_eagerly_for_it():
    before = run(effects=["resumed"] * 3)
    assert shortfall(before, run(effects=["resumed"])) == ""
    assert "eagerly" in shortfall(before, run(effects=["frame_eager"]))
    assert "nothing" in shortfall(before, before)


def test_a_higher_limit_is_a_gain_only_if_the_recompiles_end():
    before = run("CC......", recompiles=2, hit_limit=True)
    assert shortfall(before, run("CCCC....", recompiles=3)) == ""
    assert "had not stopped" in shortfall(before, run("CCCCCCCC", recompiles=7))


def test_both_runs_are_timed_on_the_same_calls():
    before, after = run("CCC."), run("C...")
    assert figures(before, after).seconds_per_call == figures(after, before).seconds_per_call == 3
