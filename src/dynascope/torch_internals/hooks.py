"""Every hook into torch, and every read of its frames. A test holds each against the installed release."""

from dynascope.torch_internals.entries import FrameRead, Hook

_CONVERT = "torch._dynamo.convert_frame"
_SYMBOLIC = "torch._dynamo.symbolic_convert"
_SHAPES = "torch.fx.experimental.symbolic_shapes:ShapeEnv"
_AOT_CACHE = "torch._functorch._aot_autograd.autograd_cache:AOTAutogradCache"
_FX_CACHE = "torch._inductor.codecache:FxGraphCache"
_PASS = "torch.fx.passes.graph_transform_observer:GraphTransformObserver"

# Dynamo

TRACE = Hook(
    "torch._logging._internal:trace_structured",
    "hears the structured trace without a handler, which would make torch print every record",
    ("name", "metadata_fn", "payload_fn"),
    is_imported=True,
)
COMPILE_FRAME = Hook(
    f"{_CONVERT}:_compile",
    "begins and ends a compilation",
    ("code", "globals", "locals", "compile_id", "one_graph"),
)
CALL_BACKEND = Hook(
    "torch._dynamo.output_graph:OutputGraph.call_user_compiler",
    "has the captured graph, and what the backend makes of it",
    ("self", "gm", "example_inputs"),
)
NEW_BYTECODE = Hook(f"{_CONVERT}:register_bytecode_hook", "is torch's own hook for a frame's new code")
ADD_GUARD = Hook("torch._guards:GuardsSet.add", "finds the user's line of each guard", ("guard",))
RECOMPILE_REASONS = Hook(
    f"{_CONVERT}:get_and_maybe_log_recompilation_reasons", "explains a recompile", ("frame",)
)
CHECK_GUARDS = Hook(
    "torch._dynamo.guards:GuardManagerWrapper.check_verbose",
    "has torch's verdict on a cache entry, since asking again would run the user's properties again",
)
CREATE_SYMBOL = Hook(f"{_SHAPES}.create_symbol", "sees a size become symbolic", ("self", "val", "source"))
ADD_CONDITION = Hook(f"{_SHAPES}._log_guard", "sees a condition on symbolic sizes", ("self", "prefix", "g"))
RECOMPILE_LIMIT = Hook(f"{_CONVERT}:exceeds_recompile_limit", "sees the limit being hit")
LOG_BREAK = Hook(
    f"{_SYMBOLIC}:InstructionTranslatorBase.log_graph_break",
    "sees a graph break",
    ("reason",),
    formerly=f"{_SYMBOLIC}:log_graph_break",
)
UNSUPPORTED = Hook("torch._dynamo.exc:Unsupported.__init__", "sees breaks that are not logged", ("self",))
RESTART = Hook("torch._dynamo.exc:RestartAnalysis.__init__", "sees a break that cannot resume", ("self",))
FRAME_RETURNED = Hook(
    "torch._dynamo.types:ConvertFrameReturn.__init__", "sees a frame being skipped", ("guarded_code",)
)
DROP_GRAPH = Hook(
    "torch._dynamo.output_graph:OutputGraph.cleanup", "has the graph of a failed trace", ("self",)
)
UNBACKED_SYMBOL = Hook(
    "torch.fx.experimental.symbolic_shapes:ShapeEnv._log_create_unbacked_symbol",
    "sees the line that makes a value known only at run time",
    ("symbol",),
)
EXPORT = Hook("torch.export._trace:_export_for_training", "begins and ends torch.export", ("mod",))
PIN_SIZE = Hook(
    "torch.fx.experimental.symbolic_shapes:ShapeEnv._set_replacement",
    "sees the line that makes a constant of a size, during an export",
    ("tgt",),
)
HANDLE_FRAME = Hook(
    f"{_CONVERT}:CatchErrorsWrapper.__call__", "keeps Dynamo away from a debugger's frames", ("frame",)
)
FULLGRAPH_COUNT = Hook(
    "torch._dynamo.eval_frame:set_fullgraph_compiled_frame_count",
    "lets a fullgraph function run eagerly at a debugger's prompt",
    optional=True,
)
WRAP_FUNCTION = Hook(
    "torch._dynamo.eval_frame:_TorchDynamoContext.__call__", "lets a trial time each compiled call", ("self",)
)
RUN_BACKWARD = Hook("torch.autograd:_engine_run_backward", "shows a trial the gradients, and times the pass")
BEGIN_CALL = Hook("torch._dynamo.eval_frame:_callback_from_stance", "begins a profiled call")
END_CALL = Hook("torch._dynamo.eval_frame:_maybe_set_eval_frame", "ends a profiled call")
JUMP = Hook(
    f"{_SYMBOLIC}:InstructionTranslatorBase.jump", "counts the turns of a while loop", ("self", "inst")
)
TRACE_INSTRUCTION = Hook(
    f"{_SYMBOLIC}:InstructionTranslatorBase.step", "shows compare which lines Dynamo traces", ("self",)
)
NEXT_ITEM = Hook(
    f"{_SYMBOLIC}:InstructionTranslatorBase.FOR_ITER", "counts those of a for loop", ("self", "inst")
)

COMPILING_FRAME = FrameRead(
    _CONVERT, "_compile", "has the variables of the frame being compiled", ("locals", "globals")
)
HOOKS_CALLER = FrameRead(
    _CONVERT, "_compile_inner", "has what a frame's readable text rests on", ("code", "output")
)
COMPILED_CALL = FrameRead(
    "torch._dynamo.eval_frame", "compile_wrapper", "is where a compiled call begins", ("fn",)
)
NAMING_GRAPH = FrameRead(
    "torch._dynamo.output_graph", "compile_and_call_fx_graph", "has the graph's name", ("name",)
)
STEPPING = FrameRead(_SYMBOLIC, "step", "logs a break after which the rest runs eagerly")
RUNNING = FrameRead(_SYMBOLIC, "run", "logs a break for which the whole frame runs eagerly")
BRANCHING = FrameRead(_SYMBOLIC, "inner", "has the value that a branch tests", ("value",))
TRACING_WHOLE = FrameRead(
    "torch._dynamo.variables.higher_order_ops",
    "speculate_subgraph",
    "names a function in which no break can resume; newer releases put that on the exception",
    ("description",),
)
SWALLOWING = FrameRead(_CONVERT, "__call__", "gives a frame up after an exception", ("frame", "soft_fail"))
SCREENING = FrameRead(
    _CONVERT, "__call__", "skips a frame for its file", ("frame", "is_skipfile", "has_started_execution")
)
SCREENING_CALLER = FrameRead(_CONVERT, "__call__", "skips a frame for its caller", ("frame", "prev_frame"))

# AOTAutograd and FX

PRINT_GRAPH = Hook("torch.fx:GraphModule.print_readable", "leads from a traced text to its graph", ("self",))
RUN_GRAPH = Hook(
    "torch._dynamo.backends.debugging:boxed_nop", "has the graphs that aot_eager runs", ("fx_g",)
)
EXECUTE_FX_CODE = Hook("torch.fx.graph_module:_exec_with_source", "sees graphs of no frame", ("src",))
PUBLISH_GRAPH = Hook("torch.fx._utils:LazyString", "sees lazy_format_graph_code, however it was imported")
PUBLISHING = FrameRead("torch.fx._utils", "lazy_format_graph_code", "has a backend's graph", ("name", "gm"))
LAZY_BACKWARD = Hook(
    "torch._functorch._aot_autograd.runtime_wrappers:compile_context",
    "encloses the compilation of a backward graph at its first call",
    ("context",),
)
TRACE_GRADIENT = Hook(
    "torch.fx.traceback:set_stack_trace", "has the line whose gradient is being traced", ("stack",)
)
AOT_MODULE = Hook("torch._dynamo.backends.common:aot_module_simplified", "has AOTAutograd's compilers")
COMPILE_AUTOGRAD = Hook(
    "torch._C._dynamo:compiled_autograd.set_autograd_compiler",
    "takes the numerics hooks off autograd's nodes before they are traced",
)

# Inductor

LOWER_GRAPH = Hook("torch._inductor.compile_fx:_compile_fx_inner", "begins and ends a lowering", ("gm",))
DEBUG_POINT = Hook("torch._inductor.debug:DebugContext.__getattr__", "has its graphs and IR", ("name",))
LOAD_WRAPPER = Hook(
    "torch._inductor.output_code:CompiledFxGraph.post_compile", "has each wrapper before it runs", ("self",)
)
BUILD_KERNEL = Hook(
    "torch._inductor.async_compile:AsyncCompile.cpp_pybinding", "builds kernels for gdb", ("source_code",)
)
ENTER_NODE = Hook("torch._inductor.scheduler:Scheduler.enter_context", "ties operations to calls", ("node",))
FLUSH_NODES = Hook("torch._inductor.scheduler:Scheduler.flush", "ties fused operations to their kernel")
PRINT_LOOP_BODY = Hook("torch._inductor.loop_body:LoopBodyBlock.debug_str", "prints IR without executing it")
PRINT_EXPRESSION = Hook("sympy:Expr.__str__", "prints each index expression once")
SHOW_EXPRESSION = Hook("sympy:Expr.__repr__", "prints each index expression once")
PRINT_FOR_DEVICE = Hook(
    "torch._inductor.scheduler:BaseSchedulerNode._debug_str_for_device",
    "keeps printing IR from running Triton's code generator",
)
WARN_OF_NODE = Hook("torch._inductor.scheduler:log.warning", "keeps printing IR from warning the user")
CAN_FUSE = Hook("torch._inductor.scheduler:Scheduler.can_fuse", "sees a fusion refused", ("node1", "node2"))
REFUSE_FUSION = Hook("torch._inductor.scheduler:WhyNoFuse.__call__", "has the reason for that")
COMPILE_CPP = Hook(
    "torch._inductor.codecache:_worker_compile_cpp", "times a kernel's build", ("cpp_builders",)
)

# Inductor's passes

PHASES = {
    kind: Hook(f"torch._inductor.compile_fx:_recursive_{name}_passes", "begins and ends a phase", ("gm",))
    for kind, name in (("pre_grad", "pre_grad"), ("joint", "joint_graph"), ("post_grad", "post_grad"))
}
ENTER_PASS = Hook(f"{_PASS}.__enter__", "begins a pass", ("self",))
LEAVE_PASS = Hook(f"{_PASS}.__exit__", "ends a pass", ("self",))
APPLY_GRAPH_PASS = Hook(f"{_PASS}.apply_graph_pass", "has a pass's function", ("self", "pass_fn"))
APPLY_MODULE_PASS = Hook(f"{_PASS}.apply_gm_pass", "has a pass's function", ("self", "pass_fn"))
PATTERNS = {
    kind: Hook(
        f"torch._inductor.pattern_matcher:{kind.title()}PatternEntry.apply",
        "sees a pattern match",
        ("self", "match", "graph"),
    )
    for kind in ("graph", "lowering", "replacement")
}

# Triton and CUDA graphs

_TUNER = "torch._inductor.runtime.triton_heuristics:CachingAutotuner"
LOAD_TRITON = Hook(
    "torch._inductor.async_compile:AsyncCompile.triton",
    "gives a kernel to Triton's interpreter",
    ("kernel_name", "source_code"),
)
BUILD_LEFT_OVER = Hook(
    "torch._inductor.async_compile:AsyncCompile._precompile_module_level_kernels",
    "keeps interpreted kernels from the compiler",
    ("scope",),
    optional=True,
)
TRITON_VERSION = Hook("torch.utils._triton:triton_hash_with_backend", "spares the interpreter a driver")
FIND_CPU_DRIVER = Hook("torch._inductor.runtime.triton_helpers:set_driver_to_cpu", "spares it a warning")
TIME_LAUNCH = Hook(f"{_TUNER}.bench", "has the time of each launch setting tried", ("self", "launcher"))
CHOOSE_LAUNCH = Hook(f"{_TUNER}.autotune_to_one_config", "sees the choice among them", ("self",))
REFINE_LAUNCH = Hook(f"{_TUNER}.coordinate_descent_tuning", "sees that choice refined", ("self",))
RANK_CHOICES = Hook(
    "torch._inductor.select_algorithm:AlgorithmSelectorCache.log_results",
    "has the time of each template and library routine tried",
    ("name", "input_nodes", "timings"),
)
SKIP_CUDA_GRAPH = Hook(
    "torch._inductor.cudagraph_utils:log_cudagraph_skip_and_bump_counter",
    "has the reason for running without CUDA graphs",
    ("msg",),
    is_imported=True,
)
SPLIT_CUDA_GRAPH = Hook(
    "torch._inductor.scheduler:Scheduler.should_partition", "sees what is left out of them", ("node",)
)
BEGIN_CAPTURE = Hook("torch.cuda:CUDAGraph.capture_begin", "stops the numerics checks")
END_CAPTURE = Hook("torch.cuda:CUDAGraph.capture_end", "lets them go on")

# Distributed

START_GROUP = Hook(
    "torch.distributed.distributed_c10d:_update_default_pg", "learns the rank late", optional=True
)

# Caches

READ_FX_CACHE = Hook(f"{_FX_CACHE}.iterate_over_candidates", "makes Inductor compile afresh")
READ_AOT_CACHE = Hook(f"{_AOT_CACHE}.iterate_over_candidates", "makes AOTAutograd compile afresh")
WRITE_FX_CACHE = Hook(f"{_FX_CACHE}._write_to_local_cache", "stores no entry twice", ("key", "content"))
WRITE_AOT_CACHE = Hook(f"{_AOT_CACHE}._write_to_local_cache", "stores no entry twice", ("key", "content"))
STORE_PRECOMPILED = Hook(
    "torch._dynamo.package:CompilePackage.add_guarded_code",
    "stores Dynamo's own code, not ours",
    ("dynamo_code",),
)
LOAD_PRECOMPILED = Hook("torch._dynamo.package:CompilePackage.install", "sees precompiled frames", ("self",))
RUN_AHEAD_OF_TIME = Hook(
    "torch._dynamo.aot_compile:AOTCompiledFunction.__call__", "sees code from aot_compile", optional=True
)
COMPILE_AHEAD_OF_TIME = Hook(
    "torch._dynamo.aot_compile:aot_compile_fullgraph",
    "begins and ends aot_compile",
    ("backend",),
    optional=True,
)
TRACE_AHEAD_OF_TIME = Hook(
    f"{_CONVERT}:compile_frame", "has the frame of aot_compile", ("code", "globals", "locals"), optional=True
)

AOT_COMPILING = FrameRead("torch._functorch.aot_autograd", "aot_module_simplified", "looks for a short cut")
INDUCTOR_COMPILING = FrameRead("torch._inductor.compile_fx", "_compile_fx_inner", "looks for a short cut")

# The function at which each stage of `--break-at` begins

STAGES = {
    "dynamo": Hook(f"{_CONVERT}:_compile", "gets a breakpoint"),
    "aot": Hook("torch._functorch.aot_autograd:aot_module_simplified", "gets a breakpoint"),
    "lowering": Hook("torch._inductor.graph:GraphLowering.run", "gets a breakpoint"),
    "scheduler": Hook("torch._inductor.scheduler:Scheduler.codegen", "gets a breakpoint"),
}


def entries() -> dict[str, Hook | FrameRead]:
    named = {name: value for name, value in globals().items() if isinstance(value, (Hook, FrameRead))}
    tables = {"STAGES": STAGES, "PHASES": PHASES, "PATTERNS": PATTERNS}
    return named | {f"{name}[{key}]": hook for name, table in tables.items() for key, hook in table.items()}
