#!/usr/bin/env bash
# Keeps a virtual environment in step with the pinned oracles and linters. It lives outside the checkout, because
# torch takes gigabytes and every clone can share it.
set -euo pipefail

venv=$1
tools=$(dirname "$0")
pins=$(cat "$tools/requirements.txt" "$tools/requirements-no-deps.txt")
[[ -f $venv/pins.txt && $(<"$venv/pins.txt") == "$pins" ]] && exit 0

echo "Installing the Python oracles and linters into $venv"
python3 -m venv "$venv"
"$venv/bin/pip" install --quiet --requirement "$tools/requirements.txt"
"$venv/bin/pip" install --quiet --no-deps --requirement "$tools/requirements-no-deps.txt"
echo "$pins" >"$venv/pins.txt"
