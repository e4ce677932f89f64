"""The overview, the tree, guards and search."""

from dynascope.analysis.diagnosis import diagnose
from dynascope.explorer.report import write_report
from dynascope.recording import Writer, load
from dynascope.recording.model import Benchmark, CallBenchmark, Finding, KernelTime, NumericsCheck, Timing


def test_the_overview_gives_the_answers_of_why(open_page, training, expect, line_of):
    diagnosis = diagnose([training.dump])
    page = open_page(training.root)
    expect(page.locator(".tile").nth(2)).to_have_text("1graph break")
    expect(page.locator(".card h3")).to_contain_text(
        [diagnosis.breaks[0].cause, diagnosis.recompiles[0].cause]
    )
    expect(page.locator(".quote").first).to_have_text(f"training.py:{line_of('if x.sum()')}if x.sum() > 100:")

    widths = [bar.bounding_box()["width"] for bar in page.locator(".chart .bar").all()]
    times = list(diagnosis.seconds.values())
    assert len(widths) == len(times) > 2
    assert widths.index(max(widths)) == times.index(max(times))


def test_a_recompile_leads_to_its_guard_and_on_to_the_new_entry(open_page, training, expect):
    page = open_page(training.root)
    page.locator(".guard-link").click()
    guard = page.locator(".guard.chosen")
    expect(guard).to_be_in_viewport()
    expect(guard).to_contain_text("check_tensor(L['x']")
    expect(guard).to_contain_text("size=[3]")
    expect(guard.locator(".failed")).to_contain_text("[3] -> [5]")
    guard.get_by_role("link", name="entry 1").click()
    expect(page.locator('.pane[data-stage="captured"]')).to_contain_text("f32[5]")
    page.go_back()
    page.go_back()
    expect(page.locator("h1")).to_contain_text("Overview")


def test_guards_are_grouped_folded_and_filtered(open_page, training, expect):
    guards = training.recording.compilation("0/0").guards
    page = open_page(training.root, "#/guards?entry=0/0")
    expect(page.get_by_role("status")).to_have_text(f"{len(guards)} guards")
    expect(page.locator(".guards > details > summary b").first).to_have_text("a")
    assert 0 < page.locator(".guard").count() < len(guards) / 4

    page.get_by_label("Filter guards").fill("blocks[1].linear")
    wanted = [guard for guard in guards if "['1']._modules['linear']" in guard.subject]
    expect(page.locator(".guard")).to_have_count(len(wanted))
    page.reload()
    expect(page.get_by_role("status")).to_have_text(f"{len(wanted)} of {len(guards)} guards")


def test_symbols_show_the_line_that_pinned_them(torch, capture, open_page, expect):
    def unrolled(x, y):
        for _ in range(x.shape[0]):
            y = y * 2
        return y + 1 if y.shape[0] > 3 else y

    with capture() as run:
        torch.compile(unrolled, backend="eager", dynamic=True)(torch.ones(2), torch.ones(5, 5))
    page = open_page(run.root, "#/function?id=unrolled_0")
    page.get_by_role("link", name="2 symbols").click()
    pinned, shared = page.locator(".card").first, page.locator(".card").last
    expect(pinned.locator("h3")).to_contain_text("is x.shape[0]pinned to 2")
    expect(pinned.locator("tr").last).to_contain_text("for _ in range(x.shape[0]):")
    expect(shared.locator("h3")).to_contain_text("y.shape[0], y.shape[1]")
    expect(shared.locator("tr").last).to_contain_text("> 3")


def test_search_finds_source_graphs_and_kernels(open_page, training, expect):
    page = open_page(training.root)
    expect(page.locator("h1")).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.type("TANH")
    expect(page.locator("h1")).to_contain_text("TANH")
    expect(page.locator(".hits > details > summary b")).to_contain_text(
        ["training.py", "Captured graph", "Kernels"]
    )
    page.locator("details", has_text="Captured graph").locator("a.hit").last.click()
    expect(
        page.locator('.pane[data-stage="source"] .line.match', has_text="torch.tanh(mixed)")
    ).to_be_visible()

    page.get_by_label("Search").fill("(no such [text")
    expect(page.locator("h1")).to_contain_text("0 results")


def test_the_tree_leads_to_resume_functions_by_keyboard(open_page, training, expect):
    page = open_page(training.root)
    page.locator("nav").get_by_role("link", name="step", exact=True).focus()
    for key in ("ArrowDown", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("nav a span")).to_contain_text(
        ["Guards", "Transformed code", "__compiled_fn_", "resume #1 after line"]
    )
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text("step › Entry 0 › Guards")  # noqa: RUF001


def test_control_passes_from_a_graph_through_eager_code_to_the_next(open_page, training, expect):
    page = open_page(training.root, "#/function?id=step_0")
    first, second = (page.locator(".flow .box.kernel").nth(i) for i in (0, 1))
    eager = page.locator(".flow .box.eager", has_text="if x.sum() > 100:")
    assert first.bounding_box()["y"] < eager.bounding_box()["y"] < second.bounding_box()["y"]
    second.click()
    expect(page.locator('.pane[data-stage="captured"]')).to_contain_text(".cos()")


def test_the_theme_follows_the_system_until_it_is_switched(open_page, training, expect):
    page = open_page(training.root)
    page.emulate_media(color_scheme="dark")
    page.reload()
    expect(page.locator("h1")).to_be_visible()
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 23, 30)")
    page.keyboard.press("t")
    page.reload()
    expect(page.locator("h1")).to_be_visible()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_files_that_are_no_stage_can_be_read(open_page, training, expect):
    page = open_page(training.root, "#/files")
    expect(page.locator(".file a").first).to_have_text("full_code_for_step_0.py")
    expect(page.locator(".file", has_text="sources/training").locator(".dim")).to_have_text("training.py")
    graph = training.recording.graphs[0]
    page.locator("main summary", has_text=f"{graph.name} step, entry 0").click()
    expect(page.locator(".file", has_text=graph.stage("output_code", "backward").file)).to_contain_text(
        "Inductor's wrapperbackwardtakes breakpoints"
    )
    page.get_by_role("link", name="full_code_for_step_0.py").click()
    expect(page.locator(".listing")).to_contain_text("def step(blocks, a, b):")


def test_findings_and_timings_lead_to_their_kernel(open_page, copied, expect):
    recording = load(copied).recording
    graph = recording.graphs[0]
    kernel = next(k for k in graph.kernels if k.direction == "backward" and k.language == "cpp")
    recording.findings.append(
        Finding(
            "nan", "The first NaN", graph.name, "backward", kernels=[kernel.name], locations=kernel.locations
        )
    )
    recording.checks.append(NumericsCheck(graph.name, notes=["it draws random numbers"]))
    slow, fast = Timing(3e-3, 2e-3, 4e-3), Timing(1.2e-3, 1e-3, 2e-3)
    recording.benchmarks.append(
        Benchmark(graph.name, "backward", slow, fast, [KernelTime(kernel.name, 6e-4, 0.5)])
    )
    recording.call_benchmarks.append(CallBenchmark("step", slow, None, 2e-5))
    Writer(copied, recording).save()

    page = open_page(write_report(copied))
    for text in (
        "The first NaN",
        "it draws random numbers",
        "2.50\N{MULTIPLICATION SIGN}",
        "20.0 µs in guards",
        "50.0%",
    ):
        expect(page.locator("main")).to_contain_text(text)
    page.locator(".card").get_by_role("link", name=kernel.name).click()
    expect(page.locator(".heading.chosen")).to_contain_text(kernel.name)
    expect(page.locator(".heading.chosen")).to_contain_text("50% of the graph's time")


def test_many_findings_leave_the_overview_within_reach(open_page, copied, expect):
    recording = load(copied).recording
    recording.findings += [
        Finding("nan", f"Operator {number} made NaN", graph.name, stage="eager")
        for number in range(5)
        for graph in recording.graphs[:2]
    ]
    Writer(copied, recording).save()

    page = open_page(write_report(copied))
    expect(page.locator(".tile", has_text="wrong")).to_have_text("5wrong numbers")
    cards = page.locator(".card.bad")
    expect(cards).to_have_count(3)
    expect(cards.first).to_contain_text("Your program, in eager mode too")
    page.get_by_text("2 more findings").click()
    expect(cards).to_have_count(5)
    page.get_by_text("The same in 1 more graph").first.click()
    cards.first.locator(".card").get_by_role("link", name=recording.graphs[1].name).click()
    expect(page.locator('.pane[data-stage="captured"]')).to_contain_text(recording.graphs[1].name)


RANK_PROGRAM = """
    import os, torch, dynascope

    @torch.compile(backend="eager")
    def f(x):
        return x.sin() if os.environ["RANK"] == "0" else x.cos()

    with dynascope.prepare_debug("dump"):
        f(torch.ones(2))
"""


def test_the_last_rank_to_end_writes_a_page_with_a_rank_selector(
    torch, run_script, tmp_path, open_page, expect
):
    for rank in "01":
        assert not (tmp_path / "dump/index.html").exists()
        run_script(RANK_PROGRAM, env={"RANK": rank, "WORLD_SIZE": "2"})
        assert (tmp_path / f"dump/rank_{rank}/index.html").exists()

    page = open_page(tmp_path / "dump")
    expect(page.locator(".card h3")).to_have_text("rank 1 compiled differently from rank 0")
    expect(page.locator("nav h2").first).to_have_text("Compiled on rank 0")
    page.get_by_role("link", name="Stages").click()
    captured = page.locator('.pane[data-stage="captured"]')
    expect(captured).to_contain_text("= l_x_.sin()")
    page.get_by_label("Rank").select_option("rank_1")
    expect(captured).to_contain_text("= l_x_.cos()")
    page.locator("nav").get_by_role("link", name="Guards").click()
    expect(page.get_by_label("Rank")).to_have_value("rank_1")


def test_an_entry_gives_its_verdict_and_leads_to_its_literal_text_and_bytecode(open_page, training, expect):
    page = open_page(training.root, "#/function?id=step_0")
    card = page.locator(".card").first
    expect(card).to_contain_text("proven to do what the bytecode does")
    card.get_by_role("link", name="literal text").click()
    expect(page.locator('.pane[data-stage="literal"]')).to_contain_text("graph_out_0")
    expect(page.locator('.pane[data-stage="transformed"]')).not_to_contain_text("graph_out_0")
    page.get_by_role("link", name="code proven").click()
    expect(page.locator('.pane[data-stage="new_bytecode"]')).to_contain_text("LOAD_GLOBAL")


def test_an_entry_that_is_not_proven_says_why(open_page, copied, expect):
    recording = load(copied).recording
    code = recording.compilations[0].transformed
    code.verdict, code.literal = "not proven: <b>at offset 8</b>", []
    Writer(copied, recording).save()
    page = open_page(write_report(copied), "#/function?id=step_0")
    card = page.locator(".card").first
    expect(card).to_contain_text("the readable text is not proven: <b>at offset 8</b>")
    card.get_by_role("link", name="bytecode").click()
    expect(page.locator('.pane[data-stage="transformed"]')).to_contain_text("This is the literal text")
