"""`tightrope demo gateway`, which is also shadow mode as a config sets it up; and the parts that need no traffic."""

import os
import re
import signal
import subprocess

import httpx
import pytest

import tightrope as tr
from benchmarks.gateway import proxy
from benchmarks.service.processes import wait_until

needs_litellm = pytest.mark.skipif(not proxy.is_installed(), reason=proxy.MISSING)
PYTHON = proxy.ENVIRONMENT / "bin" / "python"


def test_without_litellm_it_says_what_to_install(tightrope, monkeypatch):
    monkeypatch.setattr("tightrope.demos.gateway.find_spec", lambda name: None)
    status, _, errors = tightrope("demo", "gateway")
    assert (status, "litellm[proxy]" in errors) == (2, True)


@needs_litellm
def test_it_shows_live_traffic_and_leaves_nothing_running(tmp_path):
    command = [PYTHON, "-m", "tightrope", "demo", "gateway", "--folder", tmp_path]
    variables = os.environ | proxy.VARIABLES
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as demo:
        try:
            line = next(line for line in demo.stdout if line.startswith("The dashboard"))
            service, gateway = re.findall(r"http://[0-9.:]+", line + next(demo.stdout))
            assert "<html" in httpx.get(service).text
            with tr.Client(service, "gateway") as ledger:
                wait_until(lambda: sum(each.used > 0 for each in ledger.accounts.values()) >= 2, 60)
            (policy,) = httpx.get(f"{service}/v1/overview").json()["policies"]
            assert policy["shadow"]
        finally:
            demo.send_signal(signal.SIGTERM)
            demo.communicate()
    assert demo.returncode == 0
    for address in (service, gateway):
        with pytest.raises(httpx.ConnectError):
            httpx.get(address)


@needs_litellm
def test_the_parts_that_need_no_proxy():
    script = proxy.CHECKOUT / "tests" / "gateway" / "parts.py"
    ended = subprocess.run([PYTHON, script], env=os.environ | proxy.VARIABLES, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
