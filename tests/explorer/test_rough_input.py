"""Markup in the user's text, damaged dumps, wrong addresses and graphs of any shape."""

import json
import random
import runpy

import pytest

import dynascope
from dynascope.explorer import payload
from dynascope.explorer.report import write_report
from dynascope.recording import Recording, Writer
from dynascope.recording.model import Compilation, Function, Graph, Node, Stage

MARKUP = """</script><img src=x onerror=alert(1)><!--"'&amp;${x}$script"""
PROGRAM = f"""
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.add_module("<b>'x", torch.nn.Tanh())

    def forward(self, x, mode):
        x = getattr(self, "<b>'x")(x) + len(mode)  # {MARKUP}
        print(end=mode[:0])  # {MARKUP}
        return x * 2

Net.forward.__code__ = Net.forward.__code__.replace(co_name={MARKUP!r})
"""

# Follows every link that can be reached, with all folds open, and returns the text that it saw.
CRAWL = """async () => {
  const pause = () => new Promise((done) => setTimeout(done));
  while (!document.querySelector("nav a")) await pause();
  const [addresses, kinds, texts] = [["#/overview", "#/search?q=script"], new Map(), []];
  for (const address of addresses) {
    history.pushState(null, "", address);
    dispatchEvent(new PopStateEvent("popstate"));
    for (let depth = 0; depth < 8 && document.querySelector("details:not([open])"); depth++) {
      for (const fold of document.querySelectorAll("details")) fold.open = true;
      await pause();
    }
    if (document.querySelector("img, b > b, script:not([type])")) throw new Error(`markup in ${address}`);
    texts.push(document.querySelector("main").textContent);
    for (const link of document.querySelectorAll("a:not([href^='https://meta-pytorch.github.io/'])")) {
      const next = link.getAttribute("href");
      const kind = next.replace(/(at|guard|path)=[^&]*/g, "");
      if (!addresses.includes(next) && (kinds.get(kind) ?? 0) < 1) addresses.push(next);
      kinds.set(kind, 1);
    }
  }
  return Object.fromEntries(addresses.map((address, i) => [address, texts[i]]));
}"""


@pytest.fixture
def marked_up(torch, capture_into, tmp_path):
    path = tmp_path / """<img src=x onerror=alert(2)>"'#%&.py"""
    path.write_text(PROGRAM)
    net = torch.compile(runpy.run_path(str(path), run_name="marked_up")["Net"](), backend="eager")
    with capture_into(tmp_path / """<img src=x onerror=alert(3)> "é" %""") as run:
        net(torch.ones(2), MARKUP)
        net(torch.ones(2), MARKUP + "<i>")
    return net, run


def test_markup_shows_as_text_in_every_view(marked_up, open_page):
    page = open_page(marked_up[1].root)
    texts = page.evaluate(CRAWL)
    for view in ("overview", "function", "panes", "guards", "search", "file?"):
        shown = [text for address, text in texts.items() if address.startswith(f"#/{view}")]
        assert any("</script><img src=x onerror=alert(1)>" in text for text in shown), view
    assert any("▸ <b>'x" in text for address, text in texts.items() if "~picture" in address)
    assert page.title() == """<img src=x onerror=alert(3)> "é" % · dynascope"""


def test_markup_shows_as_text_in_a_notebook(marked_up, open_page, tmp_path, expect):
    net, run = marked_up
    output = tmp_path / "output.html"
    html = dynascope.explore(net)._repr_html_() + dynascope.explore(run.root)._repr_html_()
    output.write_text(f'<meta charset="utf-8">{html}', "utf-8")
    page = open_page(output)
    expect(page.locator(".dynascope-outline")).to_contain_text(f"+ len(mode)  # {MARKUP}")
    expect(page.frame_locator("iframe").locator("main")).to_contain_text(MARKUP)
    assert page.locator("img, script").count() == 0


def edit_manifest(folder, change):
    data = json.loads((folder / "manifest.json").read_text())
    change(data)
    (folder / "manifest.json").write_text(json.dumps(data))


def lose_files(folder):
    for path in [*folder.glob("sources/*"), *folder.glob("*.cpp"), *folder.glob("details/*1.*")]:
        path.unlink()


def tangle(data):
    for function in data["functions"]:
        function["resume_of"] = function["id"]
    for compilation in data["compilations"]:
        compilation["resumes"] = [compilation["function"], "step_0", "__proto__"]
        compilation["seconds"] = {"dynamo": "nan", "constructor": -1}
    data["functions"].pop(0)
    data["graphs"][1]["compilation"] = "gone"
    for kernel in data["graphs"][0]["kernels"]:
        kernel.update(stage="gone.py", wrapper_lines=[10**9])


def truncate(folder):
    text = (folder / "manifest.json").read_text()
    (folder / "manifest.json").write_text(text[: text.index('"sources"') + 20])


@pytest.mark.parametrize("damage", [lose_files, truncate, lambda folder: edit_manifest(folder, tangle)])
def test_a_damaged_dump_shows_what_is_left(copied, open_page, damage):
    damage(copied)
    texts = open_page(write_report(copied)).evaluate(CRAWL)
    assert "data-dependent branch" in texts["#/overview"]
    assert any("check_tensor" in text for text in texts.values())
    assert ("missing" in texts["#/overview"]) == (damage is lose_files)


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("#/nowhere?%", "Overview"),
        ("#/function?id=constructor", "no such function"),
        ("#/guards?entry=9/9", "no such cache entry"),
        ("#/panes", "no such cache entry"),
        ("#/panes?entry=0/0&show=bogus,,~picture&at=captured:99999&rank=x", "def step("),
        ("#/panes?file=gone.py&at=source:3", "no copy"),
        ("#/file?path=../secret.py", "missing from the dump"),
    ],
)
def test_a_wrong_address_gets_an_answer(open_page, training, expect, address, shown):
    expect(open_page(training.root, address).locator("main")).to_contain_text(shown)


def test_a_file_past_the_limit_is_named(open_page, copied, expect, monkeypatch):
    monkeypatch.setattr(payload, "MAX_FILE_CHARACTERS", 900)
    page = open_page(write_report(copied), "#/panes?entry=0/0&show=source,joint")
    expect(page.locator(".notice")).to_contain_text("Joint_graph.0.py is too large for this page")
    expect(page.locator('.pane[data-stage="source"]')).to_contain_text("def step(")


def dump_of(folder, nodes):
    graph = Graph("g", "0/0", stages=[Stage("captured", nodes=nodes)])
    recording = Recording(
        functions=[Function("f", "f")], compilations=[Compilation("0/0", "f")], graphs=[graph]
    )
    Writer(folder, recording).save()
    return write_report(folder)


OPEN_ALL_AND_MEASURE = """() => {
  const folded = () => document.querySelector('.box[aria-expanded="false"]');
  while (folded()) folded().dispatchEvent(new Event("click"));
  const rectangles = [...document.querySelectorAll(".box:not(.open)")].map((box) => [
    box.querySelector(".label").textContent,
    box.querySelector("rect").getBoundingClientRect().toJSON(),
  ]);
  return [Object.fromEntries(rectangles), document.querySelectorAll(".arrow").length];
}"""


@pytest.mark.parametrize("seed", range(3))
def test_any_graph_is_drawn_downwards_with_every_edge_and_no_overlap(open_page, tmp_path, seed):
    rng, nodes, module = random.Random(seed), [], ""
    for i in range(70):
        if rng.random() < 0.3:  # Modules come round again, as a shared one does.
            module = ".".join(rng.choices("abc", k=rng.randrange(4)))
        inputs = [node.name for node in rng.sample(nodes[-12:], min(i, rng.randrange(4)))]
        nodes.append(Node(f"n{i}", "call_function", f"n{i}", inputs, module=module))
    page = open_page(dump_of(tmp_path, nodes), "#/panes?entry=0/0&show=captured~picture")
    page.wait_for_selector(".box")
    boxes, arrows = page.evaluate(OPEN_ALL_AND_MEASURE)

    assert arrows == sum(len(node.inputs) for node in nodes)
    for i, node in enumerate(nodes):
        a = boxes[node.name]
        assert all(boxes[name]["bottom"] < a["top"] for name in node.inputs)
        for b in (boxes[other.name] for other in nodes[:i]):
            assert (
                a["right"] < b["left"]
                or b["right"] < a["left"]
                or a["bottom"] < b["top"]
                or b["bottom"] < a["top"]
            )


def test_twelve_layers_open_as_twelve_boxes_and_a_flat_graph_in_runs(open_page, tmp_path_factory, expect):
    def chain(modules):
        nodes = [
            Node(f"n{i}", "call_function", "add", [f"n{i - 1}"], module=m) for i, m in enumerate(modules)
        ]
        return open_page(
            dump_of(tmp_path_factory.mktemp("chain"), nodes), "#/panes?entry=0/0&show=captured~picture"
        )

    layers = chain(f"model.h.{i}.{part}" for i in range(12) for part in ["attn"] * 30 + ["mlp"] * 20)
    expect(layers.locator(".box:not(.open) .label")).to_have_text([f"▸ h.{i}" for i in range(12)])
    flat = chain([""] * 20_000)
    flat.wait_for_selector(".box")
    assert flat.locator(".box").count() <= 60
