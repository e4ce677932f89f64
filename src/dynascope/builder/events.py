"""What torch's compiler did, as plain data. Live hooks and logs both yield these, and `Builder` applies them.

`Event[T]` says what applying one gives back. Events name a function, a compilation or a graph by the `id` or
`name` of the record that an earlier event gave back.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from dynascope.recording.model import (
    Benchmark,
    CacheLookup,
    CallBenchmark,
    Compilation,
    CompilerError,
    Condition,
    CudaGraphGap,
    Fault,
    File,
    Finding,
    FirstCall,
    Function,
    Graph,
    GraphBreak,
    Guard,
    Instruction,
    LineLink,
    Location,
    Memory,
    Node,
    NumericsCheck,
    Pass,
    Profile,
    RaisedException,
    Recompile,
    SkippedFrame,
    Span,
    Stage,
    Symbol,
    Tuning,
)

T = TypeVar("T")


class Event(Generic[T]):
    pass


class Written(NamedTuple):
    """A file that holds the event's text below a header."""

    path: str
    header_lines: int


# The run


@dataclass
class ProcessSeen(Event[None]):
    torch_version: str
    python_version: str
    rank: int | None = None
    world_size: int | None = None


@dataclass
class SourceRead(Event[None]):
    """The text of a file that locations name. A later one for the same file replaces it."""

    file: str
    text: str
    library: bool = False
    partial: bool = False


@dataclass
class LogRead(Event[None]):
    """The events that follow come from this TORCH_TRACE log."""

    name: str


@dataclass
class LogEnded(Event[None]):
    damage: list[str]
    is_cut_off: bool


@dataclass
class PhaseTimed(Event[None]):
    span: Span


@dataclass
class CacheAsked(Event[None]):
    lookup: CacheLookup


@dataclass
class FileMade(Event[File]):
    """A file whose whole content the observer has. In a `name` with `{}`, that becomes 0, then 1."""

    name: str
    content: str | bytes
    kind: str
    compilation: str = ""
    graph: str = ""


@dataclass
class Logged(Event[None]):
    """More text for the debug log of a compilation, or of none."""

    compilation: str
    text: str


@dataclass
class Noted(Event[None]):
    """A sentence for the reader. It takes the place of any that begins with `replaces`."""

    text: str
    replaces: str = ""


@dataclass
class RanUnseen(Event[None]):
    """Compiled code may have run whose breaks and recompiles are not in the recording."""

    text: str


@dataclass
class Faulted(Event[None]):
    fault: Fault


# Frames


@dataclass
class FunctionSeen(Event[Function]):
    name: str
    location: Location | None
    last_line: int = 0


@dataclass
class ResumeFound(Event[None]):
    """`compilation` goes on in `function` after a graph break."""

    compilation: str
    function: str
    shown_as: str = ""  # The name by which the transformed code calls it.
    source: str = ""  # Decompiled, before it is compiled.


@dataclass
class CompilationBegan(Event[Compilation]):
    compile_id: str  # torch's, which recurs after a reset.
    function: str
    before_capture: bool = False
    label: str = ""


@dataclass
class CodeTransformed(Event[Written]):
    """Dynamo's new code for a frame. Lines in `links` and `bytecode` count from the start of `text`."""

    compilation: str
    name: str  # Of its `def` and its file.
    text: str
    error: str = ""
    links: list[LineLink] = field(default_factory=list)
    bytecode: list[Instruction] = field(default_factory=list)
    original_bytecode: list[Instruction] = field(default_factory=list)
    steppable: bool = False
    verdict: str = ""
    standing: str = ""  # The verdict, as a sentence for the header.
    literal: str = ""
    globals: dict[str, str] = field(default_factory=dict)


@dataclass
class EntryMade(Event[None]):
    """The compilation became a cache entry, whose code is not to be had."""

    compilation: str


@dataclass
class SettingsSeen(Event[None]):
    """The global settings under which a compilation began."""

    compilation: str
    settings: dict[str, str]


@dataclass
class ConfigSeen(Event[None]):
    """The compiler's settings for a compilation, with torch.compile's own `dynamic` and `fullgraph`."""

    compilation: str
    config: dict[str, str]


@dataclass
class SymbolsSeen(Event[None]):
    """Comes once the compilation has its code, if it makes any. Each symbol is given its own conditions."""

    compilation: str
    symbols: list[Symbol]
    conditions: list[Condition]


@dataclass
class GuardsBuilt(Event[None]):
    compilation: str
    guards: list[Guard]


@dataclass
class MetricsLogged(Event[None]):
    """torch's `compilation_metrics`, or its `bwd_compilation_metrics`."""

    compilation: str
    metrics: Mapping[str, object]
    is_backward: bool = False
    used_aot: bool = False  # Whether AOTAutograd is known to have run, whatever the backend's name.


@dataclass
class CompilationEnded(Event[None]):
    compilation: str


# Breaks, recompiles and errors


@dataclass
class BreakMet(Event[None]):
    graph_break: GraphBreak


@dataclass
class BreakWorsened(Event[None]):
    """The compilation's latest break turns out to cost more than a resume function."""

    compilation: str
    effect: str
    obstacle: str = ""


@dataclass
class FrameSkipped(Event[None]):
    skip: SkippedFrame


@dataclass
class Recompiled(Event[None]):
    recompile: Recompile


@dataclass
class LimitHit(Event[None]):
    compilation: str
    limit: str


@dataclass
class CompilerFailed(Event[None]):
    error: CompilerError
    partial_graph: str = ""  # What had been traced, as FX prints it.


@dataclass
class EndedEarly(Event[None]):
    exception: str  # Its type.


@dataclass
class ExceptionRaised(Event[None]):
    """Of those with one type and place, the first is kept, or else the one that was not caught."""

    exception: RaisedException


@dataclass
class ErrorSwallowed(Event[None]):
    """The compilation's error did not reach the program, and the frame runs eagerly."""

    compilation: str
    is_routine: bool  # Dynamo's way of giving up on a frame, and so no error at all.


# Graphs


@dataclass
class GraphCaptured(Event[Graph]):
    name: str
    compilation: str = ""
    backend: str = ""
    options: dict[str, str] | None = None


@dataclass
class GraphDiscarded(Event[None]):
    """Dynamo threw the graph away, to trace the frame again."""

    graph: str


@dataclass
class GraphCalled(Event[None]):
    graph: str
    call: FirstCall


@dataclass
class GraphPrinted(Event[tuple[Stage, Written]]):
    """One stage of a graph, as Python. The `line` of each node counts from the start of `text`."""

    graph: str
    kind: str
    direction: str
    text: str
    nodes: list[Node] = field(default_factory=list)
    inner_nodes: list[Node] = field(default_factory=list)
    locations: Sequence[Location] = ()
    remark: str = ""  # A further sentence for the header.
    steppable: bool = False
    replaces: str = ""  # The file of the stage that this prints again.
    title: str = ""  # A backend's own name for it.


class Loop(NamedTuple):
    location: Location
    lines: range
    iterations: int


@dataclass
class LoopsUnrolled(Event[None]):
    """Comes after the captured graph."""

    graph: str
    loops: list[Loop]


@dataclass
class MemoryCounted(Event[None]):
    graph: str
    memory: Memory


@dataclass
class StageMissed(Event[None]):
    """Says what could not be recorded of a graph, and why."""

    graph: str
    text: str


# Inductor


@dataclass
class PassesRan(Event[None]):
    """One phase of passes has ended."""

    graph: str
    count: int
    changes: list[Pass]


@dataclass
class PassTimed(Event[None]):
    graph: str
    name: str
    seconds: float


@dataclass
class KernelBuilt(Event[None]):
    """A kernel of the latest wrapper, known by its name or by the text that the compiler was given."""

    seconds: float
    name: str = ""
    text: str = ""


@dataclass
class LoweringBegan(Event[int]):
    """Inductor takes one direction of a graph, or one part of that. Gives the number for its files."""

    graph: str
    direction: str


@dataclass
class LoweringPrinted(Event[None]):
    """The text of `ir_pre_fusion`, `ir_post_fusion` or `runnable`. A later one replaces it."""

    graph: str
    lowering: int
    kind: str
    text: str


@dataclass
class FusedNode:
    name: str
    operator: str
    stack: list[Location] = field(default_factory=list)


@dataclass
class KernelCall:
    """One call in the wrapper, as the scheduler made it."""

    callee: str
    function: str  # The wrapper's function that makes the call.
    extern: bool = False
    groups: list[list[FusedNode]] = field(
        default_factory=list
    )  # By loop nest; a C++ kernel can hold several.
    enclosing: str = ""  # In a subgraph, such as a branch of torch.cond, the main graph's node that runs it.
    operations: list[str] = field(default_factory=list)
    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    captured: list[FusedNode] = field(default_factory=list)  # If only these nodes are known.
    leaders: list[str] = field(default_factory=list)  # The first operation of each group.
    writers: dict[str, int] = field(default_factory=dict)  # The group that writes each buffer.


class Edge(NamedTuple):
    """One loop nest or library call reads what another wrote. Each is known by its first operation."""

    producer: str
    consumer: str
    refusal: str | None  # The scheduler's reason; empty if it gave none, and None if it never tried.


@dataclass
class Schedule:
    calls: list[KernelCall]
    bodies: dict[str, str] = field(default_factory=dict)  # Kernels' definitions, by callee.
    types: dict[str, str] = field(default_factory=dict)  # Such as float32[8, 16], by buffer.
    outputs: list[str] = field(default_factory=list)
    collectives: list[str] | None = None  # If torch has listed them; otherwise they are read from the calls.
    edges: list[Edge] = field(default_factory=list)
    sizes: dict[str, int] = field(default_factory=dict)  # Bytes, by buffer that has memory of its own.


class DebugBuild(NamedTuple):
    """A kernel whose file in the dump takes breakpoints: gdb's for C++, and Python's for Triton."""

    callee: str
    source: str
    file: Written
    language: str


@dataclass
class CodeGenerated(Event[tuple[Written, list[DebugBuild]]]):
    """Inductor's wrapper with its kernels. Without a `schedule`, the calls are read from the text."""

    graph: str
    lowering: int
    text: str
    schedule: Schedule | None = None
    steppable: bool = False
    debug_kernels: bool = False
    interpreted: bool = False  # Whether its Triton kernels go to the interpreter.


@dataclass
class KernelTuned(Event[None]):
    """Takes the place of what was known of that kernel."""

    graph: str
    tuning: Tuning
    assembly: dict[str, str] = field(default_factory=dict)  # Texts by language.


@dataclass
class CudaGraphMissed(Event[None]):
    gap: CudaGraphGap


# Numerics and timings


@dataclass
class CheckBegan(Event[None]):
    """The check's counts go on changing; they are saved with each finding and at the end."""

    check: NumericsCheck


@dataclass
class FindingMade(Event[None]):
    finding: Finding


@dataclass
class CallTimed(Event[None]):
    timings: CallBenchmark


@dataclass
class GraphsTimed(Event[None]):
    benchmarks: list[Benchmark]


@dataclass
class Profiled(Event[None]):
    """All that has been measured so far."""

    profiles: list[Profile]
