"""Each pass that folds Dynamo's frames, before and after. The frames are written out, so need no torch."""

import sys
import textwrap
import types

import pytest
from proof import random_frames
from proof.random_frames import USERS, UTILS

import dynascope
from dynascope import _core
from dynascope.decompiler import source_maps
from dynascope.decompiler.api import read_code
from dynascope.decompiler.proof import prove
from dynascope.decompiler.recompile import recompile

SET = f"{UTILS}.object_setattr_ignore_descriptor"
GRAPH = "graph_out_0 = __compiled_fn_1(a)"
# Without columns, this is how the end of Dynamo's own instructions is known.
BREAK = f"del graph_out_0\n{USERS}"
TWO_RESULTS = {"results": {"__compiled_fn_1": ["lt", "add"]}}


def frame(body):

    return random_frames.as_dynamos("def frame(a, b):\n" + textwrap.indent(body, "    "))


def fold(code, users_locals=(), **fields):
    facts = _core.Facts()
    for name, value in fields.items():
        setattr(facts, name, value)
    folded = _core.RewrittenFrame(read_code(code), users_locals=users_locals).fold(facts)
    imports = "".join(facts.imports[name] + "\n" for name in folded.imports)
    proof = prove(code, imports + folded.source.text, facts)
    is_known = sys.version_info < (3, 15)  # To the checker, as to Dynamo.
    assert proof.proven == is_known, f"{proof}\n{folded.source.text}"
    return folded


def after(*before, **fields):
    text = fold(frame("\n".join(before)), **fields).source.text
    return textwrap.dedent(text.partition("\n")[2]).splitlines()


# Bookkeeping


def test_the_profilers_marks_and_dynamos_deletions_go():
    assert after(
        f"tmp_1 = {UTILS}.record_pregraph_bytecode_enter",
        "tmp_2 = tmp_1()",
        f"{UTILS}.record_pregraph_bytecode_exit(tmp_2)",
        "__compiled_fn_1(a)",
        "del tmp_1, b.spare, tmp_2",
        "return b",
    ) == ["__compiled_fn_1(a)", "del b.spare", "return b"]


def test_marks_that_wait_for_a_profiler_go():
    assert after(
        "tmp_1 = __import_torch_dot_autograd_dot_profiler._is_profiler_enabled",
        f"tmp_2 = {UTILS}",
        "tmp_3 = None",
        "if tmp_1:\n    tmp_3 = tmp_2.record_pregraph_bytecode_enter()",
        "tmp_4 = a.x",
        "if tmp_3 is not None:\n    tmp_2.record_pregraph_bytecode_exit(tmp_3)",
        "__compiled_fn_1(tmp_4)",
        "return b",
    ) == ["__compiled_fn_1(a.x)", "return b"]


def test_a_users_local_with_a_name_like_dynamos_stays():
    before = ["tmp_1 = a.x", "tmp_2 = a.y", "return tmp_2, tmp_1, __compiled_fn_1"]
    assert after(*before, users_locals=["tmp_1"]) == ["tmp_1 = a.x", "return a.y, tmp_1, __compiled_fn_1"]


# Propagating values


@pytest.mark.parametrize(
    ("read", "write", "moves"),
    [
        ("a.x", "b.y = 1", True),
        ("a.x", "b.x = 1", False),
        ("a.x.y", "b.x = 1", False),
        ("a['x']", "b.x = 1", False),
        ("a.x", "b['x'] = 1", False),
        ("a.x", "del b.x", False),
        ("a.x", f"{SET}(b, 'x', 1)", False),
        ("a.x", f"{SET}(b, 'y', 1)", True),
        ("a.x", "b.__class__ = a", False),
        ("a.x", "b[:] = [1]", True),
        ("a[0]", "b[:] = [1]", False),
        ("a[b]", "b.x = 1", False),
        ("a.x", "b.clear()", False),
        ("a.update", "b.clear()", True),
        ("G", "b.clear()", True),
        ("G", "b.G = 1", False),
        ("a.x", "__compiled_fn_1(b)", False),
        ("G", "__compiled_fn_1(b)", False),
        ("a", "__compiled_fn_1(b)", True),
        ("a", "a = b.x", False),
        ("[a.x]", "b.y = 1", True),
        ("[a.x]", "b.x = 1", False),
    ],
)
def test_a_read_passes_only_a_write_that_cannot_change_it(read, write, moves):
    text = after(f"tmp_1 = {read}", write, "return tmp_1, a")
    assert len(text) == (2 if moves else 3), text


def test_a_global_stays_put_if_a_container_may_be_the_globals():
    before = ["tmp_1 = G", "a.update(b)", "return tmp_1"]
    assert after(*before, shares_globals=True) == ["old_G = G", "a.update(b)", "return old_G"]


def test_a_swap_keeps_one_variable():
    before = ["tmp_1 = a.left", "tmp_2 = a.right", "a.left = tmp_2", "a.right = tmp_1"]
    assert after(*before)[:3] == ["left = a.left", "a.left = a.right", "a.right = left"]


def test_a_list_that_is_used_twice_stays_one_list():
    assert after("tmp_1 = [a]", "return tmp_1, tmp_1") == ["items = [a]", "return items, items"]


def test_a_read_that_must_stay_has_one_variable_however_often_it_was_copied():
    before = ["tmp_1 = a.layers[0]", "tmp_2 = tmp_1", "tmp_3 = tmp_1", "b.clear()", "return tmp_2, tmp_3"]
    assert after(*before) == ["layer = a.layers[0]", "b.clear()", "return layer, layer"]


def test_a_write_to_a_new_object_changes_no_old_one():
    before = ["tmp_1 = Box.__new__(Box)", "tmp_2 = a.x", "tmp_1.x = 1", "b.y = tmp_2", "return tmp_1"]
    assert after(*before) == ["output = Box.__new__(Box)", "output.x = 1", "b.y = a.x", "return output"]


def test_a_read_moves_into_a_loop_only_if_the_whole_loop_leaves_it_alone():
    text = after("tmp_1 = a.x", "for tmp_2 in b:", "    b.y = tmp_1", "    b.x = tmp_2")
    assert text[:3] == ["x = a.x", "for x_1 in b:", "    b.y = x"]


@pytest.mark.parametrize("users", ["result = b()", "result = b.y", "result = b[0]", "b.y = result = 1"])
def test_no_read_passes_the_users_own_instruction(users):
    text = after(GRAPH, "tmp_1 = a.x", BREAK, users, "return __resume_at_1(result, tmp_1)")
    assert text[1:] == ["x = a.x", users, "return __resume_at_1(result, x)"]


def test_reads_pass_the_test_of_a_result_but_of_nothing_else():
    def branch_on(value):
        arms = ["if tmp_2:", "    return __resume_at_1(tmp_1)", "return __resume_at_2(tmp_1)"]
        return after(GRAPH, "tmp_1 = a.x", f"tmp_2 = {value}", BREAK, *arms, **TWO_RESULTS)[1:]

    assert branch_on("graph_out_0[0]") == [
        "if lt:",
        "    return __resume_at_1(a.x)",
        "return __resume_at_2(a.x)",
    ]
    assert branch_on("b") == ["x = a.x", "if b:", "    return __resume_at_1(x)", "return __resume_at_2(x)"]


def test_restored_locals_go_unless_the_break_may_look_at_them():
    def breaking_at(call):
        return after(GRAPH, "n = 3", BREAK, f"{call}()", "return __resume_at_1(n)")[1:]

    assert breaking_at("step") == ["step()", "return __resume_at_1(3)"]
    assert breaking_at("locals") == ["n = 3", "locals()", "return __resume_at_1(n)"]


def test_the_users_own_code_is_left_as_it_is():
    theirs = ["y = a.x", "z = b.x", "del y", "return z"]
    assert after(GRAPH, BREAK, *theirs) == ["__compiled_fn_1(a)", *theirs]


# Inlining calls


def test_calls_join_the_next_statement_in_their_order():
    assert after("tmp_1 = f(a)", "tmp_2 = g(b)", "return tmp_1, tmp_2") == ["return f(a), g(b)"]
    assert after("tmp_1 = f(a)", "tmp_2 = g(b)", "return tmp_2, tmp_1")[1:] == ["return g(b), f_1"]


def test_no_call_passes_a_write():
    assert after("tmp_1 = Pair(a)", "b.x = 1", "return tmp_1") == ["pair = Pair(a)", "b.x = 1", "return pair"]


def test_the_call_at_a_break_joins_the_resume_call_if_reads_can_follow():
    def resuming_with(first):
        ending = ["tmp_2 = b()", "return __resume_at_1(tmp_1, tmp_2)"]
        return after(GRAPH, f"tmp_1 = {first}", BREAK, *ending)[1:]

    assert resuming_with("a.total") == ["return __resume_at_1(a.total, b())"]
    assert resuming_with("a") == ["result = b()", "return __resume_at_1(a, result)"]


# Results and names


def test_results_are_unpacked_if_their_number_is_known():
    before = [GRAPH, "return graph_out_0[1], graph_out_0[0]"]
    assert after(*before, **TWO_RESULTS) == ["lt, add = __compiled_fn_1(a)", "return add, lt"]
    assert after(*before) == ["results = __compiled_fn_1(a)", "return results[1], results[0]"]


def test_a_result_is_named_after_where_it_goes():
    resumes = {"__resume_at_1": _core.Resume(["loss"], "")}
    before = [
        GRAPH,
        "b.keys = graph_out_0[0]",
        "tmp_1 = graph_out_0[1]",
        BREAK,
        "return __resume_at_1(tmp_1)",
    ]
    assert after(*before, resumes=resumes, **TWO_RESULTS)[0] == "keys, loss = __compiled_fn_1(a)"


def test_a_name_is_reused_only_once_its_old_value_is_done_with():
    results = {"__compiled_fn_1": ["a", "b", "G"]}
    before = [GRAPH, "return graph_out_0[0], graph_out_0[1], graph_out_0[2], b, G"]
    assert after(*before, results=results) == ["a, b_1, G_1 = __compiled_fn_1(a)", "return a, b_1, G_1, b, G"]


def test_a_result_goes_straight_into_the_users_variable():
    before = [GRAPH, "y = graph_out_0[0]", "z = b", "b = graph_out_0[1]", BREAK, "return y + z + b"]
    assert after(*before, **TWO_RESULTS)[:3] == ["y, new_b = __compiled_fn_1(a)", "z = b", "b = new_b"]


def test_a_new_object_goes_straight_into_the_users_variable():
    before = [GRAPH, "tmp_1 = Box.__new__(Box)", "tmp_1.x = 1", "y = tmp_1", BREAK, "return y + 1"]
    assert after(*before)[1:] == ["y = Box.__new__(Box)", "y.x = 1", "return y + 1"]


# Spellings


def test_members_are_respelled_only_where_a_fact_says_so():
    before = ["tmp_1 = a._modules", "return tmp_1['0']._parameters['w'], tmp_1['1']._parameters['w']"]
    members = {"a._modules['0']": "[0]", "a._modules['0']._parameters['w']": ".w"}
    assert after(*before, members=members) == ['return a[0].w, a._modules["1"]._parameters["w"]']


def test_stores_are_respelled_only_where_a_fact_says_so():
    before = [f"{SET}(a, '{name}', 1)" for name in "xyz"] + [f"{SET.replace('set', 'del')}(b, 'x')"]
    forms = _core.StoreForm
    stores = {"a.x": forms.ATTRIBUTE, "a.y": forms.DICT_ITEM, "b.x": forms.ATTRIBUTE}
    assert after(*before, stores=stores)[:4] == [
        "a.x = 1",
        'a.__dict__["y"] = 1',
        f'{SET}(a, "z", 1)',
        "del b.x",
    ]


def test_only_the_imports_that_the_text_uses_are_asked_for():
    spellings = {"__import_a_dot_b": "a_b", "__import_a_dot_b.Box": "Box"}
    imports = {"a_b": "import a.b as a_b", "Box": "from a.b import Box"}
    folded = fold(frame("return __import_a_dot_b.Box"), spellings=spellings, imports=imports)
    assert (folded.source.text.split()[-1], folded.imports) == ("Box", ["Box"])


def test_helpers_for_sizes_and_keywords_read_as_plain_calls():
    assert after(f"return {UTILS}.call_size(a.x, 1)") == ["return a.x.size(1)"]
    assert after("tmp_1 = {'k': b}", "return f(a, **tmp_1)") == ["return f(a, k=b)"]
    assert after("tmp_1 = {'a b': b}", "return f(**tmp_1)") == ['return f(**{"a b": b})']


def test_cells_are_passed_as_one_closure_only_in_a_lambdas_order():
    def cells(*names):
        return "(" + ", ".join(f"(lambda: {name}).__closure__[0]" for name in names) + ")"

    assert after(f"return {cells('a', 'b')}") == ["return (lambda: (a, b)).__closure__"]
    assert after(f"return {cells('b', 'a')}") == [f"return {cells('b', 'a')[1:-1]}"]


# Comments and layout


def test_the_break_and_each_resume_call_get_their_comment():
    resumes = {"__resume_at_1": _core.Resume([], "on\nfrom here")}
    before = [GRAPH, BREAK, "b()", "return __resume_at_1(a)"]
    text = after(*before, resumes=resumes, break_comment="broke")
    assert text[1:] == ["# broke", "b()", "# on", "# from here", "return __resume_at_1(a)"]


def test_long_statements_are_wrapped():
    names = [f"result_number_{index}" for index in range(12)]
    arguments = [f"a.layers[{index}].weight" for index in range(9)]
    reads = ", ".join(f"graph_out_0[{index}]" for index in range(12))
    before = [f"graph_out_0 = __compiled_fn_1({', '.join(arguments)})", f"return [{reads}]"]
    text = after(*before, results={"__compiled_fn_1": names})
    assert max(map(len, text)) <= 106 and len(text) == 20
    assert text[5:14] == [f"    {argument}," for argument in arguments]


# All of them together


def test_random_frames_fold_to_text_that_does_the_same():
    statements = {"before": 0, "after": 0}
    for seed in range(600):
        source = random_frames.frame(seed)
        code = random_frames.as_dynamos(source)
        text = fold(code, **(TWO_RESULTS if seed % 2 else {})).source.text
        folded = recompile(text.encode(), "frame", 0, ["cell"])
        for world in range(3):
            assert random_frames.observe(folded, world) == random_frames.observe(code, world), source + text
        statements["before"] += source.count("\n")
        statements["after"] += text.count("\n")
    assert statements["after"] < 0.9 * statements["before"]


def test_decompile_folds_a_frame_but_not_code_compiled_from_its_text():
    body = f"{GRAPH}\ntmp_1 = graph_out_0[0]\nreturn tmp_1"
    assert dynascope.decompile(frame(body)) == "def frame(a, b):\n    return __compiled_fn_1(a)[0]\n"
    assert dynascope.decompile(frame(f"{USERS}\n{body}")).count("tmp_1") == 2


def test_a_debugger_can_print_results_and_imports_only_while_it_is_active():
    code = frame(f"{GRAPH}\nb.x = graph_out_0[0]\nreturn graph_out_0[1], __import_m")
    folded = fold(code, spellings={"__import_m": "m"}, imports={"m": "import m"}, **TWO_RESULTS)
    source = source_maps.Source(code, read_code(code), folded.source, {"m": sys})
    scope = {"__compiled_fn_1": lambda a: ("first", "second"), "__import_m": sys}
    function, stops = types.FunctionType(source.map_onto_file("mapped.py", 1), scope), []

    def trace(running, event, value):
        if running.f_code is function.__code__ and event == "line":
            stops.append((running.f_lineno, *map(running.f_locals.get, ["m", "x", "add"])))
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        plain = function(0, types.SimpleNamespace())
        with source_maps.keeping_temporaries():
            debugged = function(0, types.SimpleNamespace())
    finally:
        sys.settrace(previous)
    assert plain == debugged == ("second", sys)
    assert stops[:3] == [(line, None, None, None) for line in (2, 3, 4)]
    assert stops[3:] == [(2, sys, None, None), (3, sys, "first", "second"), (4, sys, "first", "second")]
