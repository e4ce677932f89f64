"""Faults in graphs that draw random numbers."""

import pytest
from numerics.calling import aot_with, only_finding

import dynascope

torch = pytest.importorskip("torch")
aten = torch.ops.aten
pytestmark = pytest.mark.usefixtures("own_temporary_folder")


def noisy(x):
    hidden = x.sin()
    noise = torch.randn_like(hidden)
    return hidden * noise


def saving_only_inputs(joint, _, *, num_fwd_outputs, **options):
    from torch._functorch.partitioners import _extract_fwd_bwd_modules

    inputs = [node for node in joint.graph.find_nodes(op="placeholder") if "primals" in node.name]
    return _extract_fwd_bwd_modules(joint, inputs, saved_sym_nodes=[], num_fwd_outputs=num_fwd_outputs)


def test_a_draw_that_the_backward_graph_makes_again(source_of):
    fast = torch.compile(noisy, backend=aot_with(partition_fn=saving_only_inputs))
    finding = only_finding(fast, torch.ones(8, requires_grad=True))
    assert finding.message.startswith("the backward graph draws the random numbers of aten.randn_like")
    assert (finding.stage, source_of(finding)) == ("aot", "noise = torch.randn_like(hidden)")


def test_a_checkpoint_that_draws_again_from_the_saved_state():
    def checkpointed(x):
        return torch.utils.checkpoint.checkpoint(noisy, x, use_reentrant=False)

    fast = torch.compile(checkpointed, backend="aot_eager")
    assert dynascope.compare(fast, torch.ones(8, requires_grad=True)).findings == []


def sample(x):
    scale = x.exp()
    draw = torch.normal(x, scale)
    return draw + 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_dtypes_are_compared_though_the_draws_cannot_be(dtype, source_of):
    table = {
        aten.normal.Tensor_Tensor: lambda mean, std, **_: (mean + std * torch.randn_like(mean)).to(dtype)
    }
    result = dynascope.compare(torch.compile(sample, backend=aot_with(decompositions=table)), torch.zeros(8))
    assert any(note.startswith("not compared") for check in result.checks for note in check.notes)
    message = (
        "the decomposition of aten.normal.Tensor_Tensor is wrong: output 0 is float64[8] where eager gives"
    )
    wanted = [(f"{message} float32[8]", "draw = torch.normal(x, scale)")] * (dtype == torch.float64)
    assert [(finding.message, source_of(finding)) for finding in result.findings] == wanted
