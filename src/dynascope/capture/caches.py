"""Makes AOTAutograd and Inductor compile afresh, since a cache hit skips the stages that a dump shows.

Only their own lookups miss. Entries are stored as ever, since a backend may count on finding them at its next
start, and compiled kernels stay cached. No setting changes: settings are per thread in newer torch, and
programs that call `torch.compiler.save_cache_artifacts()` or `standalone_compile` need the caches to be on.
"""

from __future__ import annotations

import pickle
import sys
from functools import partial
from pathlib import Path
from typing import Any

from dynascope.capture.observer import Observer
from dynascope.text.signals import tolerating
from dynascope.torch_internals import hooks
from dynascope.torch_internals.patching import Call


class Caches(Observer):
    def start(self) -> None:
        session = self.session
        if session.options.use_cache:
            return
        for hook in (hooks.READ_FX_CACHE, hooks.READ_AOT_CACHE):
            session.before(hook, "going past torch's cache", _miss)
        for hook in (hooks.WRITE_FX_CACHE, hooks.WRITE_AOT_CACHE):
            session.before(hook, "going past torch's cache", partial(store_once, hook.owner()))


def _miss(call: Call) -> None:
    """Outside a compiler, it is the program that is loading an entry."""
    if any(compiler.above(sys._getframe()) for compiler in (hooks.AOT_COMPILING, hooks.INDUCTOR_COMPILING)):
        call.answer(iter(()))


def store_once(cache: Any, call: Call) -> None:
    """Without capture, an entry that is there already would have been a hit."""
    folder = Path(cache._get_tmp_dir_for_key(call["key"]))
    for path in folder.glob("[!.]*"):
        with tolerating(Exception):  # torch, too, goes past an entry that it cannot read.
            if pickle.loads(path.read_bytes()).guards_expr == pickle.loads(call["content"]).guards_expr:
                call.answer(None)
                return
