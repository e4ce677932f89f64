import subprocess
import sys
from pathlib import Path

import pytest


def test_from_a_source_line_to_a_kernels_line_and_its_ptx(torch, tmp_path, open_page, expect):
    if not torch.version.cuda:
        pytest.skip("only on a CUDA build of torch")
    subprocess.run(
        [sys.executable, Path(__file__).parents[1] / "gpu/simulated_cuda.py", tmp_path, "plain"], check=True
    )
    page = open_page(tmp_path / "plain", "#/panes?entry=0/0&show=source,kernels,ptx")
    source, kernels, ptx = (
        page.locator(f'.pane[data-stage="{key}"]') for key in ("source", "kernels", "ptx")
    )
    expect(kernels.locator(".heading").first).to_contain_text("XBLOCK=")
    kernels.locator(".line", has_text="tl.store(").first.click()
    expect(source.locator(".line.match", has_text="x.relu() @ w")).to_be_visible()
    expect(ptx.locator(".line.match", has_text="st.global").first).to_be_visible()
    expect(ptx.locator(".line.match", has_text="ld.global")).to_have_count(0)
