#!/usr/bin/env bash
# Writes the Python code for proto/ under the folder $2, with the tools of the environment $1.
set -euo pipefail
PATH="$1/bin:$PATH"
python -m grpc_tools.protoc -I proto --python_out="$2" --mypy_out=quiet:"$2" proto/layerscope/v1/*.proto
python -m grpc_tools.protoc -I proto --grpc_python_out="$2" proto/layerscope/v1/service.proto
