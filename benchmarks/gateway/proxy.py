"""LiteLLM's proxy, in an environment of its own, since it holds some libraries back."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from benchmarks.service.processes import Process, wait_until
from tightrope.demos.gateway import OFFLINE

CHECKOUT = Path(__file__).resolve().parents[2]
ENVIRONMENT = CHECKOUT / ".venv-litellm"
"""`scripts/get-litellm.sh` makes it."""
MISSING = "LiteLLM is not installed: run scripts/get-litellm.sh"
VARIABLES = OFFLINE | {
    "PYTHONDONTWRITEBYTECODE": "",  # Or each worker would compile all of LiteLLM.
    "LITELLM_LOG": "CRITICAL",  # Or it would search a traceback for secrets at every refusal.
    "PYTHONUNBUFFERED": "1",
    "INITIAL_RETRY_DELAY": "0",
    "JITTER": "0",
    "PYTHON_GC_THRESHOLD": "50000,20,100",
    "PYTHONPATH": os.pathsep.join(map(str, [CHECKOUT / "src", CHECKOUT])),
}


def is_installed() -> bool:
    return (ENVIRONMENT / "bin" / "litellm").exists()


def deployment(group: str, model: str, port: int, price: tuple[float, float], **more: Any) -> dict[str, Any]:
    address = {"model": model, "api_base": f"http://127.0.0.1:{port}", "api_key": "none"}
    prices = {"input_cost_per_token": price[0], "output_cost_per_token": price[1]}
    return {
        "model_name": group,
        "model_info": more.pop("info", {}),
        "litellm_params": address | prices | more,
    }


class Proxy(Process):
    def __init__(
        self, folder: Path, models: list[dict[str, Any]], has_plug_in: bool = True, **routing: Any
    ) -> None:
        super().__init__()
        self.url, self.config = f"http://127.0.0.1:{self.port}", folder / f"config-{self.port}.yaml"
        self.log, self._settings = self.config.with_suffix(".log"), self.config.with_suffix(".json")
        self._keys = {
            "model_list": models,
            "router_settings": routing,
            "litellm_settings": {"callbacks": ["tightrope.litellm.router"] * has_plug_in},
            "general_settings": {
                "custom_auth": "benchmarks.gateway.auth.authenticate",
                "master_key": "sk-none",
            },
        }
        self._write_config({})

    def _write_config(self, settings: dict[str, Any]) -> None:
        self.config.write_bytes(
            msgspec.yaml.encode(self._keys | {"callback_settings": {"tightrope": settings}})
        )
        self._settings.write_text("")

    def use_cache(self) -> None:
        """For the requests that ask for it."""
        self._keys["litellm_settings"] |= {
            "cache": True,
            "cache_params": {"type": "local", "mode": "default_off"},
        }

    def set(self, **settings: Any) -> None:
        self.settings = settings
        self._settings.write_text(json.dumps(settings))

    def start(self, workers: int = 1, **settings: Any) -> None:
        self._write_config(settings)
        options = ["--host", "127.0.0.1", "--port", str(self.port), "--num_workers", str(workers)]
        # Gunicorn would start sooner, but forks while LiteLLM has threads, which can hang a worker.
        options += ["--timeout_worker_healthcheck", "300"]  # On a busy machine a worker is slow to start.
        variables = {name: value for name, value in os.environ.items() if not name.startswith("TIGHTROPE")}
        with self.log.open("w") as log:
            self._process = subprocess.Popen(
                [ENVIRONMENT / "bin" / "litellm", "--config", self.config, *options, "--telemetry", "False"],
                env=variables | VARIABLES | {"GATEWAY_SETTINGS": str(self._settings)},
                cwd=self.config.parent,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_until(
            lambda: self.log.read_text().count("Proxy initialized") >= workers or not self.is_running, 300
        )
        if not self.is_running:
            raise RuntimeError(f"the proxy did not start: {self.log.read_text()[-3000:]}")
        wait_until(lambda: self.accepts_connections)

    def stop(self) -> None:
        if self._process is not None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)  # With its workers.
            self.wait()
