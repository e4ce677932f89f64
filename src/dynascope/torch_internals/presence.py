"""Whether a torch that will do is installed. Importing this module does not import it."""

from importlib import import_module
from importlib.util import find_spec


def needs_torch(what: str) -> str:
    return f'{what} needs torch 2.8 or newer: pip install "torch>=2.8"'


def require_torch(what: str = "Capturing torch.compile") -> None:
    advice = needs_torch(what)
    if find_spec("torch") is None:
        raise ModuleNotFoundError(advice, name="torch")
    if (version := import_module("torch").__version__) < (2, 8) and not version.startswith("2.8"):
        raise ImportError(f"{advice} (this is torch {version})", name="torch")
    import_module("torch._dynamo")
