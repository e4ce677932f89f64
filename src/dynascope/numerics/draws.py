"""Gives eager the very random numbers that the compiled graph drew, so that dropout can be compared."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from dynascope.numerics import Incomparable
from dynascope.numerics.call import RandomState
from dynascope.numerics.code import Node, cursor, site_of
from dynascope.torch_internals import dispatch
from dynascope.torch_internals.dispatch import Lens, Tensor, foreign


class Sampler(Protocol):
    """Computes with Inductor's own kernels what cannot be told from its graphs."""

    def random(self, op: Any, args: Any) -> Tensor:
        """One of its random operators, from the seed."""

    def test(self, values: Tensor, dtype: Any, op: Any, threshold: float, settings: dict[str, Any]) -> Tensor:
        """`op(values.to(dtype), threshold)`."""


INDUCTOR_DRAWS = {"inductor_random", "inductor_randint"}


class OtherDraws(Incomparable):
    """Eager can run, but not with the compiled graph's random numbers."""


@dataclass
class Draw:
    family: str  # The distribution: rand, randn, bernoulli...
    value: Tensor | None
    mask: Tensor | None = None  # What it came to, where the compiler made a Bernoulli draw of it.
    chance: float = 0.0  # Of a True in `mask`.
    mask_for: Callable[[float], Tensor] | None = None  # What it would have come to with another chance.


def is_draw(op: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    if not dispatch.is_operator(op) or torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    given = dispatch.named_arguments(op, args, kwargs)
    if "attention" in dispatch.base_name(op):
        return bool(given.get("dropout_p"))
    return given.get("train", given.get("training")) is not False and given.get("dropout") != 0


def _family(op: Any) -> str:
    return dispatch.base_name(op).rstrip("_").removesuffix("_like").removesuffix("_functional")


class Record(Lens):
    """Notes each draw of a run that began from the call's own random state."""

    def __init__(self, sampler: Sampler, settings: dict[str, Any]) -> None:
        super().__init__()
        self._sampler, self._settings = sampler, settings
        self.draws: list[Draw] = []

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = dispatch.base_name(op)
        if name in INDUCTOR_DRAWS:
            with dispatch.unobserved():
                value = self._sampler.random(op, args)
                family = args[2] if name == "inductor_random" else "randint"
                self.draws.append(self._follow(cursor.node, family, value))
            return value.clone()
        if name == "inductor_seeds":  # Its kernel draws from the whole range, unlike its eager form.
            return torch.randint(-(2**63), 2**63 - 1, [args[0]], device=args[1])
        if kwargs.get("generator") is not None:
            raise Incomparable("the graph draws from a generator of its own")
        result = drawn = foreign(op, *args, **kwargs)
        if name == "run_and_save_rng_state":
            op, args, drawn = args[0], args[1:], result[1]
        if is_draw(op, args, kwargs):
            if _family(op) == "native_dropout":
                self.draws.append(Draw("bernoulli", drawn[1].clone()))
            elif _family(op) != "inductor_seeds":
                self.draws.append(Draw(_family(op), drawn.clone() if torch.is_tensor(drawn) else None))
        return result

    def _follow(self, node: Node, family: str, drawn: Tensor) -> Draw:
        """Inductor writes dropout as `random > p`, with casts and permutations on the way. Evaluate that."""
        draw = Draw(family, drawn)
        view, dtype = drawn, drawn.dtype
        while len(node.users) == 1 and (user := next(iter(node.users))).all_input_nodes == [node]:
            name, node = dispatch.base_name(user.target), user
            if name == "convert_element_type":
                dtype = user.args[1]
            elif name == "permute":
                view = view.permute(user.args[1])
                # `rand_like` fills a permuted tensor in the order of its memory.
                draw.value = view if "_like" in site_of(user).part_of else draw.value
            elif name in ("gt", "lt"):
                test, threshold = user.target, user.args[1]
                if dtype.itemsize == 2 and family == "rand":
                    # A kernel may skip the rounding. Move the numbers that this decides clear of the edge.
                    theirs = self._sampler.test(drawn, dtype, test, threshold, self._settings)
                    clear = (theirs if name == "gt" else ~theirs).to(drawn.dtype)
                    drawn.copy_(torch.where(theirs == test(drawn.to(dtype), threshold), drawn, clear))
                draw.mask = test(view.to(dtype), threshold)
                draw.chance = 1 - threshold if name == "gt" else threshold
                draw.mask_for = functools.partial(_mask, view, name)
                break
            elif name != "clone":
                break
        return draw


def _mask(values: Tensor, test: str, chance: float) -> Tensor:
    return values > 1 - chance if test == "gt" else values < chance


class Replay(Lens):
    """Answers each request for random numbers with the next recorded draw, if that is of its kind."""

    def __init__(self, draws: list[Draw]) -> None:
        super().__init__()
        self._draws = list(reversed(draws))

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if not is_draw(op, args, kwargs):
            return foreign(op, *args, **kwargs)
        if _family(op) == "native_dropout":
            mask = self._take(op, "bernoulli", args[0].shape, 1 - args[1]).bool()
            return args[0] * mask * (0 if args[1] == 1 else 1 / (1 - args[1])), mask
        written = dispatch.written_by(op, args, kwargs)
        default = 0.5 if op is torch.ops.aten.bernoulli_.float else None
        chance = dispatch.named_arguments(op, args, kwargs).get("p", default)
        if len(written) == 1 and written[0] is args[0]:
            return args[0].copy_(self._take(op, _family(op), args[0].shape, chance))
        # Only for its shape, layout and dtype.
        state = RandomState()
        result = foreign(op, *args, **kwargs)
        state.restore()
        if written or not torch.is_tensor(result):
            raise OtherDraws(f"{op} draws random numbers inside its kernel")
        return result.copy_(self._take(op, _family(op), result.shape, chance))

    def _take(self, op: Any, family: str, shape: Any, chance: Any) -> Tensor:
        draw = self._draws.pop() if self._draws else Draw("", None)
        value = draw.value if draw.family == family else draw.mask if family == "bernoulli" else None
        if value is None or value.shape != shape:
            raise OtherDraws(f"the compiled graph draws the random numbers of {op} in another way")
        # A pass may have moved the threshold, and eager must not follow it there.
        is_moved = value is draw.mask and type(chance) is float and abs(chance - draw.chance) > 1e-6
        return draw.mask_for(chance) if draw.mask_for and is_moved else value

    def finish(self) -> None:
        if self._draws:
            raise OtherDraws("the compiled graph draws more random numbers than eager does")
