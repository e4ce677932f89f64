"""Hooks leave no trace: not on the stack while they last, and not in torch once they end."""

import logging
import pickle
import re
import sys
import traceback
from pathlib import Path

import pytest

import dynascope
from dynascope.torch_internals import hooks
from dynascope.torch_internals.entries import FrameRead, Hook
from dynascope.torch_internals.listening import listen
from dynascope.torch_internals.patching import patch_attribute


class Base:
    def greet(self, name="", *, loudly=False):
        return f"hello{name}"

    def caller(self):
        return sys._getframe(1).f_code.co_name

    def fail(self, error):
        raise error

    @staticmethod
    def fixed():
        return "fixed"


class Derived(Base):
    pass


def append(text):
    def handler(call):
        yield
        call.result = call.result and call.result + text

    return handler


@pytest.mark.parametrize("name", hooks.entries())
def test_this_torch_has_what_the_table_says(name):
    pytest.importorskip("torch")
    assert list(hooks.entries()[name].problems()) == []


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        (Hook("json:loadz", ""), "json:loadz is gone"),
        (Hook("json:JSONDecoder.decode", "", ("text",)), "has no parameter text"),
        (FrameRead("json", "parse", ""), "has no function parse"),
        (FrameRead("json", "loads", "", ("text",)), "lacks one of the locals text"),
    ],
)
def test_a_broken_entry_says_what_changed(entry, problem):
    (said,) = entry.problems()
    assert said.endswith(problem)


def test_only_loggers_and_warnings_are_patched_without_the_table():
    package = Path(dynascope.__file__).parent
    users = {path.name for path in package.rglob("*.py") if re.search(r"patch_attribute\(", path.read_text())}
    assert users == {"patching.py", "listening.py", "logs.py", "places.py"}


def test_patches_can_end_out_of_order():
    first, second = (patch_attribute(Derived, "greet", append(text)) for text in "12")
    first.__enter__()
    second.__enter__()
    assert Derived().greet() == "hello12"
    first.__exit__(None, None, None)
    assert Derived().greet() == "hello2"
    second.__exit__(None, None, None)
    assert "greet" not in vars(Derived)


def test_a_static_method_stays_static():
    stored = vars(Base)["fixed"]
    with patch_attribute(Base, "fixed", append("!")):
        assert Base().fixed() == "fixed!"
    assert vars(Base)["fixed"] is stored


def test_arguments_are_found_and_replaced_however_they_are_passed():
    def shout(call):
        call["name"] = call["name"].upper()

    with patch_attribute(Base, "greet", shout):
        assert [Base().greet(" a"), Base().greet(name=" b")] == ["hello A", "hello B"]


def test_the_hooked_function_sees_its_own_caller():
    with patch_attribute(Base, "caller", append("")), patch_attribute(Base, "caller", append("")):
        assert Base().caller() == "test_the_hooked_function_sees_its_own_caller"


@pytest.mark.parametrize("error", [ValueError(), StopIteration(), KeyboardInterrupt()])
def test_an_exception_passes_untouched_and_the_handler_hears_of_it(error):
    heard = []

    def handler(call):
        yield
        heard.append(call.error)

    with patch_attribute(Base, "fail", handler), pytest.raises(type(error)) as raised:
        Base().fail(error)
    assert heard == [error] and raised.value is error
    assert {frame.filename for frame in traceback.extract_tb(raised.tb)} == {__file__}


def test_a_hooked_function_is_pickled_by_name():
    with patch_attribute(re, "escape", append("!")):
        pickled = pickle.dumps(re.escape)
    assert pickle.loads(pickled) is re.escape and b"dynascope" not in pickled


def test_listening_shows_the_user_nothing_more(caplog):
    logger, heard = logging.getLogger("dynascope.test"), []
    with listen(logger, lambda record: heard.append(record.getMessage()), logging.DEBUG):
        logger.debug("quiet")
        logger.warning("loud")
    logger.debug("late")
    assert (heard, caplog.messages) == (["quiet", "loud"], ["loud"])
