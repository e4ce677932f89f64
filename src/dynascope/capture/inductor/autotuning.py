"""Records each Triton kernel's launch settings and built code, and what autotuning tried and chose."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch._inductor.runtime.cache_dir_utils import triton_cache_dir
from torch._inductor.runtime.runtime_utils import triton_hash_to_path_key

from dynascope.builder import events
from dynascope.capture.inductor.lowering import Lowering
from dynascope.capture.session import Session
from dynascope.recording.model import Choice, Tuning
from dynascope.torch_internals import hooks
from dynascope.torch_internals.patching import Call

_LANGUAGES = ("ttir", "ttgir", "ptx")
_TASK = "recording what autotuning tried"


@dataclass
class _Known:
    """Of one of Inductor's autotuners, which wrappers with the same kernel share."""

    uses: list[tuple[str, str, events.Written]] = field(default_factory=list)  # Graph, name and source.
    choices: dict[str, Choice] = field(default_factory=dict)


class _Tuners(weakref.WeakKeyDictionary[Any, _Known]):
    pass


class Autotuning:
    def __init__(self, session: Session) -> None:
        self._session, self._tuners = session, session.shared(_Tuners)
        self._is_hooked = False

    def follow(self) -> None:
        """From the first lowering on: before that, torch has not imported these modules."""
        session = self._session
        if not self._is_hooked:
            self._is_hooked = True
            session.after(hooks.RANK_CHOICES, _TASK, self._ranked)
            session.after(hooks.TIME_LAUNCH, _TASK, self._timed)
            session.after(hooks.CHOOSE_LAUNCH, _TASK, lambda call: self._record(call["self"]))
            session.after(hooks.REFINE_LAUNCH, _TASK, lambda call: self._record(call["self"], call.result))

    def take_kernels(self, lowering: Lowering, namespace: dict[str, Any]) -> None:
        for name, file in lowering.source_files().items():
            if isinstance(tuner := namespace.get(name), hooks.TIME_LAUNCH.owner()):
                self._tuners.setdefault(tuner, _Known()).uses.append((lowering.graph.name, name, file))
                self._record(tuner)

    def _timed(self, call: Call) -> None:
        choice = _choice(self._tuners.setdefault(call["self"], _Known()), call["launcher"])
        _set_time(choice, call.result)

    def _record(self, tuner: Any, launcher: Any = None) -> None:
        known, launchers = (
            self._tuners.setdefault(tuner, _Known()),
            [launcher] if launcher else tuner.launchers,
        )
        configs = [each.config for each in launchers or tuner.compile_results] or tuner.configs or []
        configs = configs[:1] if tuner.triton_interpret else configs
        for config in configs:
            known.choices.setdefault(_settings(config), Choice(_settings(config)))
        for each in launchers:
            _choice(known, each)
        chosen = _settings(configs[0]) if len(configs) == 1 else ""
        for choice in known.choices.values():
            choice.chosen = choice.settings == chosen
        # Until a choice is made, the first stands for them all.
        assembly = dict(_assembly(tuner, configs[0], launchers)) if configs else {}
        for graph, name, file in known.uses:
            tuning = Tuning(name, file.path, list(known.choices.values()))
            self._session.emit(events.KernelTuned(graph, tuning, assembly))

    def _ranked(self, call: Call) -> None:
        if graph := self._session.current_graph():
            sizes = ", ".join("x".join(map(str, node.get_size())) for node in call["input_nodes"])
            choices = [
                _set_time(Choice(f"{each.name} {getattr(each, 'description', '')}".strip()), milliseconds)
                for each, milliseconds in sorted(call["timings"].items(), key=lambda pair: pair[1])
            ]
            self._session.emit(
                events.KernelTuned(graph.name, Tuning(f"{call['name']}({sizes})", "", choices))
            )


def _settings(config: Any) -> str:
    values = {**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages}
    return ", ".join(f"{name}={value}" for name, value in values.items())


def _choice(known: _Known, launcher: Any) -> Choice:
    choice = known.choices.setdefault(settings := _settings(launcher.config), Choice(settings))
    choice.registers, choice.spills, choice.shared_bytes = launcher.n_regs, launcher.n_spills, launcher.shared
    return choice


def _set_time(choice: Choice, milliseconds: float) -> Choice:
    choice.failed = not math.isfinite(milliseconds)
    choice.seconds = None if choice.failed else milliseconds / 1e3
    return choice


def _assembly(tuner: Any, config: Any, launchers: list[Any]) -> Iterator[tuple[str, str]]:
    """A statically launched kernel keeps none of its texts, but Triton's cache has them."""
    built = next((each.kernel for each in tuner.compile_results if each.config is config), None)
    key = launchers[0].cache_hash if launchers else built and triton_hash_to_path_key(built.hash)
    for language in _LANGUAGES:
        if text := getattr(built, "asm", {}).get(language):
            yield language, text
        elif key:
            folder = Path(triton_cache_dir(tuner.device_props.index or 0), key)
            yield from (
                (language, path.read_text("utf-8", "replace")) for path in folder.glob(f"*.{language}")
            )
