"""The framer, and the parsers of torch's printed graphs, guards and reasons."""

import random
from dataclasses import fields

import pytest
from logs import writing

from dynascope import _core
from dynascope.parsers.guard_tree import read_guards
from dynascope.parsers.kernel_origins import trace_calls
from dynascope.parsers.printed_graph import read_nodes
from dynascope.parsers.recompile_reasons import Call, explain
from dynascope.parsers.wrapper import Wrapper
from dynascope.recording import Recording, Writer, load
from dynascope.recording.model import Graph, Guard, Location, Node, Stage, TensorInfo


def frame(data, step=None, **options):
    framer, step = _core.Framer(**options), step or len(data)
    found = [each for at in range(0, len(data), step) for each in framer.feed(data[at : at + step])]
    return found + framer.finish()


def nodes_of(body, signature="x, y"):
    text = f"class G(torch.nn.Module):\n    def forward(self, {signature}):\n"
    return read_nodes(text + "".join(f"        {line}\n" for line in body.split("\n")), lambda at, _: at)[0]


def test_any_payload_comes_back_with_its_checksum_confirmed():
    rng = random.Random(0)
    payloads = ["".join(rng.choices("ab é\t\n\r{}V", k=length)) for length in range(200)]
    data = "".join(writing.artifact("a", payload) for payload in payloads).encode()
    for step in (1, 7, 4096):
        assert [(each[5], each[6]) for each in frame(data, step)] == [(payload, "") for payload in payloads]


def test_an_unwanted_record_is_dropped_unless_it_is_damaged():
    data = writing.artifact("a", "one") + writing.artifact("b", "two") + writing.artifact("c", "three")
    found = frame(data.replace("\tthree", "\tthere").encode(), wanted={"a"})
    assert [(each[3], each[5], each[6]) for each in found] == [("a", "one", ""), ("c", "", "checksum")]


@pytest.mark.parametrize("payload", ["x" * 5000, "x\n" * 2500])
def test_a_record_past_the_limit_costs_only_itself(payload):
    data = (writing.artifact("a", payload) + writing.artifact("b", "next")).encode()
    assert [each[6] for each in frame(data, 100, largest=1000)] == ["too_large", ""]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("a = x // -2;  x = None", ("call_function", "operator.floordiv", ["x"], "%, -2")),
        ("a = -1 * x", ("call_function", "operator.mul", ["x"], "-1, %")),
        ("a = ~x", ("call_function", "operator.invert", ["x"], "%")),
        ("x &= y;  a = x;  y = None", ("call_function", "operator.iand", ["x", "y"], "%, %")),
        ("x[(0, y)] = 1;  a = x", ("call_function", "operator.setitem", ["x", "y"], "%, (0, %), 1")),
        ("a = x.T", ("call_function", "getattr", ["x"], "%, 'T'")),
        ("a = x.to(y = y, dtype = torch.x)", ("call_method", "to", ["x", "y"], "%, y=%, dtype=torch.x")),
        ("a = torch.einsum('x;  # y', x)", ("call_function", "torch.einsum", ["x"], "'x;  # y', %")),
        ("a : torch.Tensor = self.layers.first(x)", ("call_module", "layers.first", ["x"], "%")),
        ("a = self._tensor_constant0", ("get_attr", "_tensor_constant0", [], "")),
    ],
)
def test_each_way_to_print_a_node(line, expected):
    *_, node = nodes_of(line)
    assert (node.name, node.op, node.target, node.inputs, node.arguments) == ("a", *expected)


def test_annotations():
    signature = 'a: "bf16[s0, Max(1, s1)][Max(1, s1), 1]cuda:1", b: "Sym(s0)", c: "DTensor(b8[][]cpu, R)"'
    assert [node.values for node in nodes_of("pass", signature)] == [
        [TensorInfo(["s0", "Max(1, s1)"], "bfloat16", "cuda:1", ["Max(1, s1)", "1"])],
        [],
        [TensorInfo([], "bool", "cpu", [])],
    ]


def test_a_comment_holds_until_the_next():
    body = "# File: C:\\a b.py:3 in f, code: g(a in b)\na = -x\nb = -a\n"
    body += "# No stacktrace found for following nodes\nc = -b"
    at = Location("C:\\a b.py", 3, "f")
    assert [node.stack for node in nodes_of(body)[2:]] == [[at], [at], []]


def test_every_field_of_a_node_is_saved(tmp_path):
    at = Location('"é.py', 1, "f")
    node = Node('n"', "op", "t\n", ["é"], [TensorInfo(["1"], "bool")], [at], "m", 3, "%", ["o"], "d")
    assert all(getattr(node, field.name) for field in fields(Node))
    nodes = [node, Node("bare")]
    Writer(tmp_path, Recording(graphs=[Graph("g", stages=[Stage("captured", nodes=nodes)])])).save()
    assert load(tmp_path).recording.graphs[0].stages[0].nodes == nodes


def test_guards_have_their_subjects_and_lines():
    more = (
        "| | +- EQUALS_MATCH: L['x'].s == '#'\n+- LAMBDA_GUARD: 2 <= L['x'].size()[0]  # _dynamo/a.py:1 in b"
    )
    guards = read_guards(writing.GUARDS.format(n=4, short="m.py", more=more), lambda at, _: at)
    assert [(guard.kind, guard.subject, guard.location) for guard in guards] == [
        ("GLOBAL_STATE", "", None),
        ("TENSOR_MATCH", "L['x']", Location("m.py", 2, "step")),
        ("EQUALS_MATCH", "L['x']", None),
        ("SHAPE_ENV", "L['x']", None),
    ]
    assert guards[2].code == "L['x'].s == '#'"


def test_at_the_limit_only_the_sizes_that_torch_compared_are_given():
    code = "check_tensor(L['x'], Tensor, DispatchKeySet(CPU), torch.int8, device=None, requires_grad=False, "
    old = [Guard(code + "size=[2, 3, 4], stride=[12, 4, 1])", "TENSOR_MATCH", "L['x']")]
    (failure,) = explain("tensor 'x' size mismatch at index 1. expected 3, actual 9", old, Call())
    assert (failure.kind, failure.old, failure.new) == ("shape", "[2, 3, 4]", "[2, 9, ?]")


def test_a_reason_that_is_not_understood_is_passed_on():
    (failure,) = explain("___novel(x)  # why", [], Call())
    assert (failure.kind, failure.guard) == ("other", "___novel(x)")


def test_a_reused_kernel_is_not_given_the_nodes_of_its_first_use():
    second = "        # Topologically Sorted Source Nodes: [z], Original ATen: [aten.sin]\n"
    text = writing.WRAPPER.replace(
        "    return", f"{second}        triton_poi_fused_sin_0.run(buf0, buf1)\n    return"
    )
    post_grad = nodes_of("sin = torch.ops.aten.sin.default(x)\nsin_1 = torch.ops.aten.sin.default(sin)")
    found = trace_calls(Wrapper(text), post_grad, nodes_of("y = x.sin()\nz = y.sin()", "x"), {})
    assert [(each.nodes, [node.name for node in each.captured]) for each in found] == [
        ([], ["y"]),
        ([], ["z"]),
    ]
