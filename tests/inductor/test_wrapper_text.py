"""Reading a wrapper of the kind that Inductor writes for an accelerator. It needs neither one, nor torch."""

from dynascope.parsers.wrapper import Wrapper

TEXT = """\
triton_poi_fused_sin_0 = async_compile.triton('triton_poi_fused_sin_0', '''
import triton

@triton.jit
def triton_poi_fused_sin_0(in_ptr0, out_ptr0, xnumel, XBLOCK : tl.constexpr):
    tl.device_print("a\\\\n")
''', device_str='cuda')
multi_kernel_0 = async_compile.multi_kernel('multi_kernel_0', [triton_poi_fused_sin_0])

def partition_0(args):
    with torch.cuda._DeviceGuard(0):
        triton_poi_fused_sin_0.run(arg0_1, buf0, 8, stream=stream0)

class Runner:
    def call(self, args):
        with torch.cuda._DeviceGuard(0):
            buf0 = empty_strided_cuda((8, ), (1, ), torch.float32)
            triton_poi_fused_sin_0.run(arg0_1, buf0,
                                       8, stream=stream0)
            buf1 = extern_kernels.convolution(buf0, arg1_1)
            triton_poi_fused_sin_0.run(buf1, buf2, 8, stream=stream0)
"""


def test_a_triton_kernel_is_python_source():
    definition = Wrapper(TEXT).definitions["triton_poi_fused_sin_0"]
    assert (definition.language, definition.suffix, definition.built_alone) == ("triton", "py", False)
    assert definition.source.endswith('tl.device_print("a\\n")\n')
    compile(definition.source, "kernel", "exec")


def test_calls_are_found_by_function_and_in_order():
    wrapper, name = Wrapper(TEXT), "triton_poi_fused_sin_0"
    assert wrapper.kernel_calls() == [
        ("partition_0", name),
        ("call", name),
        ("call", "extern_kernels.convolution"),
        ("call", name),
    ]
    assert [wrapper.take_call("call", name) for _ in range(3)] == [[18, 19], [21], []]
    assert wrapper.take_call("partition_0", name) == [12]
