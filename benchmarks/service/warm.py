"""Importing this loads the service and a dispatcher's kernels, for the process that servers are forked from."""

import tomllib

import uvicorn

import tightrope.service.http.server
from benchmarks.service.crashes import PROBLEM

tightrope.Dispatcher(**tomllib.loads(PROBLEM))._compile_all()
uvicorn.Config(lambda: None, log_config=None, ws="none").load()  # Imports the protocols.
