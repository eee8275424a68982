"""Every `sh` and `python` block of the manual runs, page by page, in the folder of `make demo`.

A `text` block straight after one is what it must print, with `...` for anything.
"""

import doctest
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

import pytest

from tests.tables import snapshot

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?ms)^```(sh|python)\n(.*?)^```$(?:\s+```text\n(.*?)^```$)?")
ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
}
DASK_PORT = "8786"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def run(language, code, folder):
    """What the block prints. Whatever it started ends with it."""
    if DASK_PORT in code:  # which a real scheduler may be using
        code = code.replace(DASK_PORT, free_port())
    command = ["bash", "-euc", code] if language == "sh" else [sys.executable, "-c", code]
    with TemporaryFile("w+") as out, TemporaryFile("w+") as err:
        block = subprocess.Popen(
            command, cwd=folder, env=ENVIRONMENT, stdout=out, stderr=err, process_group=0
        )
        try:
            block.wait(timeout=600)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(block.pid, signal.SIGKILL)
        out.seek(0), err.seek(0)
        assert block.returncode == 0, f"{code}\n{out.read()}\n{err.read()}"
        return out.read()


@pytest.fixture(scope="module")
def after_the_demo(flights, tmp_path_factory):
    """The folder that `make demo` leaves."""
    folder = tmp_path_factory.mktemp("demo")
    (folder / "flights").symlink_to(flights)
    recipe = dict(re.findall(r"(?m)^(\w+) := (.*)", (ROOT / "Makefile").read_text()))
    run("sh", f"python -m benchmarks.payments '{folder}/payments' {recipe['PAYMENTS']}", ROOT)
    run("sh", f"python -m benchmarks.first_job '{folder}'", ROOT)
    run("sh", f"streamclf fit flights --where 'month <= 8' {recipe['LATE']} -o late", folder)
    return folder


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_examples_run(page, after_the_demo):
    """All in one folder, as a reader would, and none may change the model that the others use."""
    model = snapshot(after_the_demo / "late")
    loosely = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    for language, code, shown in BLOCK.findall(page.read_text()):
        printed = run(language, code, after_the_demo)
        if shown:
            same = doctest.OutputChecker().check_output(f"...{shown.strip()}...", printed, loosely)
            assert same, f"{code}\nprinted\n{printed}"
    assert snapshot(after_the_demo / "late") == model


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
