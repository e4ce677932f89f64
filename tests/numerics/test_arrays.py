"""A fault in Dynamo's imitation of NumPy is placed on the line that calls NumPy."""

from unittest import mock

import pytest
from numerics.calling import only_finding

import dynascope

torch = pytest.importorskip("torch")
np = pytest.importorskip("numpy")
pytestmark = pytest.mark.usefixtures("own_temporary_folder")


@pytest.fixture
def wrong_flip():
    with mock.patch.object(torch, "flip", lambda tensor, *_: -tensor):  # What the imitation calls.
        yield


def of_a_tensor(x):
    rows = x.numpy()[1:]
    scaled = (rows + 1).reshape(2, 2) * 0.5
    turned = np.flip(scaled)
    return torch.from_numpy(turned * scaled)


def of_an_array(a):
    total = np.sum(a)
    turned = np.flip(a / total) + 1
    return turned * 3


def returned(a):
    scaled = a * 3
    return np.flip(scaled) + 1


@pytest.mark.usefixtures("wrong_flip")
@pytest.mark.parametrize(
    ("function", "make", "kind"),
    [
        (of_a_tensor, torch.arange, "divergence"),
        (of_an_array, np.arange, "result"),
        (returned, np.arange, "result"),
    ],
)
def test_the_line_is_named(function, make, kind, source_of):
    finding = only_finding(torch.compile(function, backend="eager"), make(5.0))
    assert finding.message.startswith("Dynamo's imitation of numpy.flip is wrong")
    assert (finding.kind, finding.stage) == (kind, "captured")
    assert "np.flip" in source_of(finding)


def test_a_right_imitation_is_no_finding():
    assert dynascope.compare(torch.compile(of_a_tensor, backend="eager"), torch.arange(5.0)).ok


def test_numpy_is_not_blamed_for_what_it_is_given():
    def scale(x):
        shifted = x + (2 + torch.compiler.is_compiling())
        doubled = shifted.numpy() * 2
        return torch.from_numpy(doubled)

    assert "imitation" not in only_finding(torch.compile(scale, backend="eager"), torch.arange(3.0)).message


def test_numpy_is_not_blamed_for_a_number_that_it_is_given():
    def scale(a):
        factor = 2 + torch.compiler.is_compiling()
        return a * factor

    assert "imitation" not in only_finding(torch.compile(scale, backend="eager"), np.arange(3.0)).message


def test_a_nan_is_not_put_down_to_eager_without_trying_numpy():
    with mock.patch.object(torch, "flip", lambda tensor, *_: (-tensor).sqrt()):
        nan, wrong = dynascope.compare(torch.compile(returned, backend="eager"), np.arange(3.0)).findings
    assert (nan.kind, nan.stage) == ("nan", "")
    assert "not the cause" not in " ".join(nan.details)
    assert wrong.operators == ["numpy.flip"]
