"""A warm cache changes nothing in a dump, and a capture fills the cache as any run would."""

import json
import uuid

import pytest

from dynascope.recording import load
from dynascope.torch_internals import hooks

CAPTURE_THEN_WARM = """
import json
from torch._dynamo.utils import counters

with dynascope.prepare_debug(sys.argv[1]):
    train(torch.compile(step))
torch.compiler.reset()
counters.clear()
train(torch.compile(step))
print(json.dumps(counters["aot_autograd"]))
"""


def files_of(root):
    return {str(path.relative_to(root)): path for path in root.rglob("*") if path.is_file()}


@pytest.fixture
def own_keys(torch):
    with torch.compiler.config.patch(cache_key_tag=uuid.uuid4().hex):
        yield


def test_cold_and_warm_runs_give_the_same_dump(training, run_script, cold_caches, tmp_path):
    environment, uses = cold_caches(), []
    for seed, name in enumerate(["cold", "warm"]):
        environment["PYTHONHASHSEED"] = str(seed + 1)
        uses.append(json.loads(run_script(training.source + CAPTURE_THEN_WARM, name, env=environment).stdout))
    # The plain compile after a capture finds its entry.
    assert [use.get("autograd_cache_hit", 0) for use in uses] == [1, 1]

    cold, warm = files_of(tmp_path / "cold"), files_of(tmp_path / "warm")
    assert cold.keys() == warm.keys()
    assert "__compiled_fn_1.ir_post_fusion.1.txt" in warm
    for name in cold.keys() - {"manifest.json", "index.html"}:  # Those two hold compile times.
        assert cold[name].read_bytes() == warm[name].read_bytes(), name
    assert load(tmp_path / "cold").recording.graphs == load(tmp_path / "warm").recording.graphs


@pytest.mark.usefixtures("own_keys")
@pytest.mark.parametrize("autograd_cache", [True, False])
def test_use_cache_keeps_the_caches_and_says_what_was_hidden(capture, torch, training, autograd_cache):
    with torch._functorch.config.patch(enable_autograd_cache=autograd_cache):
        with capture(use_cache=True) as cold:
            expected = training.train(torch.compile(training.step))
        with capture(use_cache=True) as warm:
            results = training.train(torch.compile(training.step))
    assert all(map(torch.equal, expected, results))
    (missed,), (hit,) = cold.recording.graphs, warm.recording.graphs
    assert missed.unseen == []
    assert missed.provenance

    assert hit.unseen == [
        f"The {direction} graph before Inductor's passes, its IR, fusion and provenance: "
        "it came from torch's cache."
        for direction in ("forward", "backward")
    ]
    assert warm.names("*.ir_*") == []
    assert "aten.sign" in warm.text("*.AFTER_POST_GRAD.1.py")
    assert len(warm.names("*.runnable.*")) == 2
    assert [(k.name, k.direction, bool(k.file)) for k in hit.kernels] == [
        (k.name, k.direction, bool(k.file)) for k in missed.kernels
    ]
    for kernel in hit.kernels:
        assert kernel.callee in warm.dump.read_text(kernel.wrapper).split("\n")[kernel.wrapper_lines[0] - 1]
    for path in warm.root.glob("*.py"):
        compile(path.read_text("utf-8"), path.name, "exec")


@pytest.mark.usefixtures("own_keys")
def test_a_program_can_still_save_and_load_its_cache_artifacts(capture, torch, training):
    from torch._dynamo.utils import counters

    with capture():
        training.train(torch.compile(training.step))
        artifacts, info = torch.compiler.save_cache_artifacts()
        torch.compiler.load_cache_artifacts(artifacts)
    assert info.aot_autograd_artifacts
    torch.compiler.reset()
    hits = counters["aot_autograd"]["autograd_cache_hit"]
    training.train(torch.compile(training.step))
    assert counters["aot_autograd"]["autograd_cache_hit"] == hits + 1


def test_debug_kernels_cannot_go_with_use_cache(tmp_path):
    import dynascope

    with pytest.raises(ValueError, match="cannot go with use_cache"):
        dynascope.prepare_debug(tmp_path, use_cache=True, debug_kernels=True)


def test_a_second_capture_stores_no_entry_twice(capture, torch, tmp_path, monkeypatch):
    for cache in (hooks.WRITE_FX_CACHE.owner(), hooks.WRITE_AOT_CACHE.owner()):
        monkeypatch.setattr(cache, "_get_tmp_dir", lambda: str(tmp_path / "cache"))
    for _ in range(2):
        with capture():
            torch.compile(lambda x: x @ x)(torch.ones(2, 2))
        assert len(files_of(tmp_path / "cache")) == 2
