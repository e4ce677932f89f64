import json

import pytest

torch = pytest.importorskip("torch")


def step(x, w):
    hidden = (x.sin() @ w).tanh()
    torch._dynamo.graph_break()
    return hidden.sum()


@pytest.fixture(scope="module")
def profiled(capture_into, tmp_path_factory):
    with capture_into(tmp_path_factory.mktemp("profiled"), profile=True) as run:
        for _ in range(6):
            torch.compile(step)(torch.ones(64, 64), torch.ones(64, 64, requires_grad=True)).backward()
    return run


def test_from_the_overview_to_a_step_and_its_export(profiled, open_page, expect):
    page = open_page(profiled.root)
    expect(page.get_by_role("heading", name="of step's time is")).to_be_visible()
    page.get_by_role("link", name="The whole profile").click()
    page.locator(".timeline").get_by_role("button", name="backward", exact=True).click()
    expect(page.get_by_role("link", name="Zoom out")).to_be_visible()
    expect(page.get_by_role("row", name="step, entry 0")).to_contain_text("5")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export for Perfetto").click()
    names = {event["name"] for event in json.loads(download.value.path().read_text())["traceEvents"]}
    assert {"step", "backward", "guards", "eager code at the graph break", "extern_kernels.mm"} <= names


def test_lines_are_shaded_and_kernels_say_why_they_end(profiled, open_page, expect):
    page = open_page(profiled.root, "#/panes?entry=0/0&show=source,kernels")
    expect(page.locator(".line.hot", has_text="hidden = ")).to_contain_text("%")
    expect(page.locator(".line.hot", has_text="def step")).to_have_count(0)
    page.get_by_text("Why fusion ends here").first.click()
    expect(page.get_by_text("extern_kernels.mm is a library call").first).to_be_visible()


def test_memory_leads_to_its_lines(profiled, open_page, expect):
    page = open_page(profiled.root)
    page.get_by_role("link", name="Memory").click()
    expect(page.get_by_role("heading", name="32.0 KiB saved for backward")).to_be_visible()
    page.locator(".cost a.place").first.click()
    expect(page.locator(".line.chosen").first).to_contain_text("hidden = ")
