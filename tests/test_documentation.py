"""Every `sh` and `python` block of the manual runs, page by page, beside the flights."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.tables import snapshot

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
}


def run(language, code, folder):
    command = ["bash", "-euc", code] if language == "sh" else [sys.executable, "-c", code]
    ran = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    assert ran.returncode == 0, f"{code}\n{ran.stderr}"


@pytest.fixture(scope="module")
def after_the_demo(flights, tmp_path_factory):
    """The folder that `make demo` leaves."""
    folder = tmp_path_factory.mktemp("demo")
    (folder / "flights").symlink_to(flights)
    recipe = (ROOT / "Makefile").read_text()
    options = re.search(r"^LATE := (.*)", recipe, re.MULTILINE)[1]
    run("sh", f"streamclf fit flights --where 'month <= 8' {options} -o late", folder)
    return folder


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_examples_run(page, after_the_demo):
    """All in one folder, as a reader would, and none may change the model that the others use."""
    model = snapshot(after_the_demo / "late")
    for language, code in BLOCK.findall(page.read_text()):
        run(language, code, after_the_demo)
    assert snapshot(after_the_demo / "late") == model


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
