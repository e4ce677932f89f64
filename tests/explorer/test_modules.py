"""The page's scripts are separate modules, and nothing but they can run."""

import shutil
from html import escape

import pytest

from dynascope.explorer import page as assembly

MODULES = {
    "a.js": 'const own = "a";\nexport function name() { return own; }\n',
    "b.js": 'const own = "</script>b";\nexport function name() { return own; }\n',
    "main.js": """import { name } from "./a.js";
import { name as other } from "./b.js";
document.getElementById("view").textContent = name() + other();
""",
}


@pytest.fixture
def html(tmp_path, monkeypatch):
    assets = shutil.copytree(assembly.ASSETS, tmp_path / "assets", ignore=shutil.ignore_patterns("*.js"))
    for name, text in MODULES.items():
        (assets / "js" / name).write_text(text)
    monkeypatch.setattr(assembly, "ASSETS", assets)
    monkeypatch.setattr(assembly, "payload", lambda dumps, title: {})
    return assembly.render_page([], "dump")


def test_equal_names_in_two_files_stay_apart(html, tmp_path, open_page, expect):
    (tmp_path / "index.html").write_text(html, "utf-8")
    expect(open_page(tmp_path).locator("main")).to_have_text("a</script>b")
    framed = tmp_path / "framed.html"
    framed.write_text(f'<iframe sandbox="allow-scripts" srcdoc="{escape(html)}"></iframe>', "utf-8")
    expect(open_page(framed).frame_locator("iframe").locator("main")).to_have_text("a</script>b")


def test_a_script_that_is_not_ours_is_refused(html, tmp_path, browser, expect):
    foreign = '<script>window.ran = 1</script><script src="data:text/javascript,window.ran = 2"></script>'
    (tmp_path / "index.html").write_text(html.replace("<header>", foreign + "<header>"), "utf-8")
    with browser.new_page() as page:
        page.goto((tmp_path / "index.html").as_uri())
        expect(page.locator("main")).to_have_text("a</script>b")
        assert page.evaluate("window.ran") is None
