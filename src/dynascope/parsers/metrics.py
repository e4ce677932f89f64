"""Splits a compilation's time into stages that do not overlap. torch's own figures include one another."""

from __future__ import annotations

from collections.abc import Collection, Mapping

_OLDER_NAMES = {
    "dynamo": "entire_frame_compile",
    "aot_autograd": "backend_compile",
    "inductor": "inductor_compile",
    "inductor_code_gen": "code_gen",
}


def stage_seconds(
    metrics: Mapping[str, object], is_backward: bool, used_aot: bool, hits: Collection[str] = ()
) -> dict[str, float]:
    """`hits` names the caches that had all of its graphs."""

    def read(key: str) -> float:
        value = metrics.get(key)
        return value / 1e6 if isinstance(value, (int, float)) and 0 < value < 1e15 else 0.0

    def seconds(name: str) -> float:
        return read(f"{name}_cumulative_compile_time_us") or 1e6 * read(f"{_OLDER_NAMES.get(name)}_time_s")

    if is_backward:
        stages = {"backward": seconds("backward") or read("duration_us") or seconds("inductor")}
    else:
        whole, backend, inductor = seconds("dynamo"), seconds("aot_autograd"), seconds("inductor")
        codegen = seconds("inductor_code_gen")
        stages = {
            "dynamo": whole - backend,
            "aot_autograd" if inductor or used_aot else "backend": backend - inductor,
            "inductor": inductor - codegen,
            "codegen": codegen,
        }
        if "aotautograd" in hits:
            stages = {"dynamo": whole - backend, "cache": backend}
        elif "fx_graph" in hits:
            stages["cache"] = stages.pop("inductor") + stages.pop("codegen")
    return {stage: spent for stage, spent in stages.items() if spent > 0}
