"""What one process recorded of torch.compile. docs/dump-format.md describes the form on disk.

Every field but the identifying ones has a default, so that older dumps load as fields are added.
Records refer to each other by name: a function's `id`, a compilation's `id`, a graph's `name`.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated

FORMAT_VERSION = 1

UNKNOWN_VALUE = "?"
"""Stands for a new value, or one of its sizes, that a log does not give."""

HARMLESS_SKIPS = ("no_tensors", "no_operators")
"""The kinds of skipped frame in which there was nothing to compile."""

DumpPath = Annotated[str, "path"]
"""A file of the dump, relative to its manifest, with forward slashes. The loader refuses any other."""

BULK = {"bulk": True}
"""Marks a long list that is kept beside the manifest, in `details/`, so the manifest stays small."""

DETAIL = {"detail": True}
"""Marks a long list that is in the manifest itself but, like a bulk list, is loaded only on request."""


@dataclass(frozen=True, slots=True)
class Location:
    """A line of the program, with its file named as the running process named it."""

    file: str
    line: int
    function: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass
class File:
    path: DumpPath
    kind: str
    compilation: str = ""
    graph: str = ""
    steppable: bool = False  # Whether breakpoints in it hit in the process that wrote it.


@dataclass
class SourceFile:
    """A copy of a file that some `Location` names."""

    file: str
    copy: DumpPath
    library: bool = False  # Installed code, as opposed to the user's own.
    partial: bool = False  # It has only the lines that a log quotes, without their indentation.


@dataclass
class Function:
    """A code object that Dynamo looked at: the user's, or a resume function made at a graph break."""

    id: str
    name: str
    location: Location | None = None
    last_line: int = 0
    resume_of: str = ""  # The id of the function that this one continues.
    full_code: DumpPath = ""
    label: str = ""  # What people call it, such as Net.forward: its compilations' labels together.


@dataclass(slots=True)
class Guard:
    code: str
    kind: str = ""  # Such as TENSOR_MATCH or GLOBAL_STATE; SHAPE_ENV for a condition on shapes.
    subject: str = ""  # The guarded object, such as L['x'].
    location: Location | None = None


@dataclass(slots=True)
class Instruction:
    offset: int
    text: str
    line: int = 0  # In the transformed file; in the user's file for original bytecode.


@dataclass(slots=True)
class LineLink:
    """Ties a line of a dumped file to what it came from and what it calls."""

    line: int
    location: Location | None = None
    graph: str = ""
    resume: str = ""


@dataclass
class TransformedCode:
    """The bytecode that Dynamo put in a frame's place."""

    file: DumpPath = ""
    error: str = ""  # Why it could not be decompiled, if so.
    verdict: str = ""  # On its readable text: "proven", or "not proven: " and why the file has the literal.
    globals: dict[str, str] = field(
        default_factory=dict
    )  # A description of each of the user's that it loads.
    literal: list[str] = field(default_factory=list, metadata=BULK)  # Its lines, unless the file holds them.
    links: list[LineLink] = field(default_factory=list, metadata=BULK)
    original_bytecode: list[Instruction] = field(default_factory=list, metadata=BULK)
    bytecode: list[Instruction] = field(default_factory=list, metadata=BULK)


@dataclass(slots=True)
class Condition:
    """Something that tracing assumed of symbolic sizes."""

    text: str  # As SymPy prints it: Eq(s77, 5).
    location: Location | None = None
    made_by: str = ""  # python (a branch, loop or index), operator, fake_kernel or backend.


@dataclass(slots=True)
class Symbol:
    """A size or number that a compilation took to be dynamic."""

    name: str
    sources: list[str] = field(default_factory=list)  # Such as x.shape[0]. Equal sizes may share a symbol.
    value: str = ""  # In the call that was compiled.
    location: Location | None = None  # Its first use.
    conditions: list[Condition] = field(default_factory=list)  # Oldest first.
    pinned: str = ""  # The constant that it became, by the last of `conditions`.


@dataclass
class Compilation:
    """One attempt to compile a frame. With `transformed` set, it became a cache entry."""

    id: str  # torch's "frame/attempt at that frame", such as "0/1".
    function: str = ""
    transformed: TransformedCode | None = None
    guards: list[Guard] = field(default_factory=list, metadata=BULK)
    guard_count: int = 0
    symbols: list[Symbol] = field(default_factory=list, metadata=BULK)
    graphs: list[str] = field(default_factory=list)
    resumes: list[str] = field(default_factory=list)  # Ids of the resume functions that it calls.
    seconds: dict[str, float] = field(default_factory=dict)  # Compile time by stage.
    settings: dict[str, str] = field(default_factory=dict, metadata=DETAIL)  # Global ones, such as grad_mode.
    config: dict[str, str] = field(default_factory=dict)  # The compiler's settings, where known, as Python.
    before_capture: bool = False  # Compiled before the block, so its later stages were not seen.
    label: str = ""  # What was called. A decorator's wrapper is one function for all that it decorates.


@dataclass(slots=True)
class TensorInfo:
    shape: list[str] = field(default_factory=list)  # Numbers or symbolic expressions.
    dtype: str = ""
    device: str = ""
    stride: list[str] = field(default_factory=list)
    requires_grad: bool = False


@dataclass(slots=True)
class Node:
    """A new field also needs its line in manifest.py's `_node_texts`."""

    name: str
    op: str = ""  # FX's: placeholder, get_attr, call_function, call_method, call_module or output.
    target: str = ""
    inputs: list[str] = field(default_factory=list)
    values: list[TensorInfo] = field(default_factory=list)  # One for each tensor that it yields.
    stack: list[Location] = field(default_factory=list)  # Outermost call first.
    module: str = ""  # The nn.Module's path, such as transformer.h.0.attn.
    line: int = 0  # In the stage's file.
    arguments: str = ""  # As text, with % for each of `inputs` in turn: "%, 2" for x * 2.
    origins: list[str] = field(default_factory=list)  # Nodes of the captured graph that it came from.
    digest: str = ""  # Of what its text leaves out: a constant's values, or the code of a user's operator.


@dataclass
class Stage:
    """A graph at one point of its compilation."""

    kind: str  # captured, joint, forward, backward, post_grad, output_code and so on.
    direction: str = ""  # forward or backward; empty for the captured and joint graphs.
    file: DumpPath = ""
    nodes: list[Node] = field(default_factory=list, metadata=BULK)
    # Of a captured graph's subgraphs, such as the branches of torch.cond; named "subgraph.node".
    inner_nodes: list[Node] = field(default_factory=list, metadata=BULK)
    title: str = ""  # The name under which a backend published it.


@dataclass
class Unfused:
    """Why some of a kernel's nodes do not share a loop with a neighbour that they feed or read."""

    kind: str  # library, graph_break, refused (with the scheduler's `reason`), unexplained or untried.
    reason: str = ""
    nodes: list[str] = field(default_factory=list)  # This kernel's; empty for all.
    other: str = ""  # The neighbour's kernel, which may be this one.
    location: Location | None = None  # The neighbour's line, or that of the break.


@dataclass
class Kernel:
    """One call that Inductor's wrapper makes. A graph lists them in the order of the schedule."""

    name: str  # Unique in its graph and direction: `callee`, then `callee#2` and so on for later calls.
    direction: str = "forward"
    language: str = ""  # cpp, triton, another generator's name, or extern for a library's routine.
    callee: str = ""  # As the wrapper spells it.
    file: DumpPath = ""  # Its own source.
    wrapper: DumpPath = ""
    wrapper_lines: list[int] = field(default_factory=list)  # The lines of the call.
    stage: DumpPath = ""  # The post-grad graph that holds `nodes`.
    nodes: list[str] = field(default_factory=list)  # The post-grad nodes fused into it.
    operators: list[str] = field(default_factory=list)  # Their targets, in the same order.
    loops: list[list[str]] = field(default_factory=list)  # `nodes` by fused loop nest, if it has several.
    operations: list[str] = field(default_factory=list)  # Its names in the IR files, such as op3.
    captured_nodes: list[str] = field(default_factory=list)
    locations: list[Location] = field(default_factory=list)  # Each node's innermost line outside torch.
    reads: list[str] = field(default_factory=list)  # Buffers from outside the kernel.
    writes: list[str] = field(default_factory=list)  # Buffers that outlive it.
    unfused: list[Unfused] = field(default_factory=list)
    variants: list[DumpPath] = field(default_factory=list)  # A multi-kernel's sources; `file` is the first.


@dataclass
class Choice:
    """One way to launch a kernel, or to compute an operator."""

    settings: str  # Such as "XBLOCK=128, num_warps=4, num_stages=1".
    seconds: float | None = None  # As autotuning timed it, if it did.
    failed: bool = False
    chosen: bool = False
    registers: int | None = None
    spills: int | None = None
    shared_bytes: int | None = None


@dataclass
class Tuning:
    """The launch settings of a Triton kernel, or the templates and library routines tried for an operator."""

    subject: str
    file: DumpPath = ""  # The kernel's source; empty for an operator.
    choices: list[Choice] = field(default_factory=list)
    assembly: list[DumpPath] = field(default_factory=list)  # The chosen one's TTIR, TTGIR and PTX.


@dataclass
class CudaGraphGap:
    """Something that runs without CUDA graphs although they were asked for."""

    kind: str  # skipped for a whole graph, or split for an operator.
    reason: str = ""  # torch's.
    graph: str = ""
    direction: str = ""
    location: Location | None = None


@dataclass
class Provenance:
    """What became of one user line, calls from it included, in one direction. `Kernel` holds the way back."""

    location: Location
    direction: str = "forward"
    stage: DumpPath = ""  # The post-grad graph that holds `post_grad_nodes`.
    captured_nodes: list[str] = field(default_factory=list)
    post_grad_nodes: list[str] = field(default_factory=list)
    kernels: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Argument:
    """An input of the captured graph as its first call had it: a tensor's layout, or a number."""

    dtype: str = ""  # Empty for a number. With no `value` either, it cannot be made again.
    shape: list[int] = field(default_factory=list)
    stride: list[int] = field(default_factory=list)
    device: str = ""
    requires_grad: bool = False
    value: str = ""
    type: str = ""  # The class of one that cannot.


@dataclass
class FirstCall:
    """What it takes to call the captured graph again."""

    grad_enabled: bool = True
    autocast: dict[str, str] = field(default_factory=dict)  # The dtype, by type of device.
    arguments: list[Argument] = field(default_factory=list, metadata=BULK)


@dataclass(slots=True)
class DiffLine:
    """A row of a side-by-side diff. One that did not change has only `old`."""

    # rewritten, removed, added, rewired (it reads other nodes) or moved; gap and subgraph are headings.
    change: str = ""
    old: str = ""
    new: str = ""
    old_stack: list[Location] = field(default_factory=list)
    new_stack: list[Location] = field(default_factory=list)


@dataclass
class Pass:
    """A change that one of Inductor's passes made to a graph."""

    name: str  # Empty for a change between passes.
    phase: str = ""  # pre_grad, joint or post_grad.
    direction: str = ""  # Of a post-grad pass.
    slot: str = ""  # The setting that holds it, if it is the user's.
    location: Location | None = None  # The user's definition.
    follows: str = ""  # The pass that ran before it, whether or not that changed anything.
    patterns: dict[str, int] = field(default_factory=dict)  # How often each matched.
    before: str = ""  # This and the next are digests of the whole graph.
    after: str = ""
    lines: list[DiffLine] = field(default_factory=list)


@dataclass
class Held:
    """The tensors that one line made."""

    bytes: int
    location: Location | None = None
    tensors: int = 1
    largest: str = ""  # Such as "softmax float32[8, 16]".


@dataclass
class Memory:
    """Bytes at the sizes of the call that was compiled. A storage counts once."""

    kind: str  # saved or recomputed for backward, or alive at the peak of Inductor's code.
    direction: str = ""  # Of a peak.
    bytes: int = 0
    lines: list[Held] = field(default_factory=list)  # Largest first.
    input_bytes: int = 0  # Saved inputs that are not parameters. They are not in `bytes`.
    kernel: str = ""  # The one that runs at the peak.


@dataclass
class SizeCause:
    """Something that made a captured graph large."""

    kind: str  # line, loop, or blocks for identical modules.
    operators: int = 0
    location: Location | None = None
    count: int = 0  # Iterations, or blocks.
    module: str = ""  # The one that holds the blocks.


@dataclass
class Graph:
    """One `__compiled_fn_<N>`."""

    name: str
    compilation: str = ""
    backend: str = ""
    stages: list[Stage] = field(default_factory=list)
    kernels: list[Kernel] = field(default_factory=list, metadata=DETAIL)
    provenance: list[Provenance] = field(default_factory=list, metadata=DETAIL)
    unseen: list[str] = field(default_factory=list)  # What could not be recorded, and why.
    first_call: FirstCall | None = None
    options: dict[str, str] | None = None  # What torch.compile passed to the backend; None if not known.
    collectives: list[str] = field(default_factory=list)  # In the order that Inductor scheduled them.
    passes: list[Pass] = field(default_factory=list, metadata=BULK)  # Those that changed it, in order.
    passes_run: int = 0  # Zero unless passes were recorded.
    operators: int = 0  # In the captured graph, if it is large.
    size_causes: list[SizeCause] = field(default_factory=list)
    memory: list[Memory] = field(default_factory=list)
    tunings: list[Tuning] = field(default_factory=list, metadata=BULK)

    def stage(self, kind: str, direction: str | None = None) -> Stage | None:
        return next((s for s in self.stages if s.kind == kind and direction in (None, s.direction)), None)


@dataclass
class RuntimeValue:
    """Something that tracing could not know, since it depends on a tensor's contents."""

    kind: str  # value, or size; condition for a test of a dynamic size that an export may not allow.
    location: Location | None = None  # The line that made it.
    symbol: str = ""  # Its name in a condition, such as u0.


@dataclass
class GraphBreak:
    """One time that Dynamo met something it cannot trace. A nested break is met once for each frame."""

    reason: str  # torch's name for the kind of break.
    compilation: str = ""
    location: Location | None = None  # The innermost line outside torch.
    stack: list[Location] = field(default_factory=list)  # Outermost first, from the call of compiled code.
    detail: str = ""  # torch's explanation.
    context: str = ""  # What was being traced, in torch's terms.
    hints: list[str] = field(default_factory=list)
    effect: str = "resumed"  # Or rest_eager, frame_eager, error; frame_eager_or_error if a log cannot tell.
    obstacle: str = ""  # What kept Dynamo from resuming, if known: loop or context_manager.
    link: str = ""  # torch's page on this kind of break.
    enclosing: str = ""  # What Dynamo traces whole or not at all, such as torch.utils.checkpoint.checkpoint.
    training: bool = False  # Whether the frame is known to be that of a module in training.
    condition: str = ""  # What could not be decided, in terms of `values`.
    values: list[RuntimeValue] = field(default_factory=list)
    inside: Location | None = None  # The line that needed them, in a function of torch's that ran untraced.


@dataclass
class GuardFailure:
    guard: str
    entry: str = ""  # The compilation whose guard it is.
    kind: str = "other"  # What changed: shape, dtype, value, length, global_state and so on.
    subject: str = ""  # Whose it is, as the user would write it; a setting's name for global state.
    old: str = ""  # Empty if torch does not keep it.
    new: str = ""
    location: Location | None = None
    source: str = ""  # torch's own name for `subject`, such as L['x'].
    # Why a size or number was guarded: not_yet_dynamic, static, pinned, zero_one, shared_symbol or condition.
    origin: str = ""
    made_by: str = ""  # As in `Condition`, if `location` is the line that pinned or tested it.
    instances_of: str = ""  # The class, if the entry was compiled for another of its instances.
    same_object: bool = False  # Whether it is known to have changed on the object that the entry saw.
    scheduler: str = ""  # The class of the scheduler, for an optimizer's setting.


@dataclass
class Recompile:
    compilation: str
    function: str = ""
    failures: list[GuardFailure] = field(default_factory=list)  # Of the entry that came closest.
    hit_limit: bool = False  # If so, nothing was compiled.
    limit: str = ""  # The limit that was hit, such as "recompile_limit = 8".
    call: int = 0  # Equal for recompiles during one call of a compiled function.
    caller: Location | None = None  # Where that call was made.


@dataclass
class SkippedFrame:
    name: str
    reason: str = ""
    kind: str = "other"  # Such as graph_break, error, no_tensors or no_operators.
    compilation: str = ""
    location: Location | None = None
    globals: dict[str, str] = field(default_factory=dict)  # As for transformed code, if Dynamo gave it up.


@dataclass
class CompilerError:
    type: str
    message: str = ""
    compilation: str = ""
    location: Location | None = None
    traceback: str = ""
    suppressed: bool = False  # The frame ran eagerly instead, as `suppress_errors` asks.
    stack: list[Location] = field(default_factory=list)  # The way to `location`; empty if that is a stand-in.
    inside: Location | None = None  # Where in torch it was raised.
    plugin: str = ""  # What `location` is in, if the compiler called it: backend, pass, fake kernel or code.
    exporting: bool = False
    condition: str = ""  # This and the next are as for a break.
    values: list[RuntimeValue] = field(default_factory=list)
    graph_file: DumpPath = ""  # The graph, as far as it was traced.
    config: dict[str, str] = field(default_factory=dict)  # The compiler's settings that are not the defaults.
    reproducer: DumpPath = ""  # From `dynascope minify`.


@dataclass
class RaisedException:
    """An exception that came out of compiled code as it ran."""

    type: str
    message: str = ""
    location: Location | None = None
    stack: list[Location] = field(default_factory=list)
    traceback: str = ""
    uncaught: bool = False  # Whether it is known to have ended the program, or the block.
    graph: str = ""
    direction: str = ""
    code: Location | None = None  # The line that was running, in one of the dump's files.
    kernel: str = ""
    operators: list[str] = field(default_factory=list)  # Several if a fused kernel does not tell which.
    other_lines: list[Location] = field(default_factory=list)
    mismatch: str = ""  # How the operator's result differs from what its fake kernel gave.
    fake_kernel: Location | None = None


@dataclass
class Finding:
    """A place where compiled code went wrong, or differs from eager."""

    kind: str  # nan, inf, divergence, alias, requires_grad, layout, stale, result, state or exception.
    message: str = ""  # One sentence, without the place.
    graph: str = ""
    direction: str = ""  # forward or backward.
    stage: str = ""  # The first that goes wrong: eager, captured, aot, inductor, or backend for any other.
    call: int = 0  # Which call of the graph, from 1.
    count: int = 1  # How many calls showed it.
    operators: list[str] = field(default_factory=list)
    kernels: list[str] = field(default_factory=list)
    locations: list[Location] = field(default_factory=list)  # The operators' lines, the likeliest first.
    stack: list[Location] = field(default_factory=list)  # The way to the first of them, outermost call first.
    inputs: list[str] = field(default_factory=list)  # A summary of each input of the operators.
    details: list[str] = field(default_factory=list)  # Further sentences.
    reproducer: DumpPath = ""
    transform: str = ""  # The pass, decomposition or lowering after which the result is first wrong.
    lesser: bool = False  # torch allows the difference. Such findings have a list of their own.


@dataclass
class NumericsCheck:
    """How far one direction of a graph was held against eager."""

    graph: str
    direction: str = "forward"
    calls: int = 0
    compared: int = 0
    seconds: float = 0.0
    notes: list[str] = field(default_factory=list)  # Chiefly why a call could not be compared.


@dataclass
class Timing:
    """Seconds for one call: the median of the repeats, and their quartiles."""

    median: float = 0.0
    low: float = 0.0
    high: float = 0.0
    repeats: int = 0


def _speedup(eager: Timing | None, compiled: Timing | None) -> float | None:
    return eager.median / compiled.median if eager and compiled and compiled.median > 0 else None


@dataclass
class KernelTime:
    kernel: str
    seconds: float = 0.0  # All its calls in one run of the graph.
    share: float = 0.0  # Of the graph's compiled time, from 0 to 1.
    calls: int = 1
    locations: list[Location] = field(default_factory=list)


@dataclass
class Benchmark:
    graph: str
    direction: str = "forward"
    eager: Timing | None = None
    compiled: Timing | None = None
    kernels: list[KernelTime] = field(default_factory=list)  # Slowest first.
    method: str = ""  # The device, threads, clock and torch version.
    error: str = ""  # Why a timing is missing.
    launch_bound: bool = False  # Whether the accelerator mostly waited for the host.

    @property
    def speedup(self) -> float | None:
        return _speedup(self.eager, self.compiled)


@dataclass
class CallBenchmark:
    """A whole call, as `dynascope.compare` timed it."""

    function: str
    eager: Timing | None = None
    compiled: Timing | None = None
    guard_seconds: float | None = None  # The part of each compiled call that is spent in guards.

    @property
    def speedup(self) -> float | None:
        return _speedup(self.eager, self.compiled)


@dataclass(slots=True)
class Span:
    """One phase of compilation, as torch timed it. Those of no length are moments, such as a cache hit."""

    name: str
    start: float = 0.0  # Seconds since 1970.
    seconds: float = 0.0
    compilation: str = ""
    details: dict[str, str] = field(default_factory=dict)


@dataclass
class CacheLookup:
    cache: str  # fx_graph or aotautograd.
    outcome: str = ""  # hit, miss or bypass.
    compilation: str = ""
    key: str = ""
    reason: str = ""  # For a bypass, or a miss on a key that is there.
    changes: list[str] = field(default_factory=list)  # For a miss: how its key differs from the last run's.
    location: Location | None = None  # The line of the first of them, if that is in the graph.


@dataclass
class SlowStep:
    """One of the passes or kernel builds that took longest."""

    kind: str  # pass or kernel.
    name: str = ""
    seconds: float = 0.0
    graph: str = ""
    location: Location | None = None


@dataclass
class Spent:
    """One part of a profile. None includes another."""

    # call (Python around the frames), guards, fallback, frame, break, graph (besides its kernels), kernel,
    # or backward (of eager code).
    kind: str
    name: str = (
        ""  # A function's id for guards and fallback, a compilation's for frame and break, or a graph.
    )
    direction: str = ""
    kernel: str = ""
    runs: int = 0
    seconds: float = 0.0
    timing: Timing | None = None  # Within one call.
    locations: list[Location] = field(default_factory=list)


@dataclass
class Profile:
    """The calls of one compiled function, with the backward passes that followed them."""

    function: str
    locations: list[Location] = field(default_factory=list)  # Its own, and that of what it wraps.
    calls: int = 0
    seconds: float = 0.0  # The sum of `parts`.
    timing: Timing | None = None  # Of one call,
    backward: Timing | None = None  # and of one backward pass.
    between_seconds: float = 0.0  # After them, until the next.
    warm_up_calls: int = 0
    warm_up_seconds: float = 0.0
    compile_seconds: float = 0.0
    only_warm_up: bool = False  # There were no later calls, so `parts` are those of the warm-up.
    partial: bool = False  # It also ran code that was compiled before the profile began.
    device: str = ""  # Whose clock it is, if not the host's.
    launch_bound: bool = False
    parts: list[Spent] = field(default_factory=list)
    step: list[Span] = field(default_factory=list, metadata=DETAIL)  # The latest call and backward pass.


@dataclass
class Fault:
    """Something that dynascope itself failed to do."""

    task: str
    message: str = ""
    compilation: str = ""


@dataclass
class Recording:
    format_version: int = FORMAT_VERSION
    dynascope_version: str = ""
    torch_version: str = ""
    python_version: str = ""
    rank: int | None = None
    world_size: int | None = None
    complete: bool = False  # False while capture runs, and for good if the job was killed.
    in_progress: list[str] = field(default_factory=list)  # Compilations begun and not yet ended.
    ended_by: str = ""  # The type of the exception that ended the program, or a block.
    journal: DumpPath = ""  # While capture runs, the file that holds what is newer than the manifest.
    unseen: list[str] = field(default_factory=list)  # Compiled code whose breaks and recompiles are unknown.
    log: str = ""  # The name of the TORCH_TRACE log that it was read from, if any.
    damage: list[str] = field(default_factory=list)  # What was wrong with that log.
    functions: list[Function] = field(default_factory=list)
    compilations: list[Compilation] = field(default_factory=list)
    breaks: list[GraphBreak] = field(default_factory=list)
    recompiles: list[Recompile] = field(default_factory=list)
    skips: list[SkippedFrame] = field(default_factory=list)
    errors: list[CompilerError] = field(default_factory=list)
    exceptions: list[RaisedException] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    lesser_findings: list[Finding] = field(default_factory=list)
    checks: list[NumericsCheck] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    sources: list[SourceFile] = field(default_factory=list)
    graphs: list[Graph] = field(default_factory=list)
    benchmarks: list[Benchmark] = field(default_factory=list)
    call_benchmarks: list[CallBenchmark] = field(default_factory=list)
    cache_lookups: list[CacheLookup] = field(default_factory=list)
    slow_steps: list[SlowStep] = field(default_factory=list)
    cuda_graph_gaps: list[CudaGraphGap] = field(default_factory=list)
    profiles: list[Profile] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list, metadata=DETAIL)
    files: list[File] = field(default_factory=list)

    def function(self, id: str) -> Function | None:
        return next((f for f in self.functions if f.id == id), None)

    def compilation(self, id: str) -> Compilation | None:
        return next((c for c in self.compilations if c.id == id), None)

    def graph(self, name: str) -> Graph | None:
        return next((g for g in self.graphs if g.name == name), None)

    def entries(self, function: str) -> list[Compilation]:
        """A function's cache entries, oldest first."""
        return [c for c in self.compilations if c.function == function and c.transformed]
