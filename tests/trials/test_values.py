"""What counts as the same results and gradients."""

import math
from dataclasses import dataclass

import pytest

torch = pytest.importorskip("torch")
values = pytest.importorskip("dynascope.trials.values")


def verdict(new, old, ordered=True, is_random=False):
    steps = ([values.Step(1, list(values.kept(thing)), is_random)] for thing in (new, old))
    return values.agreement(*steps, ordered=ordered).verdict


@dataclass
class Output:
    loss: object


def changed(tensor, at, to):
    tensor = tensor.clone()
    tensor[at] = to
    return tensor


X = torch.linspace(-1, 1, 30000)
MASKED = changed(X[:9], 0, -3e38)


@pytest.mark.parametrize(
    ("new", "old"),
    [
        (X * (1 + 1e-6), X),
        (changed(X, 0, math.nan), changed(X, 0, math.nan)),
        ({"a": [Output(X.bfloat16())], "b": 2}, {"a": [Output(X.bfloat16())], "b": 2}),
        (torch.eye(3).to_sparse(), torch.eye(3).to_sparse()),
        (torch.zeros(0), torch.zeros(0)),
        (X > 0, X > 0),
        (0.1 + 1e-8, 0.1),
    ],
)
def test_the_same(new, old):
    assert verdict(new, old) == verdict(new, old, ordered=False) == "agree"


@pytest.mark.parametrize(
    ("new", "old"),
    [
        (X * 1.01, X),
        (X * 1.01e-12, X * 1e-12),
        (changed(X, 1, 50), X),  # Not among the elements that are kept.
        (changed(X, 1, math.nan), X),
        (changed(MASKED, 3, 0), MASKED),
        (Output(X.double()), Output(X)),
        (X.view(2, -1), X),
        ([X], [X, X]),
        (torch.tensor([10**9]), torch.tensor([10**9 + 1])),
        (10**9, 10**9 + 1),
    ],
)
def test_different(new, old):
    assert verdict(new, old) == verdict(new, old, ordered=False) == "differ"


def test_gradients_come_in_any_order():
    assert verdict([X, -X], [-X, X], ordered=False) == "agree"
    assert verdict([X, X], [-X, X], ordered=False) == "differ"
    assert verdict([X, -X], [-X, X]) == "differ"


def test_a_gradient_of_pure_rounding_is_no_difference():
    assert verdict([X, X[:5] * 1e-8], [X, X[:5] * -1e-8], ordered=False) == "agree"


def test_nothing_seen_is_not_agreement():
    assert verdict(object(), object()) == "not_compared"


def test_random_numbers_explain_only_a_difference():
    assert (verdict(X, X, is_random=True), verdict(-X, X, is_random=True)) == ("agree", "random")
