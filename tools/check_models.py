"""Holds capture and the decompiler against real models. docs/models.md gives the method.

python tools/check_models.py [MODEL...] [--backend inductor] [--numerics] [--results FILE] [--keep FOLDER]
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import gc
import io
import json
import os
import sys
from pathlib import Path

BACKENDS = ["aot_eager", "inductor"]
LEAST_PROVEN = 0.99


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Holds capture and the decompiler against real models.")
    parser.add_argument(
        "models", nargs="*", help="classes of transformers, ResNet-18, or timm/NAME; by default, models.txt"
    )
    parser.add_argument("--backend", choices=BACKENDS, help="by default, both")
    parser.add_argument(
        "--numerics", action="store_true", help="look for false alarms of the numerics checks"
    )
    parser.add_argument("--results", type=Path, help="add outcomes to this file, and skip what it has passed")
    parser.add_argument("--keep", type=Path, help="keep the dumps in this folder")
    arguments = parser.parse_args(argv)
    if sys.version_info < (3, 12):
        parser.error("this needs Python 3.12 or newer")

    os.environ["DYNASCOPE_STRICT"] = "1"
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
    from model_check import trial, zoo

    earlier = {}
    if arguments.results and arguments.results.exists():
        for line in arguments.results.read_text("utf-8").splitlines():
            outcome = trial.Outcome(**json.loads(line))
            earlier[outcome.model, outcome.backend] = outcome

    statuses: dict[str, list[str]] = {}
    frames = proven = 0
    for backend in [arguments.backend] if arguments.backend else BACKENDS:
        for name in arguments.models or zoo.listed(backend):
            outcome = earlier.get((name, backend))
            if not outcome or outcome.status != "passed":
                with contextlib.redirect_stderr(io.StringIO()):  # Capture's closing message.
                    check = trial.check_numerics if arguments.numerics else trial.check
                    outcome = check(name, backend, arguments.keep)
                if arguments.results:
                    with arguments.results.open("a", encoding="utf-8") as file:
                        print(json.dumps(dataclasses.asdict(outcome)), file=file)
            statuses.setdefault(backend, []).append(outcome.status)
            frames, proven = frames + outcome.frames, proven + outcome.proven
            counts = f"{outcome.proven} of {outcome.frames} frames proven, "
            counts += f"{outcome.graphs} graphs, {outcome.kernels} kernels"
            print(f"{name} on {backend}: {outcome.status} ({counts}, {outcome.seconds} s)")
            remarks = outcome.problems[:5] + outcome.unproven[:5] + outcome.remarks[:5]
            print("".join(f"    {remark}\n" for remark in remarks), end="", flush=True)

    print(f"{proven} of {frames} frames are proven ({proven / max(frames, 1):.1%})")
    for backend, found in statuses.items():
        passed, failed = found.count("passed"), found.count("failed")
        print(f"{backend}: {passed} passed, {failed} failed, {len(found) - passed - failed} not counted")
    has_failed = any("failed" in found or "passed" not in found for found in statuses.values())
    return int(has_failed or proven < LEAST_PROVEN * frames)


if __name__ == "__main__":
    gc.set_threshold(200_000)  # Compiling makes objects by the million.
    sys.exit(main())
