"""Every observer, in the order in which a session calls them."""

OBSERVERS = (
    "dynascope.capture.dynamo.frames:Frames",
    "dynascope.capture.fx.graphs:Graphs",
    "dynascope.capture.inductor.caches:FreshCompiles",
    "dynascope.capture.inductor.stages:InductorStages",
    "dynascope.capture.logs:DebugLogs",
    "dynascope.capture.dynamo.transformed:TransformedFiles",
    "dynascope.builder.full_code:FullCode",
    "dynascope.capture.dynamo.earlier:EarlierFunctions",
    "dynascope.capture.dynamo.breaks:Breaks",
    "dynascope.capture.guards.recompiles:Recompiles",
    "dynascope.capture.timings:Timings",
    "dynascope.capture.fx.first_call:FirstCalls",
    "dynascope.numerics.observer:Numerics",
    "dynascope.capture.debugger.pauses:Pauses",
    "dynascope.capture.newer_torch:NewerTorch",
    "dynascope.capture.page:Page",  # Keep it last: it shows what the others have finished.
)
