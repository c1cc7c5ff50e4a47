"""The Dockerfile and the compose file keep in step with the product. No image is built here."""

import json
import re
import shlex
import tomllib
from pathlib import Path

import msgspec
import pytest
from typer.main import get_command

import tightrope as tr
from tightrope.cli.app import app
from tightrope.drafting.gateway import draft_gateway

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
STAGES = {part.split()[2]: part for part in re.split(r"^FROM ", DOCKERFILE, flags=re.MULTILINE)[1:]}
SERVICES = msgspec.yaml.decode((ROOT / "compose.yaml").read_bytes())["services"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
CONFIG = ROOT / "deploy" / "litellm-config.yaml"


def stated(instruction, text=DOCKERFILE):
    return re.findall(rf"^{instruction} (.*)$", text, re.MULTILINE)


def test_the_build_gets_what_it_copies_and_what_the_package_needs():
    copied = [source for line in stated("COPY") for source in line.split()[:-1]]
    assert {"pyproject.toml", PROJECT["readme"], *PROJECT["license-files"], "src"} <= set(copied)
    assert all(list(ROOT.glob(source)) for source in copied)
    assert stated("!", (ROOT / ".dockerignore").read_text().replace("!", "! ")) == copied


def test_the_images_have_what_is_tested():
    (python,) = re.findall(r"FROM python:([\d.]+)", DOCKERFILE)
    assert f"Programming Language :: Python :: {python}" in PROJECT["classifiers"]
    (extra,) = re.findall(r"/opt/tightrope\[(\w+)\]", DOCKERFILE)
    assert extra in PROJECT["optional-dependencies"]
    (litellm,) = re.findall(r"litellm\[proxy\]==[\d.]+", DOCKERFILE)
    assert litellm in (ROOT / "scripts" / "get-litellm.sh").read_text()


def test_the_commands_and_their_options_exist():
    found = re.findall(r"(?:&&|exec) tightrope (\w+) ([^\"\n]*)", DOCKERFILE)
    assert [name for name, _ in found] == ["compile", "serve"]
    commands = get_command(app).commands
    parsed = [commands[name].make_context(name, shlex.split(rest)).params for name, rest in found]
    assert parsed[0]["problem_files"] == parsed[1]["problem_files"]


def test_the_variables_are_ones_that_are_read():
    readers = (ROOT / "docs" / "reference" / "command-line.md").read_text() + CONFIG.read_text()
    for name in set(re.findall(r"TIGHTROPE_\w+", DOCKERFILE + json.dumps(SERVICES))):
        assert name in readers


def test_the_proxy_finds_the_service_and_its_policy():
    settings = msgspec.yaml.decode(CONFIG.read_bytes())["callback_settings"]["tightrope"]
    url = SERVICES["litellm"]["environment"][settings["url"].removeprefix("os.environ/")]
    assert url == f"http://tightrope:{stated('EXPOSE', STAGES['service'])[0]}"
    problem = tr.Problem.from_file(ROOT / "deploy" / "gateway.toml")
    assert problem == tr.Problem(**tomllib.loads(draft_gateway(CONFIG))), "draft it again with tightrope init"


@pytest.mark.parametrize("name", ["litellm", "tightrope"])
def test_each_image_is_unprivileged_and_checks_its_own_port(name):
    stage = STAGES[SERVICES[name]["build"]["target"]]
    (port,), (user,), (check,), (command,) = (
        stated(each, stage) for each in ("EXPOSE", "USER", "HEALTHCHECK", "CMD")
    )
    assert int(user) > 0
    assert f"127.0.0.1:{port}/health" in check
    assert f"--port {port}" in " ".join(json.loads(command))
    assert SERVICES[name]["ports"] == [f"127.0.0.1:{port}:{port}"]


def test_no_secret_is_written_down():
    secrets = [
        value
        for service in SERVICES.values()
        for name, value in service["environment"].items()
        if name.endswith(("KEY", "TOKEN", "PASSWORD"))
    ]
    assert secrets
    assert all(value.startswith("${") for value in secrets)
    assert not re.search("KEY|TOKEN|PASSWORD", DOCKERFILE)
