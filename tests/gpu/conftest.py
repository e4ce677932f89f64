"""These tests run on the CPU, with Triton's interpreter or a stand-in, unless `make test-gpu` names a GPU."""

import os

import pytest


@pytest.fixture(scope="session")
def device():
    return os.environ.get("DYNASCOPE_TEST_DEVICE", "cpu")


@pytest.fixture(scope="session")
def interpreting(device):
    """The options under which this device's kernels are Triton's, and interpreted."""
    pytest.importorskip("triton")
    return {"triton_on_cpu": True} if device == "cpu" else {"debug_kernels": True}


@pytest.fixture
def matmul(torch):
    """CUDA's settings for matrix products, which are put back afterwards."""
    settings = torch.backends.cuda.matmul
    before = settings.allow_tf32
    yield settings
    settings.allow_tf32 = before
