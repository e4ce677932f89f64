"""Every observer, in the order in which a session calls them. Importing this module imports torch."""

from dynascope.capture.cache_keys import CacheKeys
from dynascope.capture.caches import Caches
from dynascope.capture.debugger.pauses import Pauses
from dynascope.capture.dynamo.ahead_of_time import AheadOfTime
from dynascope.capture.dynamo.breaks import Breaks
from dynascope.capture.dynamo.earlier import EarlierFunctions
from dynascope.capture.dynamo.frames import Frames
from dynascope.capture.dynamo.loops import Loops
from dynascope.capture.dynamo.precompiled import Precompiled
from dynascope.capture.dynamo.transformed import TransformedFiles
from dynascope.capture.dynamo.values import RuntimeValues
from dynascope.capture.exceptions import Exceptions
from dynascope.capture.exports import Exports
from dynascope.capture.fx.first_call import FirstCalls
from dynascope.capture.fx.graphs import Graphs
from dynascope.capture.fx.published import PublishedGraphs
from dynascope.capture.fx.saved import Saved
from dynascope.capture.guards.recompiles import Recompiles
from dynascope.capture.inductor.cuda_graphs import CudaGraphs
from dynascope.capture.inductor.slow_steps import SlowSteps
from dynascope.capture.inductor.stages import InductorStages
from dynascope.capture.logs import DebugLogs
from dynascope.capture.newer_torch import NewerTorch
from dynascope.capture.observer import Observer
from dynascope.capture.page import Page
from dynascope.capture.passes.observer import Passes
from dynascope.capture.symbols import Symbols
from dynascope.capture.timeline import Timeline
from dynascope.capture.trace import Trace
from dynascope.numerics.observer import Numerics
from dynascope.profiling.observer import Profiling

OBSERVERS: tuple[type[Observer], ...] = (
    Trace,
    Timeline,
    Frames,
    AheadOfTime,
    Graphs,
    PublishedGraphs,
    Loops,
    Saved,
    Caches,
    CacheKeys,
    InductorStages,
    CudaGraphs,
    Passes,
    SlowSteps,
    DebugLogs,
    TransformedFiles,
    EarlierFunctions,
    Precompiled,
    RuntimeValues,
    Breaks,
    Exports,
    Exceptions,
    Recompiles,
    Symbols,
    FirstCalls,
    Profiling,  # Its probes lie inside the numerics watches.
    Numerics,
    Pauses,
    NewerTorch,
    Page,
)
