"""Every observer, in the order in which a session calls them."""

OBSERVERS = (
    "dynascope.capture.frames:Frames",
    "dynascope.capture.graphs:Graphs",
    "dynascope.capture.inductor.caches:FreshCompiles",
    "dynascope.capture.inductor.stages:InductorStages",
    "dynascope.capture.logs:DebugLogs",
    "dynascope.capture.transformed:TransformedFiles",
    "dynascope.capture.full_code:FullCode",
    "dynascope.capture.earlier:EarlierFunctions",
    "dynascope.capture.breaks:Breaks",
    "dynascope.capture.recompiles:Recompiles",
    "dynascope.capture.timings:Timings",
    "dynascope.capture.first_call:FirstCalls",
    "dynascope.capture.numerics:Numerics",
    "dynascope.capture.pauses:Pauses",
    "dynascope.capture.newer_torch:NewerTorch",
    "dynascope.capture.page:Page",  # Keep it last: it shows what the others have finished.
)
