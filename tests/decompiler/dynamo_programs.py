"""Programs that make Dynamo emit unusual bytecode.

Each `program_*(compile, log)` wraps its code with `compile`, appends what it observes to `log` and returns
its results.
"""

import collections
import contextlib
import dataclasses
import enum
import functools
import itertools
import math

import torch

from_outside = torch.compiler.disable
calls = 0
history = []


@from_outside
def pause(log, value=None, /, *more, **named):
    """Break the graph, log the arguments and return the first."""
    log.append(repr((value, more, named)))
    return value


@from_outside
def explode(kind):
    raise kind("expected")


def vector(start=1.0):
    return torch.linspace(start, start + 2, 3)


class Thing:
    def __init__(self, **fields):
        self.__dict__.update(fields)

    def __repr__(self):
        return f"Thing({self.__dict__})"


class Door:
    def __init__(self, log, swallows=False):
        self.log, self.swallows = log, swallows

    def __enter__(self):
        self.log.append("in")
        return self

    def __exit__(self, kind, *_):
        self.log.append(("out", kind))
        return self.swallows


class Mode(enum.Enum):
    FAST = 1
    SLOW = 2


@dataclasses.dataclass(frozen=True)
class Frozen:
    tensor: torch.Tensor
    count: int = 1


def program_break_in_for(compile, log):
    def f(x):
        for i in range(3):
            x = pause(log, x * 2) + i
        return x

    def g(x):
        return f(x + 1) - 1

    return compile(g)(vector())


def program_while_on_tensor(compile, log):
    def f(x):
        x = pause(log, x + 1)
        while x.sum() < 40:
            x = x * 2
        return x

    return compile(f)(vector())


def program_nested_loops_with_else(compile, log):
    def f(x, rows):
        x = pause(log, x + 1)
        for row in rows:
            for cell in row:
                if cell < 0:
                    break
                x = x + cell
            else:
                continue
            x = x * 2
        return x

    return compile(f)(vector(), [[1, 2], [3, -1, 4]])


def program_break_in_loop_that_ends(compile, log):
    def f(x, items):
        for item in pause(log, items):
            x = x + item
            if item == 2:
                x = pause(log, x)
                break
        return x * 2

    return compile(f)(vector(), [1, 2, 3])


def program_break_in_iterable(compile, log):
    def f(x):
        for i, step in enumerate(pause(log, [x + 1, x + 2])):
            x = x * step + i
        return x

    return compile(f)(vector())


def program_elif_on_tensors(compile, log):
    @compile
    def f(x):
        if x.sum() > 10:
            y = x - 1
        elif x.min() < 0:
            return -x
        else:
            y = x + 1
        return y * 2

    return f(vector(9)), f(vector(-5)), f(vector())


def program_conditional_argument(compile, log):
    f = compile(lambda x: torch.stack([x + 1, x.cos() if x.sum() > 0 else x.sin(), x]))
    return f(vector()), f(vector(-9))


def program_chained_comparison(compile, log):
    f = compile(lambda x: (x + 1, 0 < x.sum() < pause(log, 10)))
    return f(vector()), f(vector(-9)), f(vector(9))


def program_assert_on_tensor(compile, log):
    @compile
    def f(x):
        y = x * 2
        assert pause(log, y.sum() > 0), "negative"
        return y

    with contextlib.suppress(AssertionError, RuntimeError):
        log.append(f(vector(-9)))
    return f(vector())


def program_two_contexts(compile, log):
    def f(x):
        with torch.no_grad(), torch.autocast("cpu", dtype=torch.bfloat16):
            y = x @ x.T
            pause(log, (y.dtype, torch.is_grad_enabled()))
            y = y @ y
        return y, y.requires_grad, (x @ x.T).dtype

    return compile(f)(torch.eye(2, requires_grad=True))


def program_branch_in_context(compile, log):
    @compile
    def f(x):
        with torch.no_grad():
            if x.sum() > 0:
                return x * 2
            x = x - 1
        return x + pause(log, torch.is_grad_enabled())

    return f(vector().requires_grad_()), f(vector(-9).requires_grad_())


def program_context_in_variable(compile, log):
    def f(x):
        manager = torch.no_grad()
        x = pause(log, x + 1)
        with manager:
            return (x * 2).requires_grad

    with torch.enable_grad():  # torch.compile itself leaves gradients off here.
        return compile(f)(vector().requires_grad_())


def program_own_context(compile, log):
    def f(x):
        x = pause(log, x + 1)
        with Door(log, swallows=True):
            x = x * 2
            explode(KeyError)
        return x

    return compile(f)(vector())


def program_error_restores_contexts(compile, log):
    def f(x):
        with torch.no_grad():
            x = pause(log, x + 1)
            with torch.enable_grad():
                explode(ValueError)

    with torch.enable_grad():
        with contextlib.suppress(ValueError):
            compile(f)(vector())
        return torch.is_grad_enabled()


def program_try_after_break(compile, log):
    def f(x):
        x = pause(log, x + 1)
        try:
            explode(IndexError)
        except KeyError:
            x = x * 0
        except LookupError as error:
            log.append(error.args)
        else:
            x = -x
        finally:
            x = x + 1
        return x

    return compile(f)(vector())


def program_raise_after_effects(compile, log):
    def f(x, seen):
        seen.append(x + 1)
        raise ValueError(pause(log, len(seen))) from None

    seen = []
    try:
        compile(f)(vector(), seen)
    except ValueError as error:
        return error.args, seen


def program_three_calls_deep(compile, log):
    def inner(x):
        return pause(log, x + 1) * 2

    def middle(x):
        return x.sin() + inner(x * 3) + x.cos()

    return compile(lambda x: middle(x - 1) / 2)(vector())


def program_recursion(compile, log):
    def f(x, n):
        return x if n == 0 else f(pause(log, x + n), n - 1) * 2

    return compile(f)(vector(), 2)


def program_method_pending(compile, log):
    def f(x):
        return (x + 1).add(pause(log, x * 2), alpha=2).clamp(max=pause(log, 9.0))

    return compile(f)(vector())


def program_keywords_pending(compile, log):
    def f(x, *rest, scale=2, **named):
        return pause(log, x * scale, *rest, first=pause(log, 1), **named, last=x + 1)

    return compile(f)(vector(), 5, 6, scale=3, colour="blue")


def program_displays_pending(compile, log):
    def f(x, rest):
        return [x + 1, *rest, pause(log, 1), {"a": x * 2, **pause(log, {"b": 2}), "c": {3, pause(log, 4)}}]

    return compile(f)(vector(), (7, 8))


def program_augmented_pending(compile, log):
    def f(x, thing, table):
        thing.total += pause(log, x * 2)
        table[pause(log, "k")] *= pause(log, x + 1)
        x[1:] -= pause(log, 1)
        return x

    thing, table = Thing(total=vector()), {"k": vector()}
    return compile(f)(vector(), thing, table), thing, table


def program_unpacking(compile, log):
    def f(x):
        a, (b, *c), d = x + 1, pause(log, [x * 2, 1, 2]), x - 1
        e = g = pause(log, a + b)
        return a, b, *c, d, e is g

    return compile(f)(vector())


def program_match_after_break(compile, log):
    @compile
    def f(x, command):
        x = pause(log, x + 1)
        match command:
            case ["scale", factor]:
                return x * factor
            case {"shift": amount}:
                return x + amount
        return x

    return f(vector(), ["scale", 2]), f(vector(), {"shift": 1}), f(vector(), None)


def program_shared_cell(compile, log):
    def f(x):
        count = 0

        def bump():
            nonlocal count
            count += 1
            return x * count

        first = bump()
        pause(log, first)
        return bump() + first, count

    return compile(f)(vector())


def program_returned_closure(compile, log):
    def f(x):
        y = x * 2

        def scaled(factor=3, *, shift=x + 1):
            return y * factor + shift

        return scaled, lambda: x

    scaled, same = compile(f)(vector())
    return scaled(), scaled(1, shift=0), same()


def program_outer_cells(compile, log):
    total, steps = vector(), 0

    @compile
    def f(x):
        nonlocal total, steps
        before, total = total, total + x
        steps += 1
        return before

    return f(vector()), f(vector()), total, steps


def program_cell_bound_late(compile, log):
    def f(x):
        def read():
            return late

        x = pause(log, x + 1)
        late = x * 2
        return read()

    return compile(f)(vector())


def program_comprehensions(compile, log):
    def f(x):
        parts = [pause(log, x * i) for i in pause(log, range(3)) if i]
        return {i: part + x for i, part in enumerate(parts)}, {pause(log, i) for i in (1, 2)}

    return compile(f)(vector())


def program_filter_on_tensor(compile, log):
    return compile(lambda x: [row * 2 for row in pause(log, x + 1) if row > 2])(vector())


def program_generator_expression(compile, log):
    def f(x):
        y = pause(log, x + 1)
        return sum(pause(log, y * i) for i in range(2)) + any(v > 2 for v in y)

    return compile(f)(vector())


def program_generator_function(compile, log):
    def powers(x):
        for i in range(3):
            yield x**i

    def f(x):
        pause(log, list(powers(x)))
        return powers(x + 1)

    return list(compile(f)(vector()))


def program_live_iterators(compile, log):
    def f(x):
        x = pause(log, x + 1)
        pairs, numbers = enumerate([x, x + 1]), itertools.count(3)
        items = iter([x * 2, x * 3])
        pause(log, (next(pairs), next(numbers), next(items)))
        return next(pairs), next(numbers), next(items)

    return compile(f)(vector())


def program_globals(compile, log):
    global calls
    calls = 0
    history.clear()

    @compile
    def f(x):
        global calls
        calls += 1
        history.append(x * calls)
        pause(log, calls)
        calls *= 10
        return x + calls

    return f(vector()), calls, list(history)


def program_aliased_list(compile, log):
    def f(x):
        shared = [x + 1]
        both = [shared, shared]
        pause(log, both)
        shared.append(x)
        return both, both[0] is both[1]

    return compile(f)(vector())


def program_list_emptied_by_callee(compile, log):
    @from_outside
    def drain(items):
        return [items.pop() for _ in range(len(items))]

    def f(x):
        items = [x + 1, x + 2]
        return drain(items), items

    return compile(f)(vector())


def program_list_edits(compile, log):
    def f(x, items):
        last = items.pop()
        items.insert(0, x * last)
        items.reverse()
        items += [x]
        return last

    items = [vector(2), vector(3)]
    return compile(f)(vector(), items), items


def program_dict_edits(compile, log):
    def f(x, table, ordered):
        table["b"], table["a"] = table.pop("a") + x, table["b"]
        table.setdefault("c", []).append(x * 2)
        ordered["z"] = x - 1
        del ordered["y"]
        return len(table)

    table, ordered = {"a": vector(), "b": 2}, collections.OrderedDict(y=1)
    return compile(f)(vector(), table, ordered), table, ordered


def program_other_containers(compile, log):
    def f(x, queue):
        queue.append(x + 1)
        counts = collections.defaultdict(list)
        counts["k"].append(queue.popleft())
        return counts, frozenset([1]), collections.deque([x], maxlen=2), torch.Size([1, 2])

    queue = collections.deque([vector(5)])
    return compile(f)(vector(), queue), queue


def program_linked_objects(compile, log):
    def f(x, holder):
        first = Thing(value=x + 1)
        holder.child = Thing(inner=first)
        setattr(holder, "not a name", x * 2)
        setattr(holder, "class", 1)
        return first, Frozen(x - 1)

    holder = Thing()
    first, frozen = compile(f)(vector(), holder)
    return first is holder.child.inner, holder, frozen


def program_reads_before_a_setter(compile, log):
    class Guarded:
        def __init__(self):
            self._value = vector()

        @property
        def value(self):
            return self._value

        @value.setter
        def value(self, value):
            self._value = value

    def f(x, holder):
        before = holder.value
        holder.value = x + 1
        return before

    holder = Guarded()
    return compile(f)(vector(5), holder), holder.value


def program_reads_before_the_users_instruction(compile, log):
    class Meddling:
        @from_outside
        def __getitem__(self, thing):
            thing.value = thing.value * 2

    def f(x, thing, table):
        return thing.value, table[thing], thing.value, [pause(log, table[thing]) for _ in range(2)], x + 1

    return compile(f)(vector(), Thing(value=vector()), Meddling())


def program_dict_inside_itself(compile, log):
    def f(x, table):
        inner = table["self"]
        inner["x"] = x + 1
        del inner["self"]

    table = {}
    table["self"] = table
    return compile(f)(vector(), table), table


def program_constants(compile, log):
    def f(x):
        pause(log, x + 1, Mode.FAST, torch.int8, math.nan, -math.inf, 1 - 2j, b"\xff", slice(2), int)
        return x * 2, (torch.strided, (Mode.SLOW, 1)), 2**70, NotImplemented, "line\nbreak"

    return compile(f)(vector())


def program_dynamic_shapes(compile, log):
    @functools.partial(compile, dynamic=True)
    def f(x, scale):
        size = x.shape[0] * 2
        pause(log, size)
        return x.repeat(2)[: size - 1] * scale, size

    return f(vector(), 2), f(torch.ones(5), 1.5)


def program_autograd_function(compile, log):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return pause(log, x * 2)

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0]

    x = vector().requires_grad_()
    compile(lambda x: Double.apply(x + 1).sum())(x).backward()
    return x.grad


def program_tensor_hook(compile, log):
    def f(x):
        x.register_hook(lambda grad: grad * 2)
        return (x * x).sum()

    x = vector().requires_grad_()
    compile(f)(x).backward()
    return x.grad


def program_module_with_super(compile, log):
    class Counting(torch.nn.Linear):
        __seen = 0

        def forward(self, x):
            self.__seen += 1
            y = super().forward(pause(log, x + 1))
            self.last = y.detach()
            return super().forward(y) * self.__seen

    model = Counting(3, 3)
    return compile(model)(vector()), model.last


def program_optimizer(compile, log):
    weight = torch.nn.Parameter(vector())
    optimizer = torch.optim.SGD([weight], lr=0.1, momentum=0.9)

    @compile
    def step(x):
        (weight * x).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    step(vector())
    step(vector(2))
    return weight


def program_many_locals(compile, log):
    names = [f"v{i}" for i in range(140)]
    lines = [f"{name} = x + {i}" for i, name in enumerate(names)]
    lines += ["pause(log)", f"return {' + '.join(names)}"]
    namespace = {"pause": pause, "log": log, "__name__": __name__}
    exec("def f(x):\n    " + "\n    ".join(lines), namespace)
    return compile(namespace["f"])(vector())


def program_import_inside(compile, log):
    def f(x):
        import os.path
        from math import pi

        return pause(log, x * pi) + len(os.path.sep)

    return compile(f)(vector())
