"""Random programs and random control-flow graphs do the same after decompiling."""

import pytest
from decompiler import random_graphs, random_programs
from decompiler.random_programs import compile_quietly

import dynascope
from dynascope import _core
from dynascope.decompiler.api import read_code

WORLDS = range(4)


@pytest.mark.parametrize(
    ("size", "depth", "count", "least_exact"),
    [
        pytest.param(2, 3, 400, 0.97, id="deep expressions"),
        pytest.param(6, 0, 600, 0.97, id="control flow"),
        pytest.param(20, 2, 150, 0.93, id="long programs"),
    ],
)
def test_programs_keep_their_effects_and_most_are_exact(size, depth, count, least_exact):
    exact = 0
    for seed in range(count):
        source = random_programs.program(seed, size, depth)
        code = compile_quietly(source)
        text = dynascope.decompile(code)
        rebuilt = compile_quietly(text)
        for world in WORLDS:
            expected = random_programs.observe(code, world)
            assert random_programs.observe(rebuilt, world) == expected, f"seed {seed}:\n{source}\n{text}"
        exact += dynascope.verify(code).exact
    assert exact >= least_exact * count


@pytest.mark.parametrize("features", range(len(random_graphs.FEATURES) + 1))
def test_graphs_keep_their_effects(features):
    for seed in range(300):
        code = random_graphs.random_graph(seed, 2 + seed % 12, random_graphs.FEATURES[:features])
        _core.trace(read_code(code), [])  # Raises if a pass breaks an invariant.
        text = dynascope.decompile(code)
        namespace = {}
        exec(compile_quietly(text), namespace)
        for world in WORLDS:
            observed = random_graphs.observe(namespace["graph"].__code__, world)
            assert observed == random_graphs.observe(code, world), f"seed {seed}:\n{text}"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("g(a.u, b.u)", "x = b.u; g(a.u, x)"),
        ("g(a and b)", "g(b if a else 0)"),
        ("if a: pass", "pass"),
        ("try: g()\nfinally: h()", "g()\nh()"),
    ],
)
def test_the_world_tells_similar_programs_apart(one, other):
    first, second = compile_quietly(one), compile_quietly(other)
    worlds = range(200)
    assert all(random_programs.observe(first, w) == random_programs.observe(first, w) for w in worlds)
    assert any(random_programs.observe(first, w) != random_programs.observe(second, w) for w in worlds)
