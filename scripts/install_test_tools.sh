#!/usr/bin/env bash
# Installs what the tests need beside .venv, where it is missing and can be had. Run again, it does nothing.
# A test whose tool is missing is skipped, or fails under CI=true.
set -euo pipefail
cd "$(dirname "$0")/.."
mkdir -p .tools
PATH="$PWD/.tools/grpcurl/bin:$PATH:/usr/sbin"

has() { command -v "$1" > /dev/null; }

# Prints the package of each PROGRAM=PACKAGE whose program is missing.
missing() {
    for pair in "$@"; do
        has "${pair%=*}" || echo "${pair#*=}"
    done
}

debian() {
    local packages
    packages=$(missing "$@")
    [[ $packages && $(id -u) == 0 ]] && has apt-get || return 0
    (
        # Debian starts a package's service as it installs it, unless this file says no. An existing one stands.
        policy=/usr/sbin/policy-rc.d
        if [[ ! -e $policy ]]; then
            trap 'rm "$policy"' EXIT
            printf '#!/bin/sh\nexit 101\n' > "$policy"
            chmod +x "$policy"
        fi
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $packages > /dev/null
    )
    if [[ $packages == *nginx* ]] && has systemctl; then
        systemctl --quiet disable nginx  # Or it would start at the next boot.
    fi
}

conda_forge() {
    local packages verb=create
    packages=$(missing "$@")
    [[ $packages ]] && has micromamba || return 0
    [[ -d .tools/grpcurl/conda-meta ]] && verb=install
    micromamba "$verb" --quiet --yes --prefix "$PWD/.tools/grpcurl" --override-channels --channel conda-forge $packages
}

# An environment that falls back on .venv, for packages whose pins would otherwise hold back ours.
environment() {
    local folder=.tools/$1 site='import site; print(site.getsitepackages()[0])'
    shift
    [[ -f $folder/installed && $(< "$folder/installed") == "$*" ]] && return 0
    .venv/bin/python -m venv --clear --without-pip "$folder"
    echo "import site; site.addsitedir('''$(.venv/bin/python -c "$site")''')" \
        > "$("$folder/bin/python" -c "$site")/layerscope.pth"
    "$folder/bin/python" -m pip install --quiet --no-warn-conflicts "$@"
    echo "$*" > "$folder/installed"
}

debian nginx=nginx ip=iproute2 chromium=chromium
conda_forge grpcurl=grpcurl docker-compose=docker-compose
if has npm && [[ ! examples/node/node_modules/.package-lock.json -nt examples/node/package.json ]]; then
    npm install --silent --no-audit --no-fund --ignore-scripts --no-package-lock --prefix examples/node
fi
environment tritonclient "tritonclient[grpc]"
environment ray $(.venv/bin/python -c \
    'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["ray"])')
