"""Splits a compilation's time into stages that do not overlap. torch's own figures include one another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence


def stage_seconds(
    metrics: Mapping[str, object], is_backward: bool, backends: Sequence[str]
) -> dict[str, float]:
    def read(key: str) -> float:
        value = metrics.get(key)
        return value / 1e6 if isinstance(value, (int, float)) else 0.0

    def seconds(name: str) -> float:
        return read(f"{name}_cumulative_compile_time_us")

    if is_backward:
        stages = {"backward": seconds("backward") or read("duration_us")}
    else:
        whole, backend, inductor = seconds("dynamo"), seconds("aot_autograd"), seconds("inductor")
        codegen = seconds("inductor_code_gen")
        aot = inductor or any(name.startswith(("aot", "inductor")) for name in backends)
        stages = {
            "dynamo": whole - backend,
            "aot_autograd" if aot else "backend": backend - inductor,
            "inductor": inductor - codegen,
            "codegen": codegen,
        }
    return {stage: spent for stage, spent in stages.items() if spent > 0}
