#!/usr/bin/env bash
# Keeps a virtual environment in step with the pinned oracles and linters. It lives outside the checkout, because
# torch takes gigabytes and every clone can share it.
set -euo pipefail

venv=$1
requirements=$(dirname "$0")/requirements.txt
cmp --silent "$requirements" "$venv/requirements.txt" && exit 0

echo "Installing the Python oracles and linters into $venv"
python3 -m venv "$venv"
"$venv/bin/pip" install --quiet --requirement "$requirements"
cp "$requirements" "$venv/requirements.txt"
