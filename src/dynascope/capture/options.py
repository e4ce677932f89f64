"""What the user asked a capture to do."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    clean_wild_fx_code: bool = True
    log_bytecode: bool = False
    log: bool = False
    use_cache: bool = False
    debug_kernels: bool = False
    triton_on_cpu: bool = False
    passes: bool = False
    profile: bool = False
    numerics: bool = False
    numerics_calls: int = 3  # How many calls of each graph are held against eager.
    include_earlier: bool = False  # Also dump earlier functions that another dump already holds.
    break_at: tuple[str, ...] = ()
    pause_when_compiled: bool = False
    ranks: tuple[range, ...] = ()  # Those to capture; empty for all.
    run: str = ""  # Names the processes that one `dynascope run` covers, which keep each other's dumps.

    def __post_init__(self) -> None:
        if self.use_cache and self.debug_kernels:
            raise ValueError("debug_kernels has to build kernels afresh, so it cannot go with use_cache")
        if self.use_cache and self.triton_on_cpu:
            raise ValueError("triton_on_cpu has to write kernels afresh, so it cannot go with use_cache")

    def covers(self, rank: int | None) -> bool:
        return rank is None or not self.ranks or any(rank in span for span in self.ranks)
