"""Write first inputs for fuzz_trace into a folder: a small log, and a payload of each kind that is parsed."""

import runpy
import sys
from pathlib import Path


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    writing = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "logs" / "writing.py"))
    for name in ("GRAPH", "POST_GRAD", "GUARDS"):
        (folder / name).write_text(writing[name])
        (folder / f"{name}.log").write_text(writing["artifact"](name, writing[name]) * 2)


if __name__ == "__main__":
    main()
