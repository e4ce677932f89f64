"""Print the benchmarks as a Markdown table. The exit status is 1 if one misses its target."""

from __future__ import annotations

import argparse
import os
import platform
import sys
from importlib import import_module

from benchmarks.measuring import Unavailable

# Each is a function, in a module of this package, that yields rows.
BENCHMARKS = {
    "library": "decompiling:library",
    "depyf": "peer:against_depyf",
    "scaling": "scaling:scaling",
    "cores": "decompiling:cores",
    "import": "decompiling:importing",
    "cold": "capturing:cold_compile",
    "passes": "capturing:with_passes",
    "recording": "recording:cost",
    "afterwards": "capturing:afterwards",
    "explorer": "explorer:full_size_gpt2",
    "numerics": "numerics:cost",
    "profile": "profiling:cost",
    "logs": "logs:against_tlparse",
    "kernels": "kernels:kernel_times",
    "ranks": "ranks:why_on_ranks",
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of: {', '.join(BENCHMARKS)}")
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := [name for name in names if name not in BENCHMARKS]:
        parser.error(f"no benchmark is named {unknown[0]}")

    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores\n")
    print("| Measure | Result | Target | Measured |\n|---|---|---|---|")
    missed = False
    for name in names:
        module, function = BENCHMARKS[name].split(":")
        try:
            for row in getattr(import_module(f"benchmarks.{module}"), function)():
                target = row.target if row.reached else f"**missed:** {row.target}"
                print(f"| {row.measure} | {row.value:.3g}{row.unit} | {target} | {row.detail} |", flush=True)
                missed |= not row.reached
        except (Unavailable, ModuleNotFoundError) as reason:
            print(f"| {name} | not run | | {reason} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
