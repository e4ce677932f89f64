"""A wrong pass is named, in whichever phase it runs, with the line whose nodes it changed."""

import pytest

from dynascope.cli import main

torch = pytest.importorskip("torch")
aten = torch.ops.aten
F = torch.nn.functional


def layer(x, weight):
    hidden = F.dropout(x @ weight, 0.25)
    active = torch.relu(hidden)
    return (active + 1).tanh()


def tidy(graph):
    graph.eliminate_dead_code()


def cheaper(graph):
    for node in graph.nodes:
        node.target = {torch.relu: torch.abs, aten.relu.default: aten.abs.default}.get(
            node.target, node.target
        )


def run_layer(**options):
    torch.manual_seed(0)
    x, weight = torch.randn(4, 4), torch.randn(4, 4, requires_grad=True)
    torch.compile(layer, options=options)(x, weight).sum().backward()


@pytest.mark.parametrize(
    ("slot", "stage"),
    [
        ("pre_grad_custom_pass", "aot"),
        ("joint_custom_post_pass", "aot"),
        ("post_grad_custom_post_pass", "inductor"),
    ],
)
def test_the_pass_that_changed_the_result(capture, source_of, reproduce, slot, stage):
    with capture(numerics=True) as run:
        run_layer(post_grad_custom_pre_pass=tidy, **{slot: cheaper})
    (finding,) = run.recording.findings
    assert (finding.stage, finding.transform, source_of(finding)) == (
        stage,
        "cheaper",
        "active = torch.relu(hidden)",
    )
    assert slot in finding.message
    assert "FAULT" in reproduce(run.root, finding).stdout


def test_a_joint_pass_that_spoils_only_the_gradient(capture, source_of):
    def doubling(graph):
        for node in graph.find_nodes(op="call_function", target=aten.cos.default):
            node.target = aten.sin.default

    def wave(x):
        y = x.sin()
        return y * 2

    with capture(numerics=True) as run:
        torch.compile(wave, options={"joint_custom_post_pass": doubling})(
            torch.randn(4, requires_grad=True)
        ).sum().backward()
    (finding,) = run.recording.findings
    assert (finding.direction, finding.transform, source_of(finding)) == (
        "backward",
        "doubling",
        "y = x.sin()",
    )


def test_a_pass_that_a_later_one_puts_right_is_not_blamed(capture):
    def swap(old, new):
        def swapping(graph):
            for node in graph.find_nodes(op="call_function", target=old):
                node.target = new

        return swapping

    options = {
        "post_grad_custom_pre_pass": swap(aten.relu.default, aten.abs.default),
        "post_grad_custom_post_pass": swap(aten.abs.default, aten.relu.default),
    }
    with capture(numerics=True) as run:
        run_layer(**options)
    assert run.recording.findings == []


def test_a_pass_that_hands_back_the_input(capture, source_of):
    def no_copies(graph):
        for node in graph.find_nodes(op="call_function", target=aten.abs.default):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)

    def magnitude(x):
        return x.abs()

    with capture(numerics=True) as run:
        torch.compile(magnitude, options={"post_grad_custom_post_pass": no_copies})(torch.ones(3))
    (finding,) = run.recording.findings
    assert (finding.kind, finding.transform, source_of(finding)) == ("alias", "no_copies", "return x.abs()")
    assert finding.message == "output 0 shares memory with x, where eager makes a new tensor"


def test_a_pass_before_inductor_takes_over_the_random_numbers(capture):
    def noisy(x):
        return torch.relu(x) + torch.rand_like(x)

    with capture(numerics=True) as run:
        torch.compile(noisy, options={"joint_custom_pre_pass": cheaper})(torch.full((4, 4), -0.1))
    assert [finding.transform for finding in run.recording.findings] == ["cheaper"]


def test_a_pass_that_changes_how_much_is_dropped(capture, source_of):
    def keeping_less(graph):
        for node in graph.find_nodes(op="call_function", target=aten.gt.Scalar):
            node.update_arg(1, 0.9)

    with capture(numerics=True) as run:
        run_layer(joint_custom_pre_pass=keeping_less)
    (finding,) = run.recording.findings
    assert (finding.transform, source_of(finding)[:6]) == ("keeping_less", "hidden")


def test_the_lines_of_a_node_that_is_added_and_of_one_that_is_rewired(capture, source_of, capsys):
    def negating(graph):
        for node in graph.find_nodes(op="call_function", target=aten.exp.default):
            with graph.inserting_after(node):
                added = graph.call_function(aten.neg.default, (node,))
            added.meta["val"] = node.meta["val"]
            node.replace_all_uses_with(added, added.__ne__)

    def growth(x):
        y = x.exp()
        return y + 1

    with capture(numerics=True, passes=True) as run:
        torch.compile(growth, options={"post_grad_custom_post_pass": negating})(torch.ones(3))
    (finding,) = run.recording.findings
    assert source_of(finding) == "y = x.exp()"
    capsys.readouterr()
    main(["why", str(run.root), f"{__file__}:{growth.__code__.co_firstlineno + 2}"])
    answer = capsys.readouterr().out
    assert "negating (post_grad_custom_post_pass) changes the result" in answer
    assert "rewritten by your post-grad pass negating" in answer
