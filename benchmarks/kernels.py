"""Whether the kernel times of `dynascope bench` add up to a graph's, and put a slow operator first."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator

import dynascope
from benchmarks.measuring import Row, in_new_process
from dynascope.cli import main
from dynascope.recording import load


def timed(name: str) -> list[float]:
    """Seconds of all graphs, of all kernels, of a planted slow operator, and of the slowest other kernel."""
    import torch
    import transformers

    if name == "BART":
        config = transformers.BartConfig(
            vocab_size=96, d_model=128, decoder_layers=1, decoder_attention_heads=2, decoder_ffn_dim=256
        )
        model = transformers.BartForCausalLM(config).eval()
        inputs = {"input_ids": torch.randint(3, 96, (8, 64)), "use_cache": False}
    else:
        config = transformers.ResNetConfig(
            embedding_size=16, hidden_sizes=[16, 32, 64, 128], depths=[2, 2, 2, 2], layer_type="basic"
        )
        model = transformers.ResNetForImageClassification(config).eval()
        inputs = {"pixel_values": torch.randn(8, 3, 64, 64)}

    def with_a_slow_operator(large: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits = model(**inputs).logits
        slow = large @ large
        return logits, slow

    with tempfile.TemporaryDirectory() as folder:
        with dynascope.prepare_debug(folder), torch.no_grad():
            torch.compile(with_a_slow_operator)(torch.randn(700, 700))
        if main(["bench", folder, "--cpu-time", "--repeats", "15"]):
            raise RuntimeError("dynascope bench failed")
        dump = load(folder)
        kernels = [kernel for result in dump.recording.benchmarks for kernel in result.kernels]
        planted = [k for k in kernels if list(map(dump.source_line, k.locations)) == ["slow = large @ large"]]
    return [
        sum(result.compiled.median for result in dump.recording.benchmarks if result.compiled),
        sum(kernel.seconds for kernel in kernels),
        sum(kernel.seconds for kernel in planted),
        max(kernel.seconds for kernel in kernels if kernel not in planted),
    ]


def kernel_times() -> Iterator[Row]:
    for name in ("BART", "ResNet-18"):
        whole, kernels, planted, other = in_new_process(timed, name, env={"OMP_NUM_THREADS": "1"})
        detail = f"{kernels * 1e3:.1f} ms and {whole * 1e3:.1f} ms"
        yield Row(f"{name}'s kernel times against its graphs'", kernels / whole, detail, 1.25, 0.75)
        rest = (kernels - planted) / (whole - planted)
        yield Row(f"The same without a planted slow operator, {name}", rest, "", 2, 0.5)
        detail = f"{planted * 1e3:.1f} ms and {other * 1e3:.1f} ms"
        yield Row(
            f"That operator against the slowest other kernel, {name}", planted / other, detail, at_least=1
        )
