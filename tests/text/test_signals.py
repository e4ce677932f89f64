"""An exception from a signal handler is told from any other, however the handler is written."""

import functools
import signal

import pytest

from dynascope.text.signals import tolerating


def plain(number, frame):
    raise TimeoutError


def forgetful(number, frame):
    del number, frame
    raise TimeoutError


def once(*arguments):
    signal.signal(signal.SIGUSR1, signal.SIG_DFL)
    plain(0, None)


class Timeout:
    def __call__(self, number, frame):
        raise TimeoutError


@pytest.mark.parametrize(
    "handler", [plain, forgetful, once, Timeout(), Timeout().__call__, functools.partial(once, "message")]
)
def test_a_handlers_exception_gets_through(handler):
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(TimeoutError), tolerating(OSError):
            signal.raise_signal(signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_any_other_is_tolerated():
    reached = []
    with tolerating(OSError):
        reached.append(plain(0, None))
    assert reached == []
