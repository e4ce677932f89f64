import pytest

torch = pytest.importorskip("torch")


def cheaper_activation(graph):
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.relu.default):
        node.target = torch.ops.aten.abs.default


def layer(x):
    hidden = x * 2
    active = hidden.relu()
    return active.view(2, 2) + 1


def test_from_a_custom_pass_to_its_diff_and_on_to_the_source(capture, open_page, expect):
    with capture(passes=True) as run:
        torch.compile(layer, options={"post_grad_custom_post_pass": cheaper_activation})(torch.ones(4))
    page = open_page(run.root)
    page.get_by_role("main").get_by_role("link", name="layer", exact=True).click()
    page.get_by_role("main").get_by_role("link", name="Passes", exact=True).click()
    passes = page.get_by_role("navigation", name="Passes")
    passes.get_by_role("link", name="between passes").first.click()
    expect(page.locator(".diff-row.rewritten code.new")).to_contain_text("aten.reshape")
    passes.get_by_role("link", name="cheaper_activation").click()
    row = page.locator(".diff-row.rewritten")
    expect(row.locator("code.old")).to_contain_text("aten.relu.default")
    expect(row.locator("code.new")).to_contain_text("aten.abs.default")
    row.get_by_role("link").first.click()
    expect(page.locator(".line.chosen").first).to_contain_text("active = hidden.relu()")
