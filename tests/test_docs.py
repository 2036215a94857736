"""Every Python block of the manual runs: page by page, top to bottom, in an empty folder."""

import inspect
import math
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sid_index

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def script_of(text):
    """The blocks on their own lines, so that a traceback gives the page's line numbers."""
    lines = [""] * (text.count("\n") + 1)
    for block in BLOCK.finditer(text):
        first = text.count("\n", 0, block.start(2))
        for offset, line in enumerate(block[2].splitlines()):
            lines[first + offset] = line.removeprefix(block[1])
    return "\n".join(lines)


def test_only_python_blocks_are_taken_and_keep_their_lines():
    page = "Text\n```python\na = 1\n```\n```sh\nls\n```\n- Item\n  ```python\n  b = 2\n  ```"
    lines = enumerate(script_of(page).splitlines(), 1)
    assert {number: line for number, line in lines if line} == {3: "a = 1", 10: "b = 2"}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_code_of_a_page_runs(page, tmp_path):
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(script_of(page.read_text("utf-8")), "utf-8")
    run = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", sid_index.__all__)
def test_the_reference_gives_each_public_name_with_its_arguments(name):
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    entry = re.search(rf"^\| `{name}(\(.*?\))?` \|", text, re.MULTILINE)
    assert entry, f"docs/api.md has no row for {name}"
    if entry[1]:
        # A lambda with the documented arguments has the signature that the page states.
        stated = eval(f"lambda {entry[1][1:-1]}: None", {"inf": math.inf, "np": np})
        assert arguments_of(stated) == arguments_of(getattr(sid_index, name))


def arguments_of(function):
    parameters = inspect.signature(function).parameters.values()
    return [(each.name, each.kind, each.default) for each in parameters]
