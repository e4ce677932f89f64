"""The page of a TORCH_TRACE log, and the timeline."""

import json

import pytest
from diagnosing.support import command
from logs import writing


@pytest.fixture
def imported(tmp_path):
    (tmp_path / "trace.log").write_text(writing.log())
    assert command("import", tmp_path / "trace.log", "-o", tmp_path / "dump").status == 0
    return tmp_path / "dump"


def test_from_a_quoted_line_to_its_triton_kernel_and_back(open_page, imported, expect):
    page = open_page(imported, "#/panes?entry=0/0")
    source, kernels = (page.locator(f'.pane[data-stage="{stage}"]') for stage in ("source", "kernels"))
    expect(source).to_contain_text("Only the lines that the log quotes")
    source.locator(".line", has_text="x.sin()").click()
    expect(kernels.locator(".heading.match b")).to_have_text(["triton_poi_fused_sin_0"])
    kernels.locator(".line", has_text="tl.store").click()
    expect(source.locator(".line.match")).to_have_text(["y = x.sin()"])
    expect(page.locator("#tree")).not_to_contain_text("Transformed code")


def test_the_timeline_zooms_and_exports(open_page, imported, expect):
    page = open_page(imported)
    page.get_by_role("link", name="Timeline").click()
    bars = page.locator(".timeline .bar")
    expect(bars).to_have_text(["step: dynamo", "inductor_compile"] * 2)
    outer, inner = (bars.nth(index).bounding_box() for index in (0, 1))
    assert inner["width"] == pytest.approx(outer["width"] / 2, abs=2) and inner["y"] > outer["y"]
    bars.nth(3).click()
    expect(page.locator("dl")).to_contain_text("step, entry 1")
    expect(bars).to_have_count(2)

    with page.expect_download() as saved:
        page.get_by_role("button", name="Export for Perfetto").click()
    events = [
        event for event in json.loads(saved.value.path().read_text())["traceEvents"] if event["ph"] == "X"
    ]
    assert sorted((event["ts"] % 10**8, event["dur"], event["name"]) for event in events)[:2] == [
        (0, 4_000_000, "dynamo"),
        (1_000_000, 2_000_000, "inductor_compile"),
    ]
