#!/usr/bin/env bash
# Runs libFuzzer on one parser. Usage: fuzz.sh FOLDER SECONDS PARSER
set -euo pipefail

work=$1/$3
mkdir -p "$work/corpus"
# Each input is written to a file, so that had better be in memory.
if TMPDIR=/dev/shm BITFOLD_FUZZ=$3 "$(dirname "$0")/../build-sanitize/bitfold-fuzz" -max_total_time="$2" -max_len=16384 \
  -timeout=20 -malloc_limit_mb=200 -artifact_prefix="$work/" "$work/corpus" >"$work/log" 2>&1; then
  echo "$3: $(tail -n 1 "$work/log")"
else
  tail -n 60 "$work/log" >&2
  echo "$3: a finding is in $work" >&2
  exit 1
fi
