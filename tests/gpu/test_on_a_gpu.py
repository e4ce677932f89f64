"""What only a real GPU can show. `make test-gpu` runs this, and the rest of this folder, on one."""

import json
import os
import subprocess
import sys

import pytest

from dynascope.cli import main

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(os.environ.get("DYNASCOPE_TEST_DEVICE") != "cuda", reason="for make test-gpu")


def train(steps=8, **options):
    transformers = pytest.importorskip("transformers")
    torch.compiler.reset()
    torch.manual_seed(0)
    config = transformers.GPT2Config(n_layer=2, n_embd=128, n_head=4, vocab_size=512, use_cache=False)
    model = transformers.GPT2LMHeadModel(config).cuda().train()
    optimizer, fast, losses = torch.optim.SGD(model.parameters(), 0.01), torch.compile(model, **options), []
    for _ in range(steps):
        tokens = torch.randint(512, (4, 64), device="cuda")
        loss = fast(tokens).logits.square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


@pytest.fixture(scope="module")
def trained(capture_into, tmp_path_factory):
    plain = train(40)
    with capture_into(tmp_path_factory.mktemp("gpt2"), numerics=True, profile=True) as run:
        seen = train(40)
    assert seen == pytest.approx(plain, rel=1e-4)  # Atomic additions come in any order.
    return run


def test_gpt2_is_healthy_and_timed_on_the_device(trained):
    recording = trained.recording
    assert not recording.findings
    assert {check.direction for check in recording.checks if check.compared} == {"forward", "backward"}
    assert recording.profiles[0].device == "cuda"
    assert any(part.kind == "kernel" and part.seconds > 0 for part in recording.profiles[0].parts)


def test_each_kernel_has_its_launch_and_its_built_code(trained):
    for graph in trained.recording.graphs:
        tunings = {tuning.file: tuning for tuning in graph.tunings}
        for kernel in (kernel for kernel in graph.kernels if kernel.language == "triton"):
            (chosen,) = [choice for choice in tunings[kernel.file].choices if choice.chosen]
            assert chosen.registers > 0
            assert [path.rpartition(".")[2] for path in tunings[kernel.file].assembly] == [
                "ttir",
                "ttgir",
                "ptx",
            ]


def test_bench_times_each_kernel(trained):
    command = [sys.executable, "-m", "dynascope", "bench", trained.root, "--json"]
    assert "triton_" in subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_autotuning_is_recorded_and_tf32_is_no_finding(capture, matmul):
    matmul.allow_tf32 = True
    options = {"max_autotune": True, "test_configs.max_mm_configs": 3, "force_disable_caches": True}
    with capture(numerics=True) as run:
        fast = torch.compile(lambda a, b: (a @ b).softmax(0), options=options)
        fast(torch.randn(2048, 256, device="cuda"), torch.randn(256, 256, device="cuda"))
    timed = [each for each in run.recording.graphs[0].tunings if any(c.seconds for c in each.choices)]
    assert {bool(each.file) for each in timed} == {False, True}
    assert not run.recording.findings


def test_cuda_graphs_replay_unharmed(capture):
    plain = train(mode="reduce-overhead")
    with capture(numerics=True, profile=True) as run:
        assert train(mode="reduce-overhead") == pytest.approx(plain, rel=1e-4)
    assert not run.recording.findings


def test_the_programs_own_cuda_graph_is_recorded_unharmed(capture):
    x, graph, fast = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph(), torch.compile(lambda x: x * 2)
    with capture(numerics=True, profile=True):
        fast(x)
        with torch.cuda.graph(graph):
            y = fast(x)
    x.fill_(4)
    graph.replay()
    assert y.tolist() == [8] * 8


def test_why_names_a_mutated_input_that_skips_cuda_graphs(capture, capsys):
    with capture() as run:
        fast = torch.compile(lambda x: x.add_(1) * 2, mode="reduce-overhead")
        for _ in range(3):
            fast(torch.ones(8, device="cuda"))
    main(["why", str(run.root), "--json"])
    assert "mutat" in json.loads(capsys.readouterr().out)["cuda_graphs"][0]["text"]
