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
    assert finding.message.startswith("Dynamo's imitation of numpy.flip gives another result")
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


def test_a_nan_that_numpy_has_no_part_in():
    result = dynascope.compare(
        torch.compile(lambda x: x.log() * np.sqrt(2.0), backend="eager"), -torch.ones(2)
    )
    assert [finding.stage for finding in result.findings] == ["eager"]


@pytest.mark.usefixtures("wrong_flip")
def test_a_difference_that_does_not_matter_is_not_blamed():
    def ordered(a):
        return a[np.argsort(a)] + np.flip(a)

    ties = np.random.default_rng(0).integers(0, 3, 100).astype(float)
    assert only_finding(torch.compile(ordered, backend="eager"), ties).operators == ["numpy.flip"]


def test_rounding_is_a_lesser_finding():
    numbers = np.random.default_rng(0).normal(100, size=10000).astype("float32")
    result = dynascope.compare(torch.compile(lambda a: np.cumsum(a)[-1] - a.sum(), backend="eager"), numbers)
    assert result.ok and "rounds in another way" in result.lesser_findings[0].message


def test_numpys_draws_are_not_compared():
    result = dynascope.compare(torch.compile(lambda a: a + np.random.rand(5), backend="eager"), np.ones(5))
    assert (result.findings, result.ok) == ([], False)
    assert "draws other random numbers" in str(result)


@pytest.mark.usefixtures("wrong_flip")
def test_an_infinity_excuses_no_other_element():
    fast = torch.compile(lambda a: np.flip(a) + np.array([-np.inf, 0, 0]), backend="eager")
    assert dynascope.compare(fast, np.arange(3.0)).findings[-1].operators == ["numpy.flip"]
