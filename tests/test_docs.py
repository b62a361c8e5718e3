"""Every Python example in the README and the docs runs, and every link leads somewhere."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
RESULTS = sorted(ROOT.glob("docs/results/*.md"))
EXAMPLES = {
    name: "\n".join(re.findall(r"^```python\n(.*?)^```", path.read_text("utf-8"), re.S | re.M))
    for name, path in PAGES.items()
}


@pytest.mark.parametrize("page", [name for name, code in EXAMPLES.items() if code])
@pytest.mark.slow
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(EXAMPLES[page], f"<examples of {page}>", "exec"), {"__name__": "__main__"})


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [*PAGES.values(), *RESULTS], ids=lambda p: str(p.relative_to(ROOT))
)
def test_links_lead_somewhere(page):
    text = re.sub(r"`.*?`", "", prose(page), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


@pytest.mark.slow
def test_the_site_builds_without_a_warning_and_has_every_public_name(tmp_path):
    pytest.importorskip("mkdocstrings")
    build = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    index = json.loads((tmp_path / "search" / "search_index.json").read_text("utf-8"))
    entries = {entry["location"].partition("#avgbound_jax.")[2] for entry in index["docs"]}
    released = re.findall(r"^[\w.]+(?=$|\(.*\)$)", (ROOT / "tests" / "api.txt").read_text(), re.M)
    assert len(released) > 80
    at_root = {entry.partition(".")[2] for entry in entries}  # Each is shown under its topic.
    assert set(released) <= entries | at_root
