"""Runs one program and notes all that it could observe. It needs a process of its own."""

import collections
import contextlib
import hashlib
import io
import itertools
import json
import logging
import os
import random
import re
import traceback
import warnings
from pathlib import Path

import torch
from torch._dynamo import convert_frame, eval_frame, utils
from torch._inductor import metrics
from torch._logging import _internal, structured
from unchanged import programs

import dynascope

IN_THE_DUMP = "<in the dump>"
"""Stands for the file and line of a frame that capture has pointed at its dump, as breakpoints need."""

LOGS = {"graph_breaks": True, "recompiles": True, "guards": True, "graph_code": True, "aot_graphs": True}
_RUNS_A_GRAPH = re.compile(r"fx/interpreter\.py|backends/debugging\.py|ward_graph\.\d+\.py")
_VARYING = [
    (r"[0-9a-f]{8}([_-][0-9a-f]{4}){3}[_-][0-9a-f]{12}", "<uuid>"),
    (r"0x[0-9a-f]{6,}|\d{12,}", "<address>"),
    (r"latency = [\d.]+", "latency"),
    (
        r"(OBJECT_ALIASING: [^#]*)#.*",
        r"\1",
    ),  # torch takes this comment from a set, in the order of addresses.
    (r"<eval_with_key>\.\d+", "<eval_with_key>"),  # Counts every graph module that the process makes.
]
_FRAME = re.compile(r'File "(.*)", line (\d+), in (\S+)(?:\n {4}(?!\s*File ").*)*')
_SETTINGS = re.compile(r"(?m)(?:^torch\.\w+\.config\..*\n)+")  # torch prints them in the order of a set.
_METRICS_FRAME = re.compile(r"Line: (?P<line>\d+), Name: (?P<name>.*), Filename: (?P<file>.*)")
_LEFT_OUT = re.compile(r"^has_payload$|time|_us$|_s$|_ns$|^ts$|duration|latency|overhead")
_OURS = re.compile(
    re.escape(os.path.dirname(dynascope.__file__)) + r"|\bdynascope\.(capture|numerics|torch_)"
)


class _Recorder(logging.Handler):
    def __init__(self, folder):
        super().__init__()
        self._folder, self._strings = str(folder), {}
        self.logs, self.trace = [], []

    @torch.compiler.disable  # A program may log between two graphs.
    def emit(self, record):
        if record.name != _internal.trace_log.name:
            self.logs.append([record.name, record.levelname, self.place(record.pathname, record.lineno)])
            self.logs.append(self.lines(record.getMessage()))
        elif "str" in record.metadata:
            self._strings[record.metadata["str"][1]] = record.metadata["str"][0]
        elif "chromium_event" not in record.metadata:  # Those are times.
            payload = record.payload if isinstance(record.payload, str) else ""
            self.trace.append([self.data(record.metadata), self.payload(payload)])

    def place(self, file, line):
        return IN_THE_DUMP if file.startswith(f"{self._folder}/dump") else self.text(f"{file}:{line}")

    def payload(self, text):
        try:
            return self.data(json.loads(text))
        except ValueError:
            return self.lines(text)

    def lines(self, text):
        """A traceback's frame becomes its function and its place."""
        text = _SETTINGS.sub(lambda found: "".join(sorted(found[0].splitlines(keepends=True))), text)
        pieces, lines = _FRAME.split(text), []
        for between, file, line, function in itertools.zip_longest(*(pieces[i::4] for i in range(4))):
            lines += [*self.text(between).splitlines(), file and [function, self.place(file, line)]]
        return lines

    def text(self, text):
        for pattern, replacement in _VARYING:
            text = re.sub(pattern, replacement, text)
        return text.replace(self._folder, "<folder>")

    def data(self, value):
        if isinstance(value, torch.Tensor):
            return [
                repr(value.tolist()),
                str(value.dtype),
                list(value.stride()),
                value._version,
                value.requires_grad,
            ]
        if isinstance(value, dict) and {"filename", "line", "name"} <= value.keys():  # A frame, in the trace.
            return [value["name"], self.place(self._strings[value["filename"]], value["line"])]
        if isinstance(value, str) and (frame := _METRICS_FRAME.fullmatch(value)):
            return [frame["name"], self.place(frame["file"], frame["line"])]
        if isinstance(value, dict):
            return {
                str(key): self.data(item) for key, item in value.items() if not _LEFT_OUT.search(str(key))
            }
        if isinstance(value, (list, tuple)):
            return list(map(self.data, value))
        return self.text(repr(sorted(value) if isinstance(value, set) else value))


def observe(name, options, is_logged, folder):
    """`options` are those of `prepare_debug`, or None for no capture."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "cache")
    recorder, output, seen = _Recorder(folder), io.StringIO(), {}
    _listen(recorder, is_logged)
    torch.manual_seed(0)
    random.seed(0)
    block = (
        contextlib.nullcontext() if options is None else dynascope.prepare_debug(folder / "dump", **options)
    )
    with warnings.catch_warnings(record=True) as warned, contextlib.redirect_stdout(output):
        warnings.simplefilter("default")
        with block:
            try:
                result = programs.PROGRAMS[name]()
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                if not hasattr(
                    torch.fx.graph, "_BoxedCodeGen"
                ):  # The dump's frame stands for the interpreter's.
                    frames = [frame for frame in frames if not _RUNS_A_GRAPH.search(frame.filename)]
                seen["exception"] = [type(error).__name__, recorder.lines(str(error))]
                seen["traceback"] = [recorder.place(frame.filename, frame.lineno) for frame in frames]
                result = None
    return {
        **seen,
        "result": recorder.data(result),
        "calls": [recorder.text(call) for call in programs.CALLS],
        "output": output.getvalue(),
        "warnings": [[str(w.message), w.category.__name__, f"{w.filename}:{w.lineno}"] for w in warned],
        "random state": [_digest(bytes(torch.get_rng_state().tolist())), random.random()],
        "counters": {recorder.text(k): recorder.data(dict(v)) for k, v in utils.counters.items() if v},
        "kernels": metrics.generated_kernel_count,
        "cache entries": [
            _entries(code) for reference in convert_frame.input_codes.seen if (code := reference())
        ],
        "cache files": _cache_files(folder),
        "logs": recorder.logs,
        "trace": recorder.trace,
    }


def _listen(recorder, is_logged):
    structured.INTERN_TABLE.clear()
    if is_logged:
        torch._logging.set_logs(**LOGS)
    loggers = [each for each in logging.root.manager.loggerDict.values() if getattr(each, "handlers", None)]
    for logger in (logging.root, *loggers):
        logger.handlers = [recorder]
    _internal.trace_log.handlers = [recorder] if is_logged else []


def _digest(content):
    return hashlib.sha256(content).hexdigest()


def _entries(code):
    return [code.co_name, [str(entry.compile_id) for entry in eval_frame._debug_get_cache_entry_list(code)]]


def _cache_files(folder):
    """How many there are of each kind, and which of them hold anything of ours."""
    files = [path for path in Path(folder, "cache").rglob("*") if path.is_file() and path.suffix != ".lock"]
    kinds = collections.Counter(path.suffix or path.relative_to(folder / "cache").parts[0] for path in files)
    texts = ((path, path.read_bytes().decode("latin-1")) for path in files)
    ours = [path.name for path, text in texts if _OURS.search(text) or f"{folder}/dump" in text]
    return [dict(kinds), ours]
