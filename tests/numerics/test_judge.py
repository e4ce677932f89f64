"""What counts as rounding, and what does not."""

import pytest

torch = pytest.importorskip("torch")

from dynascope.numerics.call import Call  # noqa: E402
from dynascope.numerics.judge import Baseline  # noqa: E402


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def differs(eager, other, *inputs):
    call = Call(list(inputs), [f"x{i}" for i in range(len(inputs))])
    baseline = Baseline(lambda lenses, wide: call.run(eager, lenses, wide=wide), call.unchanged)
    return [mismatch.description for mismatch in baseline.mismatches(call.run(other))]


def sum_in_lanes(x):
    total = torch.zeros(8)
    for row in x.view(-1, 8):
        total += row
    return total.sum()


@pytest.mark.parametrize("make", [torch.rand, torch.randn])
def test_a_reordered_sum_is_rounding(make):
    x = make(2**18)
    assert sum_in_lanes(x) != x.sum()
    assert not differs(torch.sum, sum_in_lanes, x)


def test_a_sum_that_loses_a_term_is_not():
    assert differs(torch.sum, lambda x: x[1:].sum(), torch.rand(1000) + 1)


def test_a_result_that_is_zero_but_for_rounding():
    x = torch.randn(64, 16) * 100
    assert not differs(lambda x: (x - x.mean(0)).sum(0), lambda x: x.sum(0) - x.mean(0) * 64, x)


def test_a_value_on_the_edge_of_a_step():
    x, y = torch.rand(100) + 1, torch.rand(100) + 1
    edge = (x / y)[x / y != x * y.reciprocal()][0]

    def step(value):
        return (value > edge).float() + (value < edge) * 2.0

    assert not torch.equal(step(x / y), step(x * y.reciprocal()))
    assert not differs(lambda x, y: step(x / y), lambda x, y: step(x * y.reciprocal()), x, y)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_keeping_more_digits_than_eager_is_rounding_but_a_tenth_more_is_not(dtype):
    def layer(x):
        return (x * 1.1 + 0.3).exp().softmax(-1).log() * x

    x = torch.randn(32, 32).to(dtype) / 2
    assert not differs(layer, lambda x: layer(x.float()).to(dtype), x)
    assert differs(layer, lambda x: layer(x) * 1.1, x)


def test_an_approximation_shows_in_float32():
    gelu = torch.nn.functional.gelu
    assert differs(gelu, lambda x: gelu(x, approximate="tanh"), torch.randn(256))


def test_one_wrong_element_among_many_and_beside_a_mask():
    def masked(x):
        return x.sin().masked_fill(x > 0, torch.finfo(x.dtype).min)

    def spoiled(x):
        y = masked(x)
        y[7] += 0.01
        return y

    x = torch.randn(100_000)
    x[7] = -1
    (description,) = differs(masked, spoiled, x)
    assert description.startswith("output 0[7] is -0.831471 where eager gives -0.841471")


@pytest.mark.parametrize(
    "other", [lambda x: x.argmax(1) + 1, lambda x: x.argmax(1).int(), lambda x: x.argmax(1)[1:]]
)
def test_integers_dtypes_and_shapes(other):
    assert differs(lambda x: x.argmax(1), other, torch.randn(4, 4))


def test_uninitialised_memory_is_not_compared_but_the_rest_is():
    def half_filled(garbage, scale):
        def function(x):
            out = torch.empty(4) if garbage is None else torch.full((4,), garbage)
            out[:2] = x * scale
            return out

        return function

    x = torch.randn(2)
    assert not differs(half_filled(None, 2), half_filled(torch.nan, 2), x)
    assert differs(half_filled(None, 2), half_filled(torch.nan, 3), x)


def test_complex_and_empty_results():
    x = torch.randn(8, dtype=torch.complex64)
    assert not differs(lambda x: (x * x * x, x[:0]), lambda x: (x**3, x[:0]), x)
    assert differs(lambda x: x * x, lambda x: x * x.conj(), x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_one_value_on_an_edge_excuses_no_other(dtype):
    def levels(x):
        return (x * 10).floor().to(dtype)

    x = torch.tensor([0.3, 0.55, 0.75, 0.15, 0.95, 0.42])
    assert not differs(levels, lambda x: levels(x) - (x == 0.3).to(dtype), x)
    (description,) = differs(levels, lambda x: levels(x) + (x > 0.9).to(dtype), x)
    assert description.startswith("output 0[4] is 10 where eager gives 9")
