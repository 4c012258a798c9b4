#!/usr/bin/env bash
# Fits a real model into a size, compares it with the original, and asks it a question. MODEL, SIZE and EFFORT overrule.
set -euo pipefail
cd "$(dirname "$0")/.."

model=${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
size=${SIZE:-100MB}
effort=${EFFORT:-quick}
output=build/demo.gguf
question="What is the capital of France, and what is it known for?"

heading() { printf '\n== %s\n' "$1"; }

heading "Fitting $model into $size, with --effort $effort"
build/bitfold compress "$model" "$output" --size "$size" --effort "$effort" --force

heading "Scoring and timing it beside the original"
build/bitfold compare "$model" --model "$output"

heading "$question"
build/bitfold chat "$output" -n 120 <<<"$question"
