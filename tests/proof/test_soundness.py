"""The checker proves no text that was seen to behave differently."""

import ast
import random
from types import CodeType

import pytest
from decompiler import random_programs
from proof import mutations, random_frames

from dynascope import _core
from dynascope.decompiler.proof import prove
from dynascope.decompiler.recompile import recompile

FACTS = _core.Facts()  # Those that allow the most.
WORLDS = range(4)
MUTANTS = 150  # of each of seven kinds


@pytest.mark.parametrize("mutation", mutations.MUTATIONS)
def test_mutants_of_frames_are_rejected(mutation):
    chance, rejected, harmless = random.Random(0), 0, 0
    for seed in range(20 * MUTANTS):
        source = random_frames.frame(seed)
        text = mutations.mutated(source, mutation, chance)
        try:
            mutant = recompile(text.encode(), "frame", 0, ["cell"])
        except SyntaxError:
            continue
        code = random_frames.as_dynamos(source)
        assert prove(code, source, FACTS), source
        if any(random_frames.observe(code, w) != random_frames.observe(mutant, w) for w in WORLDS):
            assert not prove(code, text, FACTS), f"seed {seed}:\n{source}\n{text}"
            rejected += 1
        else:
            harmless += prove(code, text, FACTS).proven and text != ast.unparse(ast.parse(source))
        if rejected == MUTANTS:
            break
    assert rejected == MUTANTS
    if mutation in (mutations.move_statement, mutations.delay_value):
        assert harmless > MUTANTS / 5, "it should let a read move where nothing can change it"


def test_mutants_of_the_users_own_code_are_rejected():
    """After some breaks the rest of the frame is the user's, with any loops and handlers."""
    chance, rejected, proven, programs = random.Random(0), 0, 0, 0
    for seed in range(1000, 1700):  # CPython 3.14 itself crashes on an earlier one.
        source = random_programs.program(seed, size=6, depth=1)
        if not source.startswith("def main"):
            continue
        module = random_programs.compile_quietly(source)
        code = next(
            item for item in module.co_consts if isinstance(item, CodeType) and item.co_name == "main"
        )
        if "plain functions" in (proof := prove(code, source)).reason:
            continue
        programs, proven = programs + 1, proven + proof.proven
        for mutation in mutations.MUTATIONS:
            text = mutations.mutated(source, mutation, chance)
            if text.strip() == source.strip():
                continue
            if not prove(code, text):
                rejected += 1
                continue
            mutant = random_programs.compile_quietly(text)
            for world in WORLDS:
                expected = random_programs.observe(module, world)
                assert random_programs.observe(mutant, world) == expected, f"seed {seed}:\n{source}\n{text}"
    assert proven > 0.9 * programs
    assert rejected > 1000
