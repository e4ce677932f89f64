"""Makes Inductor write, and Triton build, code for a GPU that is not there. No kernel runs.

    python simulated_cuda.py FOLDER [CASE...]

It needs a CUDA build of torch, and leaves one dump for each case. wrappers/ holds some of its output.
"""

import sys
from types import SimpleNamespace

import torch
import torch.utils._triton
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

import dynascope


@triton.jit
def doubling(source, target, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, 2 * tl.load(source + at, mask=at < count), mask=at < count)


@torch.library.custom_op("simulated::unsafe", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def unsafe(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


unsafe.register_fake(torch.empty_like)


def plain(x, w):
    product = x.relu() @ w
    return product.exp().sum(1)


def users(x, w):
    wave = x.sin()
    out = torch.empty_like(x)
    doubling[(64,)](wave, out, x.numel(), BLOCK=128)
    return out + 1


def partitioned(x, w):
    before = x.sin() @ w
    middle = unsafe(before)
    return middle.cos()


def side_by_side(x, w):
    first = x.sin()
    second = w.cos()
    return first, second


def templated(x, w):
    product = x @ w
    return product.relu()


TEMPLATE = {
    "max_autotune_gemm": True,
    "max_autotune_gemm_backends": "TRITON",
    "test_configs.max_mm_configs": 1,
}
CASES = {
    "plain": (plain, {}),
    "users": (users, {}),
    "partitioned": (partitioned, {"triton.cudagraphs": True, "graph_partition": True}),
    "combo": (side_by_side, {"combo_kernels": True, "benchmark_combo_kernel": False}),
    "multi": (plain, {"triton.multi_kernel": 1}),
    "template": (templated, {**TEMPLATE, "benchmark_epilogue_fusion": False}),
}


def pretend():
    sizes = dict.fromkeys(("shared_memory_per_block_optin", "shared_memory_per_multiprocessor"), 227 << 10)
    card = SimpleNamespace(name="simulated", gcnArchName="simulated", major=9, minor=0, warp_size=32, **sizes)
    card.multi_processor_count, card.regs_per_multiprocessor = 132, 1 << 16
    card.max_threads_per_multi_processor, card.max_threads_per_block = 2048, 1024
    card.total_memory, card.L2_cache_size, card.shared_memory_per_block = 80 << 30, 50 << 20, 48 << 10
    driver = SimpleNamespace(get_current_target=lambda: GPUTarget("cuda", 90, 32), get_current_device=int)
    triton.runtime.driver.set_active(driver)
    torch.utils._triton.has_triton = lambda **_: True
    torch.cuda.get_device_properties, torch.cuda.current_device = lambda device=None: card, int

    from torch._dynamo.device_interface import CudaInterface
    from torch._inductor import config
    from torch._inductor.runtime import triton_helpers, triton_heuristics

    for name, module in list(sys.modules.items()):
        if name.startswith("torch.") and "has_triton" in vars(module):
            module.has_triton = torch.utils._triton.has_triton
    CudaInterface.current_device = staticmethod(int)
    CudaInterface.Worker.get_device_properties = staticmethod(torch.cuda.get_device_properties)
    triton_helpers.set_driver_to_gpu = lambda: None
    triton_heuristics.CachingAutotuner.precompile = lambda self, *_, **__: self._precompile_worker()
    config.use_static_cuda_launcher, config.shape_padding, config.compile_threads = False, False, 1


def capture(folder, function, options, device_is_real):
    from torch._inductor.compile_fx import compile_fx
    from torch._subclasses import FakeTensorMode

    def compile_only(gm, inputs):
        compile_fx(gm, inputs, config_patches=options)
        values = [node.meta["example_value"] for node in gm.graph.output_node().args[0]]
        return lambda *_: [torch.empty(tuple(value.shape), device="cuda:0") for value in values]

    torch.compiler.reset()
    how = {"options": options} if device_is_real else {"backend": compile_only}
    tensors = torch.no_grad() if device_is_real else FakeTensorMode(allow_non_fake_inputs=True)
    with dynascope.prepare_debug(folder), tensors:
        torch.compile(function, **how)(
            torch.ones(128, 64, device="cuda:0"), torch.ones(64, 64, device="cuda:0")
        )


if __name__ == "__main__":
    if not (is_real := torch.cuda.is_available()):
        pretend()
    for case in sys.argv[2:] or CASES:
        capture(f"{sys.argv[1]}/{case}", *CASES[case], is_real)
