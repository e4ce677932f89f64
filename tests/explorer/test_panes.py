"""Clicking from one stage to its counterparts."""

import re

import pytest


def pane(page, stage):
    return page.locator(f'.pane[data-stage="{stage}"]')


def lit(page, stage):
    """The text of a pane's highlighted lines."""
    return "\n".join(pane(page, stage).locator(".line.match code").all_text_contents())


def click_line(page, stage, text):
    pane(page, stage).locator(".line", has_text=text).first.click()


@pytest.fixture
def panes(open_page, training):
    return lambda show: open_page(training.root, f"#/panes?entry=0/0&show={show}")


def test_from_a_source_line_to_its_kernel_and_back(open_page, training, expect, line_of):
    page = open_page(training.root)
    page.locator("tr", has_text="step").get_by_role("link", name="Stages").click()
    click_line(page, "source", "torch.tanh(mixed)")

    kernels = training.recording.graphs[0].kernels
    fused = {k.callee for k in kernels if k.direction == "forward" and "aten.tanh.default" in k.operators}
    headings = pane(page, "kernels").locator(".heading.match")
    assert fused and set(headings.locator("b").all_text_contents()) == fused
    expect(headings.first).to_be_in_viewport()
    assert "tanh" in lit(page, "captured") and "abs" not in lit(page, "captured")

    pane(page, "kernels").locator(".heading", has_text="cpp_fused_abs_add_div").first.click()
    expect(pane(page, "source").locator(".line.match")).to_have_text(["    x = a / (torch.abs(a) + 1)"])
    expect(pane(page, "source").locator(".line.match")).to_be_in_viewport()
    expect(page.locator(".trail")).to_contain_text(f"training.py:{line_of('torch.abs')}")


@pytest.mark.parametrize(
    ("stage", "there", "unrelated"),
    [
        ("bytecode", "abs", "sum"),
        ("transformed", "__compiled_fn_", "def "),
        ("captured", "torch.abs", "tanh"),
        ("joint", "aten.sign", "tanh"),
        ("forward", "aten.abs", "tanh"),
        ("backward", "aten.sign", "tanh"),
        ("post_grad", "aten.abs", "tanh"),
        ("post_grad.backward", "aten.sign", "tanh"),
        ("ir_pre_fusion", "ops.abs", "ops.tanh"),
        ("ir_post_fusion", "ops.abs", "ops.tanh"),
        ("output_code", "cpp_fused_abs_add_div", "addmm("),
        ("kernels.backward", "sign", "extern_kernels"),
    ],
)
def test_every_stage_is_linked_both_ways(panes, stage, there, unrelated):
    page = panes(f"source,{stage}")
    click_line(page, "source", "torch.abs(a)")
    found = lit(page, stage)
    assert there in found and unrelated not in found

    pane(page, stage).locator(".line.match", has_text=there).last.click()
    assert "torch.abs(a)" in lit(page, "source")


def test_a_node_matches_its_own_layer_only(panes):
    page = panes("captured,post_grad")
    pane(page, "captured").locator(".line", has_text="= torch.tanh(").last.click()
    assert re.findall(r"(\w+): ", lit(page, "post_grad")) == ["tanh_1"]


def test_decompiled_code_and_its_bytecode(panes):
    page = panes("new_bytecode,transformed")
    click_line(page, "new_bytecode", "__compiled_fn_")
    assert " = __compiled_fn_" in lit(page, "transformed")
    assert pane(page, "transformed").get_by_role("link").count() == 2  # Each branch's resume function.
    pane(page, "transformed").locator(".line", has_text="__resume_at").last.locator("code").click()
    assert "RETURN_VALUE" in lit(page, "new_bytecode") and "__compiled_fn_" not in lit(page, "new_bytecode")


def test_a_line_after_the_break_leads_to_the_resume_function(panes, expect):
    page = panes("source,captured")
    expect(pane(page, "source").locator(".line", has_text="if x.sum()")).to_contain_text("graph break")
    click_line(page, "source", "x.cos()")
    expect(page.locator("h1")).to_contain_text("step (after line")
    assert ".cos()" in lit(page, "captured")


def test_an_address_restores_the_view_and_back_undoes_a_click(panes, open_page, training, expect):
    page = panes("source,captured")
    click_line(page, "source", "torch.abs(a)")
    pane(page, "captured").get_by_label("Stage").select_option("backward")
    click_line(page, "source", "torch.tanh(mixed)")

    again = open_page(training.root, "#" + page.url.partition("#")[2])
    expect(again.locator(".line.chosen")).to_contain_text("torch.tanh(mixed)")
    assert lit(again, "backward") == lit(page, "backward") != ""

    page.go_back()
    expect(page.locator(".line.chosen")).to_contain_text("torch.abs(a)")
    page.go_back()
    expect(pane(page, "captured")).to_be_visible()
    page.go_forward()
    expect(pane(page, "backward")).to_be_visible()


def test_panes_are_added_and_closed(panes, expect):
    page = panes("source,captured")
    page.get_by_role("button", name="+ Pane").click()
    expect(page.locator(".pane")).to_have_count(3)
    pane(page, "source").get_by_label("Close this pane").click()
    pane(page, "captured").get_by_label("Close this pane").click()
    expect(page.locator(".pane")).to_have_count(1)


def test_the_keyboard_moves_the_selection_and_between_panes(panes, expect):
    page = panes("source,captured")
    click_line(page, "source", "mixed = self.linear(x)")
    page.keyboard.press("ArrowDown")
    expect(page.locator(".line.chosen")).to_contain_text("torch.tanh(mixed)")
    page.keyboard.press("]")
    page.keyboard.press("j")
    expect(pane(page, "captured").locator(".line.chosen")).to_contain_text("torch.tanh(")


def test_a_picture_folds_by_module_and_is_linked(panes, expect):
    page = panes("source,captured~picture")
    box = page.locator(".box.operator", has_text="abs").first
    expect(box).to_contain_text("float32[2, 4]")
    box.click()
    assert lit(page, "source").strip() == "x = a / (torch.abs(a) + 1)"

    click_line(page, "source", "torch.tanh(mixed)")
    expect(page.locator(".box.match .label")).to_have_text(["tanh", "mul", "tanh", "mul"])
    page.locator(".box.module.open .label", has_text="blocks.0").click()
    expect(page.locator(".box.match .label")).to_have_text(["▸ blocks.0", "tanh", "mul"])


def test_a_picture_pans_and_zooms(panes):
    page = panes("captured~picture")
    box = page.locator(".box.operator", has_text="abs").first
    before = box.bounding_box()
    page.mouse.move(before["x"] + 5, before["y"] + 5)
    page.mouse.down()
    page.mouse.move(before["x"] + 65, before["y"] + 45, steps=4)
    page.mouse.up()
    after = box.bounding_box()
    assert (after["x"] - before["x"], after["y"] - before["y"]) == pytest.approx((60, 40), abs=1.5)
    assert page.locator(".box.chosen").count() == 0  # A drag is no click.
    page.get_by_label("Zoom in").click()
    assert box.bounding_box()["width"] == pytest.approx(before["width"] * 1.25, rel=0.03)


def test_fused_operators_are_grouped_by_kernel(panes, expect):
    page = panes("source,kernels~picture")
    group = page.locator("g:has(> .box.kernel)", has_text="cpp_fused_abs_add_div").first
    expect(group.locator(".box.operator .label")).to_have_text(["abs", "add", "div"])
