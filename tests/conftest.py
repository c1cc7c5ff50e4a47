import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright

from tightrope.cli.app import main

QUIET = "gpu quic background-networking component-update sync"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# Or else each process that a test starts would compile the whole package from source.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# The workers take a core each, so further threads would only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# What a test prints must not depend on whether the cache is warm.
os.environ["TIGHTROPE_QUIET"] = "1"

# The service's tests fork and signal their servers.
collect_ignore = ["service"] if sys.platform == "win32" else []


def pytest_xdist_auto_num_workers():
    """One worker is usually waiting: for a server, a browser, or another's compile."""
    return (os.cpu_count() or 1) + 1


@pytest.fixture(scope="session")
def shared():
    """The folder of reference problems and data beside the checkout, which is not part of the project."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "problems").is_dir():
        pytest.skip("the reference problems and data are not beside this checkout")
    return folder


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{feature}" for feature in QUIET.split())]
        launched = playwright.chromium.launch(executable_path=chromium, args=flags)
        yield launched
        launched.close()


@pytest.fixture
def tightrope(tmp_path, monkeypatch, capsys):
    """Run the command in an empty folder, and get its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["tightrope", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return call
