#!/bin/sh
# Classifies an image with grpcurl, which learns the contract from the server.
#
#   LAYERSCOPE_TOKEN=... examples/grpcurl.sh 127.0.0.1:50051 lenet digit.png
set -eu
image=$(base64 < "$3" | tr -d '\n')

# grpcurl expands the token itself, which keeps it off the command line. Off loopback, leave out -plaintext.
grpcurl -plaintext -expand-headers -H 'authorization: Bearer ${LAYERSCOPE_TOKEN}' -d @ \
    "$1" layerscope.v1.LayerscopeService/Predict <<JSON
{"model": "$2", "top": 3, "input": {"images": {"images": [{"file": {"data": "$image"}}]}}}
JSON
