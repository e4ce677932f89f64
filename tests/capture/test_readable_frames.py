"""The frames in a dump read as a person would write them, and take no liberty that their objects forbid."""

import ast
import builtins
import collections
import functools
import importlib
import re
import sys
import threading
import types
import weakref
from pathlib import Path

import pytest

import dynascope
from dynascope.decompiler.source_maps import keeping_temporaries

torch = pytest.importorskip("torch")
nn = torch.nn
programs = importlib.import_module("decompiler.dynamo_programs")
pytestmark = pytest.mark.filterwarnings("ignore")
ONES = torch.ones(2)


def definition(text):
    return [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)][-1]


def statements(text):
    return [node for node in ast.walk(definition(text)) if isinstance(node, ast.stmt)][1:]


@pytest.fixture
def first_frame(capture):
    def run(function, *args):
        with capture() as dump:
            torch.compile(function, backend="eager")(*args)
        frame = dump.recording.compilations[0].transformed
        assert frame.verdict == "proven"
        return dump.text(frame.file)

    return run


def test_a_sum_takes_two_statements(first_frame):
    text = first_frame(lambda a, b: a + b, ONES, ONES + 1)
    assert re.search(r"\(a, b\):\n    \(add,\) = __compiled_fn_\d+\(a, b\)\n    return add\n$", text), text
    assert "Proven to do what the bytecode does; the profiler's marks are left out." in text.replace(
        "\n# ", " "
    )


def toy_example(a, b):
    x = a / (torch.abs(a) + 1)
    if b.sum() < 0:
        b = b * -1
    return x * b


def test_the_toy_example_takes_four_and_names_its_lines(first_frame):
    text, line = first_frame(toy_example, ONES, ONES + 1), toy_example.__code__.co_firstlineno + 2
    assert len(statements(text)) == 4
    assert re.sub(r"_\d+(_\d+)?\((\[\], \[\], )?", "(", text).splitlines()[-7:] == [
        "    lt, x = __compiled_fn(a, b)",
        f"    # Graph break at test_readable_frames.py:{line}: if b.sum() < 0:",
        "    if lt:",
        f"        # Goes on at line {line + 1}: b = b * -1",
        "        return __resume_at(b, x)",
        f"    # Goes on at line {line + 2}: return x * b",
        "    return __resume_at(b, x)",
    ]


def test_a_frame_that_was_compiled_earlier_still_names_its_results(tmp_path):
    torch.compiler.reset()
    torch.compile(toy_example, backend="aot_eager")(ONES, ONES + 1)
    with dynascope.prepare_debug(tmp_path):
        pass
    assert "    lt, x = __compiled_fn_" in (tmp_path / "__transformed_code_0_for_toy_example.py").read_text()


class Shadowing(nn.Module):
    """`self.bias` is not its parameter of that name."""

    bias = property(lambda self: None)

    def __init__(self):
        super().__init__()
        self._parameters["bias"] = nn.Parameter(ONES)


class Redirecting(nn.Linear):
    def __getattr__(self, name):
        return super().__getattr__("bias" if name == "weight" else name)


class Backwards(nn.ModuleList):
    def __getitem__(self, index):
        return super().__getitem__(-1 - index)


def test_members_are_spelled_plainly_where_that_gives_the_same_object(first_frame):
    model = nn.Module()
    model.layers = nn.ModuleList([nn.Linear(2, 2)])
    model.table = nn.ModuleDict({"a b": nn.Linear(2, 2)})
    model.scales = nn.ParameterList([nn.Parameter(ONES)])
    model.shuffled = nn.Sequential(collections.OrderedDict({"1": nn.Linear(2, 2), "0": nn.Linear(2, 2)}))
    model.shadowing, model.redirecting = Shadowing(), nn.Linear(2, 2)
    model.redirecting.__class__ = Redirecting
    model.backwards = Backwards([nn.Linear(2, 2), nn.Linear(2, 2)])

    def total(m):
        plain = m.layers[0].bias + m.table["a b"].bias + m.scales[0]
        hidden = m.shadowing._parameters["bias"] + m.redirecting._parameters["weight"]
        return plain + hidden + m.shuffled._modules["0"].bias + m.backwards._modules["0"].bias

    call = statements(first_frame(total, model))[0].value
    assert {ast.unparse(argument) for argument in call.args} == {
        "m.layers[0].bias",
        "m.table['a b'].bias",
        "m.scales[0]",
        "m.shadowing._parameters['bias']",
        "m.redirecting._parameters['weight']",
        "m.shuffled._modules['0'].bias",
        "m.backwards._modules['0'].bias",
    }


class Plain:
    pass


class Doubling:
    def __setattr__(self, name, value):
        object.__setattr__(self, name, value * 2)


class Guarded:
    value = property(lambda self: 0, lambda self, value: None)


class Local(threading.local):
    pass


@pytest.mark.parametrize(
    ("owner", "value", "form"),
    [
        (Plain(), 1, "ATTRIBUTE"),
        (types.SimpleNamespace(), 1, "ATTRIBUTE"),
        (threading.local(), 1, "ATTRIBUTE"),
        (nn.Module(), ONES, "ATTRIBUTE"),
        (nn.Module(), nn.Parameter(ONES), "DICT_ITEM"),
        (nn.Module(), nn.Buffer(ONES), "DICT_ITEM"),
        (nn.Module(), nn.ReLU(), "DICT_ITEM"),
        (nn.ParameterDict({"value": nn.Parameter(ONES)}), 1, "DICT_ITEM"),
        (Doubling(), 1, "DICT_ITEM"),
        (Guarded(), 1, "DICT_ITEM"),
        (Local(), 1, None),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_store_is_an_assignment_only_where_the_class_does_nothing_more(owner, value, form):
    from dynascope.capture.dynamo.attributes import is_never_registered, store_form

    found = store_form(owner, "value", is_never_registered(value))
    assert (found and found.name) == form


def test_side_effects_read_as_assignments(first_frame):
    def update(plain, doubling, x):
        plain.device, plain.dtype = x.device, x.dtype
        doubling.value = x

    text = first_frame(update, Plain(), Doubling(), ONES)
    assert "\nimport torch\n" in text and '    plain.device = torch.device("cpu")\n' in text
    assert "    plain.dtype = torch.float32\n" in text
    assert "doubling.value =" not in text


def test_an_import_takes_no_name_of_the_users(first_frame):
    scope = {"__name__": __name__, "__builtins__": vars(builtins), "torch": "not the module"}
    scope["f"] = types.FunctionType((lambda x, torch_module: (x + 1, x.device)).__code__, scope)
    before = set(scope)
    text = first_frame(scope["f"], ONES, 0)
    assert "__co_consts[" in text and "import torch" not in text
    assert scope["torch"] == "not the module" and all(name.startswith("__") for name in scope.keys() - before)


def test_gathering_facts_runs_none_of_the_users_code():
    from dynascope.capture.dynamo.live_paths import UNKNOWN, follow

    class Touchy(dict):
        def __getattribute__(self, name):
            pytest.fail(name)

        __getitem__ = __getattribute__
        lazy = property(pytest.fail)

    touchy = Touchy(key=1)
    object.__setattr__(touchy, "stored", 2)
    steps = [("t", -1, "variable", "t"), ("", 0, "key", "key")]
    steps += [("", 0, "attribute", name) for name in ("lazy", "absent", "stored")]
    values = [path.value for path in follow(steps, toy_example.__code__, {"t": touchy}, {})]
    assert values[1:] == [UNKNOWN, UNKNOWN, UNKNOWN, 2]


@functools.cache
def statements_by_line(path):
    return {node.lineno: node for node in reversed(statements(Path(path).read_text("utf-8")))}


class Stepper:
    """Stops where a debugger would, and holds what it could print against what the frame then passes on."""

    def __init__(self, root):
        self.root, self.stops, self.faults, self.checked = str(root), 0, [], 0
        self.previous, self.passed = {}, {}

    def __call__(self, frame, event, value):
        code = frame.f_code
        if event == "call" and code.co_name.startswith("torch_dynamo_resume_in"):
            self.compare(
                self.passed.pop(frame.f_back, {}), [frame.f_locals.get(name) for name in code.co_varnames]
            )
        if not code.co_filename.startswith(self.root) or "__transformed_code" not in code.co_filename:
            return None
        if event == "line":
            self.stop(frame, statements_by_line(code.co_filename))
        elif event == "return" and value is not None:
            self.compare(self.passed.pop(frame, {}), value if type(value) is tuple else [value])
        return self

    def compare(self, printed, actual):
        self.checked += len(printed)
        self.faults += [("wrong value", index) for index in printed if printed[index] is not actual[index]]

    def stop(self, frame, lines):
        self.stops += 1
        statement, previous = lines[frame.f_lineno], self.previous.get(frame, 0)
        self.previous[frame] = frame.f_lineno
        if frame.f_lineno <= previous and not any(
            isinstance(n, (ast.For, ast.While)) for n in lines.values()
        ):
            self.faults.append(("went back to", ast.unparse(statement)))
        head = getattr(statement, "test", None) or getattr(statement, "iter", statement)
        if hasattr(head, "body"):
            return
        names = [node for node in ast.walk(head) if isinstance(node, ast.Name)]
        known = {**vars(builtins), **frame.f_globals, **frame.f_locals}
        # A cell can be passed on while it is empty, and debug() supplies the table of constants.
        excused = {*frame.f_code.co_cellvars, *frame.f_code.co_freevars, "__co_consts"}
        excused |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
        self.faults += [
            (node.id, ast.unparse(head)) for node in names if node.id not in known and node.id not in excused
        ]
        if isinstance(statement, ast.Return) and statement.value:
            value = statement.value
            resumes = re.match(r"__resume_at|FunctionType", ast.unparse(value))
            items = value.args if resumes else value.elts if isinstance(value, ast.Tuple) else [value]
            if isinstance(value, ast.Name) and type(known.get(value.id)) is tuple:
                items = []
            self.passed[frame] = {i: known.get(n.id) for i, n in enumerate(items) if isinstance(n, ast.Name)}


def test_stepping_goes_down_the_text_and_prints_the_right_values(capture):
    chosen = [value for name, value in vars(programs).items() if name.startswith("program_")][1::2]
    previous = sys.gettrace()
    with capture() as run, keeping_temporaries():
        stepper = Stepper(run.root)
        step = torch.compiler.disable(stepper.__call__)

        def trace(frame, event, value):
            name = frame.f_code.co_name
            is_ours = "__transformed_code" in frame.f_code.co_filename or name.startswith(
                "torch_dynamo_resume_in"
            )
            return trace if is_ours and step(frame, event, value) else None

        torch._dynamo.eval_frame.skip_code(trace.__code__)
        sys.settrace(trace)
        try:
            for program in chosen:
                try:
                    program(functools.partial(torch.compile, backend="eager"), [])
                except torch._dynamo.exc.TorchDynamoException:
                    continue  # Not every release compiles every program.
        finally:
            sys.settrace(previous)
    assert stepper.faults == []
    assert stepper.stops > 100 and stepper.checked > 50


def test_a_result_lives_no_longer_for_having_a_name(capture):
    alive = []

    @torch.compiler.disable
    def drop(box):
        reference = weakref.ref(box.pop())
        alive.append(reference() is not None)

    def function(x, box):
        box.append(x + 1)
        drop(box)
        return x

    torch.compile(function, backend="eager")(ONES, [])
    with capture():
        torch.compile(function, backend="eager")(ONES, [])
    assert alive == [False, False]


def test_torchs_log_gets_the_same_text(caplog):
    log = torch._dynamo.convert_frame.bytecode_log
    torch.compiler.reset()
    torch._logging.set_logs(bytecode=True)
    log.addHandler(caplog.handler)
    dynascope.install()
    try:
        torch.compile(toy_example, backend="eager")(ONES, ONES + 1)
    finally:
        dynascope.uninstall()
        log.removeHandler(caplog.handler)
        torch._logging.set_logs()
    assert re.search(r"# Proven.*\ndef toy_example\(a, b\):\n    lt, x = __compiled_fn_", caplog.text)
