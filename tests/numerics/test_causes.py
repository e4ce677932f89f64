"""A finding names the party at fault, and not the stage at which the fault happened to show."""

import itertools
import random

import pytest
from numerics.calling import only_finding, unguarded

import dynascope

torch = pytest.importorskip("torch")
aten = torch.ops.aten
nn = torch.nn
pytestmark = pytest.mark.usefixtures("own_temporary_folder")


def test_a_backend_that_edits_the_graph_and_hands_it_on(source_of):
    def backend(gm, inputs):
        for node in gm.graph.find_nodes(op="call_function", target=torch.relu):
            node.target = torch.abs
        gm.recompile()
        return torch._dynamo.lookup_backend("inductor")(gm, inputs)

    def layer(x):
        active = torch.relu(x.sin())
        return active + 1

    finding = only_finding(torch.compile(layer, backend=backend), -torch.ones(3))
    assert (finding.stage, source_of(finding)) == ("backend", "active = torch.relu(x.sin())")
    assert finding.message.startswith("the graph that the backend made")


def test_a_custom_operator_that_hides_a_change_in_place(source_of):
    def layer(x):
        y = x.sin()
        z = torch.ops.sly.scale(y)
        return y.cos() + z

    with torch.library._scoped_library("sly", "DEF") as library:
        library.define("scale(Tensor x) -> Tensor")
        library.impl("scale", lambda x: x.mul_(2) + 1, "CPU")
        library.impl("scale", torch.empty_like, "Meta")
        finding = only_finding(layer, torch.ones(8))
    assert finding.message.startswith("the custom operator sly.scale.default changes its argument x in place")
    assert source_of(finding).startswith("z = ")


def test_inputs_that_begin_to_overlap(capture, source_of):
    def step(a, b):
        c = a.cos()
        a.mul_(2)
        return a + b + c

    with capture(numerics=True, numerics_calls=1) as run:
        fast, both = torch.compile(step, backend="aot_eager"), torch.arange(6.0)
        fast(torch.ones(4), torch.ones(4))
        fast(both[:4], both[2:])
    (finding,) = run.recording.findings
    assert finding.message.startswith("a and b share memory in this call")
    assert (finding.call, source_of(finding)) == (2, "a.mul_(2)")


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(b)
        with torch.autocast("cpu", enabled=False):
            return a @ b

    @staticmethod
    def backward(ctx, gradient):
        return gradient @ ctx.saved_tensors[0].t(), None


def test_a_custom_backward_under_an_outer_autocast(source_of):
    def layer(x, weight):
        y = Product.apply(x.sin(), weight)
        return y.cos().sum()

    x, weight = torch.randn(16, 16, requires_grad=True), torch.randn(16, 16)
    with torch.autocast("cpu"):
        finding = only_finding(torch.compile(layer, backend="aot_eager"), x, weight)
    assert finding.message.startswith("the backward pass of this line ran in bfloat16")
    assert source_of(finding).startswith("y = Product.apply")


def test_a_late_hook_that_only_records():
    model, seen = nn.Sequential(nn.Linear(2, 2)), []
    fast = torch.compile(model, backend="aot_eager")
    fast(torch.ones(2))
    model[0].register_forward_hook(lambda module, args, output: seen.append(output.detach()))
    finding = only_finding(fast, torch.ones(2))
    assert finding.details[0].startswith("What changed: the forward hook <lambda> was added to self.0")


def test_a_late_hook_beside_inductors_dropout(source_of):
    def halve(module, args, output):
        return output / 2

    model, x = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.2)), torch.ones(4, 8)
    fast = torch.compile(model)
    fast(x)
    assert dynascope.compare(fast, x).ok
    model[0].register_forward_hook(halve)
    finding = only_finding(fast, x)
    assert (finding.kind, source_of(finding)) == ("stale", "return output / 2")


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_an_exception_of_the_compiled_call_alone_is_placed_in_the_program(source_of, backend):
    def pick(x, index):
        chosen = x[index + torch.compiler.is_compiling()]
        return chosen + 1

    finding = only_finding(torch.compile(pick, backend=backend), torch.ones(2), torch.tensor([1]))
    assert (finding.kind, source_of(finding)[:6]) == ("exception", "chosen")


def test_a_submodule_that_an_attribute_now_hides(source_of):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(2, 2)

        def forward(self, x):
            y = self.head(x.sin())
            return y * 2

    fast = unguarded(model := Net())
    fast(torch.ones(2))
    vars(model)["head"] = nn.Linear(2, 2)
    finding = only_finding(fast, torch.ones(2))
    assert "self.head was set on the object, over the registered module" in finding.details[0]
    assert source_of(finding).startswith("y = self.head")


def test_a_generator_that_only_eager_advances(source_of):
    def jitter(x, generator):
        if not torch.compiler.is_compiling():
            generator.randint(1, 9)
        return x + 1

    finding = only_finding(torch.compile(jitter, backend="eager"), torch.ones(2), random.Random(0))
    assert (finding.kind, source_of(finding)) == ("state", "generator.randint(1, 9)")


def test_a_dropped_jvp_is_not_called_a_backward():
    class Damped(torch.autograd.Function):
        forward = staticmethod(lambda x: x.exp())
        setup_context = staticmethod(lambda ctx, inputs, output: None)
        jvp = staticmethod(lambda ctx, tangent: tangent * 2)

    def slope(x):
        return torch.func.jvp(torch.exp if torch.compiler.is_compiling() else Damped.apply, (x,), (x,))[1]

    finding = only_finding(torch.compile(slope, backend="eager"), torch.ones(2))
    assert finding.message.startswith("the custom jvp of Damped was dropped")


def test_a_side_of_a_branch_that_only_eager_also_takes(source_of):
    def squash(x, is_gated):
        if is_gated:
            return x.sigmoid()
        return x.tanh()

    def both(x):
        return squash(x, True) + squash(x, torch.compiler.is_compiling())

    finding = only_finding(torch.compile(both, backend="eager"), torch.ones(2))
    assert ("another branch" in finding.message, source_of(finding)) == (True, "if is_gated:")


def test_a_kernel_that_overwrites_what_it_still_reads(source_of):
    def push(history):
        history[1:] = history[:-1].clone()
        return history * 2

    history = torch.rand(5, 32)
    if torch.equal(torch.compile(push)(history.clone()), push(history.clone())):
        pytest.skip("this torch does not have the fault")
    torch.compiler.reset()
    finding = only_finding(push, history)
    assert finding.message.startswith("Inductor's code overwrites an input that it also reads")
    assert source_of(finding).startswith("history[1:] =")


def test_a_tensor_hook_that_a_graph_hides(source_of):
    def loss(x):
        hidden = x.sin()
        total = (hidden * x).sum()
        torch._dynamo.graph_break()
        hidden.register_hook(lambda gradient: gradient if gradient is None else gradient * 5)
        return total

    finding = only_finding(torch.compile(loss, backend="aot_eager"), torch.ones(3, requires_grad=True))
    assert finding.message.startswith("the hook on this tensor has no effect when compiled")
    assert source_of(finding).startswith("hidden.register_hook")


def test_a_first_call_that_differs_from_the_next():
    counter = itertools.count()

    @torch.compiler.disable
    def scale():
        is_compiled = torch._dynamo.eval_frame._stance.stance == "default"
        return 2 if is_compiled and next(counter) == 1 else 1  # The entries in use have their call first.

    finding = only_finding(torch.compile(lambda x: x.sin() * scale(), backend="eager"), torch.ones(2))
    assert finding.message.startswith("only the compiled results change from call to call")


def skip_if_right(function, make):
    if torch.equal(torch.compile(function, backend="aot_eager")(make()), function(make())):
        pytest.skip("this torch does not have the fault")
    torch.compiler.reset()


def test_a_write_through_a_view_that_spoils_its_base(source_of):
    def stretch(x):
        y = x + 1
        y.unfold(0, 2, 3).mul_(3)
        return y - 0.5

    skip_if_right(stretch, lambda: torch.arange(8.0))
    finding = only_finding(torch.compile(stretch, backend="aot_eager"), torch.arange(8.0))
    assert ("through a view" in finding.message, source_of(finding)[:8]) == (True, "y.unfold")


def test_an_input_that_loses_its_strides():
    def pick(x):
        x.mul_(2)
        return torch.as_strided_copy(x, (3,), (2,))

    skip_if_right(pick, lambda: torch.arange(12.0)[::2])
    finding = only_finding(torch.compile(pick, backend="aot_eager"), torch.arange(12.0)[::2])
    assert "whose input has strides (1,) and offset 0, against (2,) and 0" in finding.message


class Scaler:
    def apply(self, x):
        return x * 3


def reloaded(self, x):
    return x * 7


def test_a_stale_entry_from_the_other_side_of_a_test(source_of):
    def turn(x, pair):
        if pair[0] is pair[1]:
            return x + 1
        return x - 1

    fast, one = unguarded(turn), Scaler()
    fast(torch.ones(2), [one, one])
    finding = only_finding(fast, torch.ones(2), [one, Scaler()])
    assert source_of(finding) == "if pair[0] is pair[1]:"
    assert "which this test no longer leads to" in finding.details[0]


def test_a_stale_entry_of_code_that_was_replaced(source_of, monkeypatch):
    def layer(x, scaler):
        y = scaler.apply(x.cos())
        return y + 1

    fast = unguarded(layer)
    fast(torch.ones(2), Scaler())
    monkeypatch.setattr(Scaler, "apply", reloaded)
    finding = only_finding(fast, torch.ones(2), Scaler())
    assert source_of(finding).startswith("y = scaler.apply")
    assert finding.details[0].startswith("This line now calls other code")


def test_a_draw_from_pythons_generator_that_is_not_repeated(source_of):
    def mix(x):
        if not torch.compiler.is_compiling():
            random.shuffle([1, 2, 3])
        return x + 1

    finding = only_finding(torch.compile(mix, backend="eager"), torch.ones(2))
    assert (finding.kind, source_of(finding)) == ("state", "random.shuffle([1, 2, 3])")
    assert dynascope.compare(torch.compile(lambda x: x + random.random(), backend="eager"), torch.ones(2)).ok


def test_a_gradient_that_eager_stops(source_of):
    def frozen(x):
        with torch.set_grad_enabled(torch.compiler.is_compiling()):
            y = x * 3
        return y

    finding = only_finding(torch.compile(frozen, backend="eager"), torch.ones(2, requires_grad=True))
    assert (finding.kind, source_of(finding)) == ("requires_grad", "y = x * 3")
    assert finding.details[0] == "Eager runs this line with gradients off, and Dynamo's graph with them on."


def test_a_gradient_that_the_graph_stops_halfway(source_of):
    def gated(x):
        with torch.set_grad_enabled(not torch.compiler.is_compiling()):
            gate = x.sigmoid()
        return x.sin() * gate

    finding = only_finding(torch.compile(gated, backend="eager"), torch.ones(2, requires_grad=True))
    assert source_of(finding) == "gate = x.sigmoid()"
    assert finding.details[0] == "Eager runs this line with gradients on, and Dynamo's graph with them off."


def test_a_view_of_inputs_that_were_known_to_overlap(source_of):
    def scale(whole, tail):
        whole.mul_(3)
        return tail[0]

    def make():
        whole = torch.arange(15.0).view(5, 3).clone()
        return whole, whole[2:]

    if torch.equal(torch.compile(scale, backend="aot_eager")(*make()), scale(*make())):
        pytest.skip("this torch does not have the fault")
    torch.compiler.reset()
    finding = only_finding(torch.compile(scale, backend="aot_eager"), *make())
    assert finding.message.startswith("AOTAutograd mishandles whole and tail, which share memory")
    assert source_of(finding) == "return tail[0]"


def test_arguments_that_alias_keep_their_base():
    def is_the_same(whole, tail):
        assert tail._base is whole
        return tail + 1

    whole = torch.ones(5, 3)
    assert dynascope.compare(torch.compile(is_the_same, backend="eager"), whole, whole[2:]).ok


@torch.compiler.assume_constant_result
def draw():
    return random.random()


def test_a_draw_that_is_kept_as_a_constant(source_of):
    fast = torch.compile(lambda x: x + draw(), backend="eager")
    fast(torch.ones(2))
    finding = only_finding(fast, torch.ones(2))
    assert finding.message.startswith("Dynamo keeps the numbers that it drew while tracing: output 0")
    assert source_of(finding) == "return random.random()"


def test_a_kept_draw_that_seldom_matters_beside_one_that_never_does(source_of):
    class Depth(nn.Module):
        def __init__(self):
            super().__init__()
            self.sampler, self.gate = random.Random(1), random.Random(0)

        @torch.compiler.assume_constant_result
        def is_dropped(self):
            return self.gate.random() < 0.1

        @torch.compiler.disable
        def sample(self):
            self.sampler.random()

        def forward(self, x):
            self.sample()
            return x * (0 if self.is_dropped() else 2)

    finding = only_finding(torch.compile(Depth(), backend="eager"), torch.ones(2))
    assert finding.message.endswith("output 0 ignores self.gate")
    assert source_of(finding) == "return self.gate.random() < 0.1"


def test_a_shuffle_that_only_moves_the_last_digits_is_not_a_kept_draw():
    @torch.compiler.disable
    def order(count):
        return torch.tensor(random.sample(range(count), count))

    def total(x):
        rows = x[order(len(x))]
        return rows.double().sum().float() if torch.compiler.is_compiling() else rows.cumsum(0)[-1].sum()

    x = torch.rand(16, 100, generator=torch.Generator().manual_seed(0))
    assert dynascope.compare(torch.compile(total, backend="eager"), x).ok


def test_generators_behind_a_subclass_or_a_bound_method_are_put_back():
    first, second = type("Dice", (random.Random,), {})(0), random.Random(0)
    draw, before = second.random, second.getstate()
    both = torch.compiler.disable(lambda: first.random() + draw())
    assert dynascope.compare(torch.compile(lambda x: x * both(), backend="eager"), torch.ones(2)).ok
    assert first.getstate() == second.getstate() == before


def test_a_test_that_does_not_lead_to_the_entrys_line_is_not_blamed(source_of):
    def turn(x, pair, mask=None):
        if pair[0] is not pair[1]:
            y = x.sin()
            if mask is not None:
                y = y * mask
        else:
            y = x.cos()
        return y

    fast, one = unguarded(turn), Scaler()
    fast(torch.ones(2), [one, one])
    assert source_of(only_finding(fast, torch.ones(2), [one, Scaler()])) == "if pair[0] is not pair[1]:"


def test_a_test_that_now_returns_early(source_of):
    def turn(x, pair):
        if pair[0] is not pair[1]:
            return x.sin()
        return x.cos()

    fast, one = unguarded(turn), Scaler()
    fast(torch.ones(2), [one, one])
    assert source_of(only_finding(fast, torch.ones(2), [one, Scaler()])) == "if pair[0] is not pair[1]:"


def test_a_number_that_tracing_computes_in_another_way(source_of):
    def scale(x):
        bucket = 17 if torch.compiler.is_compiling() else 20
        shifted = x.cos() + 1
        return shifted / bucket

    finding = only_finding(torch.compile(scale, backend="eager"), torch.ones(2))
    assert "at aten.div.Tensor, which is given 17 in place of 20" in finding.message
    assert (source_of(finding)[:6], finding.details[0]) == ("bucket", "In eager, this line makes bucket 20.")


def test_a_write_that_only_the_compiled_call_makes(source_of):
    def double(x):
        x.mul_(2)

    def step(x):
        y = x.sin()
        (torch.neg, double)[torch.compiler.is_compiling()](x)
        return y

    assert source_of(only_finding(torch.compile(step, backend="eager"), torch.ones(2))) == "x.mul_(2)"


def test_an_output_that_reaches_past_its_storage(source_of):
    def backend(gm, inputs):
        def run(*args):
            (result,) = gm(*args)
            result.untyped_storage().resize_(8)
            return (result,)

        return run

    def spread(x):
        return x.sin().view(2, 3)

    finding = only_finding(torch.compile(spread, backend=backend), torch.ones(6))
    assert finding.message == "output 0 spans 24 bytes of a storage that has 8, where eager's fits"
    assert source_of(finding) == "return x.sin().view(2, 3)"


def test_a_pass_is_not_blamed_for_an_output_that_is_wrong_without_it():
    def swap(x):
        old = x[:]
        x.data = torch.ones(3)
        return old

    skip_if_right(swap, lambda: torch.arange(3.0))
    finding = only_finding(swap, torch.arange(3.0))
    assert (finding.stage, finding.transform) == ("aot", "")


def test_a_kept_draw_beside_a_mask():
    fast = torch.compile(lambda x: (x * draw()).masked_fill(x > 1, -torch.inf), backend="eager")
    assert only_finding(fast, torch.arange(3.0)).message.startswith("Dynamo keeps the numbers")


def test_a_test_that_spans_lines(source_of):
    def turn(x, pair):
        for _ in range(2):
            if (
                pair[0] is pair[1]  # On a line of its own.
            ):
                return x.cos()
            x = x.sin()
        return x

    fast, one = unguarded(turn), Scaler()
    fast(torch.ones(2), [one, one])
    assert source_of(only_finding(fast, torch.ones(2), [one, Scaler()])).startswith("pair[0] is pair[1]")


def test_a_variable_that_only_shares_the_wrong_numbers_value(source_of):
    def scale(x):
        width = 2
        return x[:width] * (2 + torch.compiler.is_compiling())

    assert source_of(only_finding(torch.compile(scale, backend="eager"), torch.ones(3))).startswith("return")


def test_a_new_hook_is_named_with_the_line_that_calls_its_module():
    def double(module, inputs, outputs):
        return tuple(gradient * 2 for gradient in inputs)

    def step(x):
        return layer(x + 1)

    layer, fast, x = nn.Linear(3, 3), unguarded(step), torch.ones(3, requires_grad=True)
    fast(x)
    layer.register_full_backward_hook(double)
    lines = [location.line for location in only_finding(fast, x).locations]
    assert lines == [double.__code__.co_firstlineno, step.__code__.co_firstlineno + 1]


def test_a_pass_is_not_blamed_for_an_output_whose_shape_is_wrong_without_it():
    def swap(x):
        old = x[:]
        x.data = torch.ones(3, 4)
        return old

    skip_if_right(swap, lambda: torch.zeros(2, 3))
    assert only_finding(swap, torch.zeros(2, 3)).transform == ""
