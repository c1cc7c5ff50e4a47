"""`tightrope demo gateway`: LiteLLM's proxy with the plug-in, mock models, the service and traffic, all on loopback."""

import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from secrets import token_hex

import httpx
import msgspec

from tightrope.client import Client
from tightrope.demos.traffic import JOBS_A_SECOND, MODELS, PERIOD, send_one
from tightrope.drafting.gateway import draft_gateway
from tightrope.errors import InputError, ServiceError

STORY = """Four teams share three mock models through a real LiteLLM proxy. Each team has a
budget for every ten minutes. tightrope first only watches; one setting lets it
route. It runs until you stop it, and needs no key and no network."""
OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_MODE": "PRODUCTION",  # It then reads no .env file.
    "NO_PROXY": "127.0.0.1",
}
_OWN_SETTINGS = ("TIGHTROPE_STORE", "DATABASE_URL", "REDIS_HOST", "REDIS_URL")
_SECONDS_TO_END = 10


def run_gateway(folder: Path) -> None:
    if not all(map(find_spec, ("litellm", "fastapi", "starlette", "httptools", "prometheus_client"))):
        raise InputError(
            'this demo needs LiteLLM\'s proxy: in a clone, pip install ".[serve]" "litellm[proxy]>=1.108"'
        )
    config, problem = folder / "litellm-config.yaml", folder / "gateway.toml"
    try:
        _write_missing(config, problem)
    except OSError as error:
        raise InputError(f"cannot write the demo to {folder}: {error.strerror}") from None
    print(f"{STORY}\n\nStarting. The first start compiles for about a minute.", flush=True)
    service_port, proxy_port = _free_ports()
    service, proxy = f"http://127.0.0.1:{service_port}", f"http://127.0.0.1:{proxy_port}"
    variables = {
        name: value
        for name, value in os.environ.items()
        if name not in _OWN_SETTINGS and not name.endswith("_TOKEN")
    } | OFFLINE
    variables |= {"TIGHTROPE_URL": service, "LITELLM_MASTER_KEY": f"sk-{token_hex(16)}"}
    serve = ["-m", "tightrope", "serve", problem.name, "--store", "gateway.db", "--port", str(service_port)]
    litellm = ["-c", "import litellm; litellm.run_server()", "--config", config.name, "--telemetry", "False"]
    litellm += ["--host", "127.0.0.1", "--port", str(proxy_port)]
    with suppress(KeyboardInterrupt), ExitStack() as started:
        started.callback(
            signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler)
        )
        programs = {
            log: started.enter_context(_running(arguments, log, variables))
            for log, arguments in {folder / "service.log": serve, folder / "litellm.log": litellm}.items()
        }
        web = started.enter_context(httpx.Client(base_url=proxy, trust_env=False, timeout=30))
        ratings = started.enter_context(Client(service, problem.stem))
        while not (_answers(web, f"{service}/healthz") and _answers(web, "/health/liveliness")):
            _pause(programs, 0.2)
        print(
            f"\nThe dashboard: {service}/\nThe proxy:     {proxy}/v1, with the key sk-search and the model chat"
        )
        print(f"\nCtrl-C stops it. To route, set share to 1 in {config}")
        print("and run it again. What it has learned is kept.", flush=True)
        chance = random.Random()
        while True:
            with suppress(httpx.RequestError, ServiceError):  # A program that has ended is reported next.
                send_one(web, ratings, chance)
            _pause(programs, chance.expovariate(JOBS_A_SECOND))


def _write_missing(config: Path, problem: Path) -> None:
    models = [
        {
            "model_name": "chat",
            "litellm_params": {
                "model": f"openai/{name}",
                "mock_response": name,
                "api_key": "none",
                "api_base": "http://127.0.0.1:1",
                "max_tokens": 40,
                "input_cost_per_token": model.dollars_per_token / 4,
                "output_cost_per_token": model.dollars_per_token,
            },
        }
        for name, model in MODELS.items()
    ]
    keys = {
        "model_list": models,
        "litellm_settings": {"callbacks": ["tightrope.litellm.router"]},
        "callback_settings": {"tightrope": {"share": 0, "url": "os.environ/TIGHTROPE_URL"}},
        "general_settings": {"custom_auth": "tightrope.demos.teams.authenticate"},
    }
    config.parent.mkdir(parents=True, exist_ok=True)
    if not config.exists():
        config.write_bytes(msgspec.yaml.encode(keys))
    if not problem.exists():
        problem.write_text(draft_gateway(config).replace('"month"', f'"{PERIOD}"'), "utf-8")


def _free_ports() -> tuple[int, int]:
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


@contextmanager
def _running(
    arguments: list[str], log: Path, variables: Mapping[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("wb") as file:
        command = [sys.executable, *arguments]
        program = subprocess.Popen(command, cwd=log.parent, env=variables, stdout=file, stderr=file)
    try:
        yield program
    finally:
        program.terminate()
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            program.wait(_SECONDS_TO_END)
        program.kill()
        program.wait()


def _answers(web: httpx.Client, url: str) -> bool:
    try:
        return web.get(url).is_success
    except httpx.RequestError:
        return False


def _pause(programs: Mapping[Path, subprocess.Popen[bytes]], seconds: float) -> None:
    time.sleep(seconds)
    for log, program in programs.items():
        if program.poll() is not None:
            raise InputError(f"a program of the demo has ended; {log} has the cause")
