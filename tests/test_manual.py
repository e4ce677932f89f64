"""The manual's links lead somewhere, and its examples run."""

import re
import runpy
import sys
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import pytest
from manual import FENCED, ROOT, blocks, read

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCED.sub("", read(page)))
    return [unquote(link) for link in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in link]


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = (ROOT / page).parent / path if path else ROOT / page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) <= {link.partition("#")[0] for link in links("README.md")}


@pytest.fixture
def quick_torch(torch, monkeypatch):
    """aot_eager stands in for Inductor, which would take a minute."""
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))


@pytest.fixture
def run_examples(tmp_path, monkeypatch):
    """Runs source text as a script in the test's folder, and returns how many times it paused."""
    pauses = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "breakpointhook", lambda: pauses.append(None))

    def run(*examples):
        (tmp_path / "example.py").write_text("\n".join(examples), "utf-8")
        runpy.run_path(str(tmp_path / "example.py"), run_name="__main__")
        return len(pauses)

    return run


def test_the_readmes_example(quick_torch, run_examples, capsys):
    run_examples(*blocks("README.md", "python"))
    assert Path("dump/index.html").is_file()
    assert "shape of a changed: [10] -> [20]" in capsys.readouterr().out


def test_the_apis_examples(quick_torch, run_examples, capsys):
    assert run_examples(*blocks("docs/api.md", "python")) == 1
    assert "__transformed_code_0_for_step.py" in capsys.readouterr().out


def test_the_decompilers_example_prints_what_is_shown(run_examples, capsys):
    run_examples(*blocks("docs/decompiler.md", "python"))
    assert capsys.readouterr().out in blocks("docs/decompiler.md", "")


def test_depyfs_program(torch, run_examples, capsys):
    assert run_examples(blocks("docs/from-depyf.md", "python")[0]) == 1
    assert ".Forward_graph.0.py" in capsys.readouterr().out


def test_depyfs_imports(run_script):
    _, aliasing = blocks("docs/from-depyf.md", "python")
    run_script(aliasing + "import depyf\nassert depyf.Decompiler is dynascope.decompiler.Decompiler")


def test_the_example_of_compare(quick_torch, run_examples, capsys):
    given = "import torch, dynascope\nmodel, batch = torch.compile(torch.nn.Linear(2, 2)), torch.ones(2)"
    run_examples(given, blocks("docs/numerics.md", "python")[1])
    assert "Speed-up" in capsys.readouterr().out


def test_the_tour_shows_the_demos_function():
    assert blocks("docs/tour.md", "python")[0] in read("examples/demo.py")
