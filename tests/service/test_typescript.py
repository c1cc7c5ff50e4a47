"""The TypeScript client as its users get it, from `npm pack`; and the types that the OpenAPI document generates."""

import json
import os
import shutil
import subprocess
from email.utils import formatdate
from pathlib import Path
from time import time

import pytest

from benchmarks.service.processes import Process
from tests.service.cases import FOR_THE_RUN, PLANNER
from tests.service.mocks import Lossy, serving

pytestmark = pytest.mark.skipif(
    not (shutil.which("node") and shutil.which("npm")),
    reason="Node and npm are not installed, so the TypeScript client is not tested",
)
SOURCE = Path(__file__).parents[2] / "clients" / "typescript"
QUIET = {f"npm_config_{name}": "false" for name in ("audit", "fund", "update_notifier")}


def run(folder, *command):
    ended = subprocess.run(command, cwd=folder, env=os.environ | QUIET, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def install(folder):
    """A project that has the packed client, and the folder of the tools that built it."""
    built = shutil.ignore_patterns("node_modules", "dist", "*.tgz", "package-lock.json")
    package = shutil.copytree(SOURCE, folder / "package", ignore=built)
    project = shutil.copytree(Path(__file__).with_name("typescript"), folder / "project")
    run(package, "npm", "install", "--prefer-offline", "--ignore-scripts")
    run(package, "npm", "pack")
    (project / "package.json").write_text('{"type": "module"}')
    run(project, "npm", "install", "--offline", *package.glob("*.tgz"))
    assert [each.name for each in (project / "node_modules").glob("[!.]*")] == ["tightrope-client"]
    return project, package / "node_modules" / ".bin"


def check_types(project, tools, document):
    (project / "openapi.json").write_text(json.dumps(document))
    run(project, tools / "openapi-typescript", "openapi.json", "--output", "schema.ts")
    options = "--strict --noEmit --skipDefaultLibCheck --module nodenext --lib es2022,webworker"
    run(project, tools / "tsc", *options.split(), "generated-types.ts")


def test_the_packed_client_is_typed_as_the_service_is_and_counts_each_call_once(serve, echo, tmp_path):
    """It is one test, so that parallel workers do not each install the tools."""
    project, tools = install(tmp_path)
    tokens = {"token": "the-token-for-everything", "scoped_tokens": {"TIGHTROPE_READ_TOKEN": "reader"}}
    service = serve(**tokens, router=FOR_THE_RUN, lossy=FOR_THE_RUN, planner=PLANNER)
    check_types(project, tools, service.get("/openapi.json"))

    echo.script = [
        (429, {"Retry-After": "20"}),
        (503, {"Retry-After": formatdate(time() + 3600, usegmt=True)}),
        (307, {"Location": f"{echo.url}/elsewhere"}),
        (503, {"Retry-After": "0"}),
    ]
    fates = ["drop", "cut", "502", "pass", "drop", "pass", "stall", "stall"]
    # Debian 12 has Node 18, whose global `crypto` is behind a flag.
    flags = ["--experimental-global-webcrypto"] if run(project, "node", "-v").startswith("v18.") else []
    with serving(Lossy, service=service, script=fates) as lossy, Process() as never_started:
        dead = f"http://127.0.0.1:{never_started.port}"
        id = run(project, "node", *flags, "calls.mjs", service.url, lossy.url, dead, echo.url).strip()

    keys = [each.key for each in lossy.seen[:6]]
    assert keys == [keys[0]] * 4 + [keys[4]] * 2
    assert keys[0] != keys[4]
    past = service.get(f"lossy/decisions/{id}")
    assert (service.get("lossy")["rounds"], past["reward"], past["usage"]) == (1, 1, {"spend": 0.5})
    assert [each.path.split("/")[1] for each in echo.seen] == ["one", "other", "one", "one", "other"]
    assert echo.seen[-1].body == {"row": {"echo": "a", "embedding": [0.5, 1]}}
