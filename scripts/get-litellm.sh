#!/bin/sh
# Install LiteLLM's proxy, with this checkout, for the tests and benchmarks of the plug-in.
# It gets an environment of its own because it holds Polars and Rich below their newest versions.
set -eu
cd "$(dirname "$0")/.."
. scripts/get-uv.sh

uv venv -q --allow-existing .venv-litellm
uv pip install -q --no-compile-bytecode --python .venv-litellm --editable '.[serve]' 'litellm[proxy]==1.108.22'
