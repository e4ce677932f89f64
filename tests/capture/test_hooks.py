"""Patches and log listeners leave no trace, in whatever order they end."""

import logging

from dynascope.torch_internals import patching


class Base:
    def greet(self):
        return "hello"

    @staticmethod
    def fixed():
        return "fixed"


class Derived(Base):
    pass


def append(text):
    return lambda original: lambda *args: original(*args) + text


def test_patches_can_end_out_of_order():
    first, second = (
        patching.patch(Derived, "greet", append("1")),
        patching.patch(Derived, "greet", append("2")),
    )
    first.__enter__()
    second.__enter__()
    assert Derived().greet() == "hello12"
    first.__exit__(None, None, None)
    assert Derived().greet() == "hello2"
    second.__exit__(None, None, None)
    assert "greet" not in vars(Derived)


def test_a_static_method_stays_static():
    stored = vars(Base)["fixed"]
    with patching.patch(Base, "fixed", append("!")):
        assert Base().fixed() == "fixed!"
    assert vars(Base)["fixed"] is stored


def test_listening_shows_the_user_nothing_more(caplog):
    logger, heard = logging.getLogger("dynascope.test"), []
    with patching.listen(logger, lambda record: heard.append(record.getMessage()), logging.DEBUG):
        logger.debug("quiet")
        logger.warning("loud")
    logger.debug("late")
    assert (heard, caplog.messages) == (["quiet", "loud"], ["loud"])
