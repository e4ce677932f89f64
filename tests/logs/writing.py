"""Writes small logs in torch's format, for tests that need no torch. test_like_capture.py has real ones."""

import hashlib
import json

MODEL = "/job/model.py"
TORCH = "/env/site-packages/torch"
SOURCE = "def step(x):\n    y = x.sin()\n    print(y)\n    return y * 2\n"

GRAPH = """class GraphModule(torch.nn.Module):
    def forward(self, L_x_: "f32[{n}][1]cuda:0"):
        l_x_ = L_x_

         # File: {file}:2 in step, code: y = x.sin()
        y: "f32[{n}][1]cuda:0" = l_x_.sin();  l_x_ = None
        return (y,)
"""
POST_GRAD = """class <lambda>(torch.nn.Module):
    def forward(self, arg0_1: "f32[{n}][1]cuda:0"):
         # File: {file}:2 in step, code: y = x.sin()
        sin: "f32[{n}][1]cuda:0" = torch.ops.aten.sin.default(arg0_1);  arg0_1 = None
        return (sin,)
"""
WRAPPER = """# AOT ID: ['0_inference']
# Topologically Sorted Source Nodes: [y], Original ATen: [aten.sin]
# Graph fragment:
#   %sin : [num_users=1] = call_function[target=torch.ops.aten.sin.default](args = (%arg0_1,), kwargs = {})
triton_poi_fused_sin_0 = async_compile.triton('triton_poi_fused_sin_0', '''
@triton.jit
def triton_poi_fused_sin_0(in_ptr0, out_ptr0):
    tl.store(out_ptr0, tl_math.sin(tl.load(in_ptr0)))
''', device_str='cuda')

def call(args):
    with torch.cuda._DeviceGuard(0):
        # Topologically Sorted Source Nodes: [y], Original ATen: [aten.sin]
        stream0 = get_raw_stream(0)
        triton_poi_fused_sin_0.run(arg0_1, buf0, stream=stream0)
    return (buf0, )
"""
GUARDS = """
TREE_GUARD_MANAGER:
+- RootGuardManager
| +- GLOBAL_STATE: ___check_global_state()
| +- GuardManager: source=L['x'], accessed_by=FrameLocalsGuardAccessor(key='x', framelocals_idx=0)
| | +- TENSOR_MATCH: check_tensor(L['x'], Tensor, DispatchKeySet(CUDA), torch.float32, device=0, \
requires_grad=False, size=[{n}], stride=[1])  # y = x.sin()  # {short}:2 in step
{more}"""
BREAK = """Graph break in user code at {file}:3
Graph Break Reason: Failed to trace builtin operator
  Explanation: Dynamo does not know how to trace builtin operator `print`

  Developer debug context: builtin print [] False

User code traceback:
  File "{file}", line 3, in step
    print(y)
"""


def record(kind, data=None, payload=None, *, id=None, pid=7, **more):
    header = {kind: {} if data is None else data, **more}
    if id:
        frame, number = map(int, id.split("/"))
        header |= {"frame_id": frame, "frame_compile_id": number, "attempt": 0}
    if payload is not None:
        header["has_payload"] = hashlib.md5(payload.encode()).hexdigest()
    lines = "".join(f"\n\t{line}" for line in payload.split("\n")) if payload is not None else ""
    return f"V1225 15:02:14.475000 {pid} torch/_dynamo/utils.py:1] {json.dumps(header)}{lines}\n"


def artifact(name, payload, **options):
    return record("artifact", {"name": name, "encoding": "string"}, payload, **options)


def phase(name, ph, second, **options):
    event = {"name": name, "ts": 1e6 * (1_700_000_000 + second), "args": {}, "ph": ph}
    return record("chromium_event", {}, json.dumps(event, indent=0), **options)


def log(file=MODEL, *, cache="miss", collectives=(), guard="", **options):
    """A function with one graph break and one Triton kernel, compiled for 4 elements and then for 5."""
    text = record("str", [f"{TORCH}/_dynamo/eval_frame.py", 0], **options) + record(
        "str", [file, 1], **options
    )
    for number, n in enumerate((4, 5)):
        at = {"id": f"0/{number}", **options}
        text += phase("dynamo", "B", 10 * number, **at)
        if number:
            reason = "0/0: tensor 'x' size mismatch at index 0. expected 4, actual 5"
            text += artifact("recompile_reasons", json.dumps([reason]), **at)
        text += record("dynamo_start", {"stack": [{"line": 1, "name": "step", "filename": 1}]}, **at)
        tensor = {"id": 0, "describer_id": 0, "dtype": "torch.float32", "size": [n], "stride": [1]}
        text += record("describe_tensor", {**tensor, "device": "device(type='cuda', index=0)"}, **at)
        text += record("describe_source", {"id": 0, "describer_id": 0, "source": "L['x']"}, **at)
        text += artifact("dynamo_graph_break_reason", BREAK.format(file=file), **at)
        text += record("dynamo_output_graph", {}, GRAPH.format(file=file, n=n), **at)
        text += phase("inductor_compile", "B", 10 * number + 1, **at)
        text += artifact("after_post_grad_graph", POST_GRAD.format(file=file, n=n), **at)
        text += record("inductor_output_code", {}, WRAPPER, **at)
        text += artifact("inductor_collective_schedule", json.dumps(collectives), **at)
        text += artifact(f"fx_graph_cache_{cache}", json.dumps({"key": "abc", "cache_state": cache}), **at)
        text += phase("inductor_compile", "E", 10 * number + 3, **at)
        text += record("dynamo_cpp_guards_str", {}, GUARDS.format(n=n, short=file[1:], more=guard), **at)
        metrics = {"co_name": "step", "dynamo_cumulative_compile_time_us": 4_000_000, "cache_size": number}
        text += record("compilation_metrics", {**metrics, "dynamo_config": '{"recompile_limit": 8}'}, **at)
        text += phase("dynamo", "E", 10 * number + 4, **at)
    return text
