"""Seeded programs that are shaped like Dynamo's frames, and a world of recording objects to run them in.

The world does all that the checker's assumptions allow. Any two paths may lead to one object, an attribute is
also a key, and the graph and the user's code change everything. Only cycles are left out.
"""

import ast
import contextlib
import functools
import random
import types

from dynascope.decompiler.recompile import compile_definition

UTILS = "__import_torch_dot__dynamo_dot_utils"
NAMES = ["x", "y", "G"]
USERS = "pass  # The user's instructions start here."


def as_dynamos(source):
    """The code of `source`, in which nothing has a position until the line `USERS`."""
    (definition,) = ast.parse(source).body
    lines = [line.strip() for line in source.split("\n")]
    users = lines.index(USERS) + 1 if USERS in lines else len(lines) + 1
    for node in ast.walk(definition):
        if getattr(node, "lineno", users) < users:
            node.lineno = node.end_lineno = 1
            node.col_offset = node.end_col_offset = -1
    return compile_definition(definition, 0, ["cell"])


def frame(seed):
    """It reads, calls its graph, reads again, replays writes, and perhaps breaks."""
    chance = random.Random(seed)
    pick, objects, others, lines = chance.choice, ["a", "b"], [], []

    def keep(expression, among):
        among.append(f"tmp_{len(objects) + len(others)}")
        lines.append(f"{among[-1]} = {expression}")

    def read():
        owner, name = pick(objects), pick(NAMES)
        steps = [f".{name}", f".{name}", f"[{name!r}]", f"[{pick([0, 1])}]", f"[{pick(objects)}]"]
        return pick(["G", "cell", *(owner + step for step in steps)])

    def value():
        return pick(objects + others)

    for _ in range(chance.randint(1, 2)):
        keep(read(), objects)
    lines.append(f"graph_out_0 = __compiled_fn_1({value()}, {value()})")
    for _ in range(chance.randint(3, 6)):
        if chance.random() < 0.2:
            keep(pick([f"[{value()}]", f"{{'k': {value()}}}", f"({value()}, [])"]), others)
        else:
            rebuilt = [f"graph_out_0[{pick([0, 1])}]", f"rebuild({value()})", "Kind.__new__(Kind)"]
            keep(pick([read()] * 5 + rebuilt), objects)
    for _ in range(chance.randint(1, 4)):
        owner, name = pick(objects), pick(NAMES)
        targets = ["G", "cell", f"{owner}.{name}", f"{owner}[{name!r}]", f"{owner}[0]", f"{owner}[:]"]
        calls = [
            f"{owner}.update({value()})",
            f"{UTILS}.object_setattr_ignore_descriptor({owner}, {name!r}, b)",
        ]
        lines.append(pick([f"{target} = {value()}" for target in targets] + calls + [f"del {owner}.{name}"]))

    rest = ", ".join(chance.sample(objects + others, 5))
    resume = f"return __resume_at_1(result, {rest})"
    call = f"result = user({value()}, key={value()})"
    endings = [
        [USERS, call, resume],
        [USERS, f"result = user[{value()}]", resume],
        [USERS, f"result = user.{pick(NAMES)}", resume],
        [USERS, f"user.{pick(NAMES)} = result = {value()}", resume],
        [
            USERS,
            f"result = {value()}",
            f"if {pick(objects)}:",
            f"    {resume}",
            f"return __resume_at_2({rest})",
        ],
        [USERS, "try:", f"    {call}", "finally:", f"    user({value()})", resume],
        [f"return {rest}"],
    ]
    body = ["global G", "nonlocal cell", *lines, *pick(endings)]
    return "def frame(a, b, user):\n" + "".join(f"    {line}\n" for line in body)


class Thing:
    def __init__(self, world, name, rank=-1, is_users=False):
        vars(self).update(_world=world, _name=name, _rank=rank, _is_users=is_users, _held={})

    def __getitem__(self, key):
        world = self._world
        if self._is_users:
            return world.change_all("read", key)
        key = key._name if isinstance(key, Thing) else key
        key = {"thing 0": "x", "thing 1": 0}.get(key, key)  # A key that is not a constant may be any.
        return self._held[key] if key in self._held else world.choose(self._name, key, past=self._rank)

    def __setitem__(self, key, value):
        self._world.note("write", self, key, value)
        if self._is_users:
            self._world.change_all()
        elif isinstance(key, slice):
            self._held.update({index: self._world.new() for index in (0, 1)})
        else:
            self._held[key] = value if isinstance(value, Thing) else self._world.new()

    def __delattr__(self, name):
        self._world.note("delete", self, name)
        self._held[name] = self._world.new()

    __getattr__, __setattr__ = __getitem__, __setitem__

    def __call__(self, /, *args, **kwargs):
        return self._world.change_all("call", self, args, kwargs)

    def update(self, value):
        self._world.note("update", self, value)
        self._held.update({key: self._world.new() for key in (*NAMES, 0, 1)})

    def __bool__(self):
        return self._world.change_all("test", self)._rank == 1


class World:
    def __init__(self, seed):
        self.seed, self.era, self.log, self.seen = seed, 0, [], []
        self.things = [Thing(self, f"thing {rank}", rank) for rank in range(40)]
        self.cell = types.CellType(self.things[0])
        self.globals = {
            "G": self.things[1],
            "__compiled_fn_1": lambda *args: (self.change_all("graph", args, may_raise=False), self.new()),
            "__resume_at_1": functools.partial(self.change_all, "resume 1"),
            "__resume_at_2": functools.partial(self.change_all, "resume 2"),
            "rebuild": lambda *args: self.note("rebuild", args) or self.choose(len(self.log)),
            "Kind": type("Kind", (), {"__new__": lambda _: self.note("new") or self.new()}),
            UTILS: types.SimpleNamespace(object_setattr_ignore_descriptor=setattr),
        }

    def new(self):
        self.things.append(Thing(self, f"new {len(self.things)}"))
        return self.things[-1]

    def choose(self, *occasion, past=-1):
        return self.things[past + random.Random(repr((self.seed, self.era, occasion))).randint(1, 3)]

    def show(self, value):
        if isinstance(value, Thing):
            return value._name
        if isinstance(value, (list, dict)):  # Two that are equal are still two.
            self.seen.append(value)
            first = next(index for index, seen in enumerate(self.seen) if seen is value)
            return first, self.show(tuple(value.items() if isinstance(value, dict) else value))
        return tuple(map(self.show, value)) if isinstance(value, tuple) else repr(value)

    def note(self, *event):
        self.log.append(self.show((event, self.globals["G"], self.cell.cell_contents)))

    def change_all(self, *event, may_raise=True):
        self.note(*event)
        self.era += 1
        for thing in self.things:
            thing._held.clear()
        self.globals["G"], self.cell.cell_contents = self.choose("G"), self.choose("cell")
        if may_raise and self.choose("fails") is self.things[0]:
            raise LookupError
        return self.choose("result")


def observe(code, seed):
    """All that the frame does in the world of this seed."""
    world = World(seed)
    function = types.FunctionType(code, world.globals, closure=(world.cell,) * len(code.co_freevars))
    with contextlib.suppress(LookupError, NameError, TypeError, AttributeError):
        world.note(
            "return", function(world.choose("a"), world.choose("b"), Thing(world, "user", is_users=True))
        )
    world.note("end")
    return world.log
