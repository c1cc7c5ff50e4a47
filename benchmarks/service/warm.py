"""Importing this loads the service and a dispatcher's kernels, for the process that servers are forked from."""

import tomllib

import tightrope.service.http.server
from benchmarks.service.crashes import PROBLEM

tightrope.Dispatcher(**tomllib.loads(PROBLEM))._compile_all()
