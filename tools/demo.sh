#!/usr/bin/env bash
# Compresses a real model, compares it with the original, and asks it a question. MODEL, METHOD and TEXT overrule.
set -euo pipefail
cd "$(dirname "$0")/.."

model=${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
method=${METHOD:-quanto:qint8}
text=${TEXT:-LICENSE}
output=build/demo-model
question="What is the capital of France, and what is it known for?"

heading() { printf '\n== %s\n' "$1"; }
field() { sed -n "s/^  \"$1\": \([^,]*\),\{0,1\}$/\1/p" <<<"$2"; }
row() { LC_ALL=C printf "%-22s %12.$2f %12.$2f\n" "$1" "$3" "$4"; }

heading "Compressing $model with $method"
build/bitfold compress "$model" "$output" --method "$method" --force

heading "Scoring both on $text, then timing them"
scores=$(build/bitfold eval "$output" --text "$text" --reference "$model" --max-tokens 2048 --json)
speed_before=$(build/bitfold bench "$model" --json)
speed_after=$(build/bitfold bench "$output" --json)
size_before=$(field size_bytes "$(build/bitfold inspect "$model" --json)")
size_after=$(field size_bytes "$(build/bitfold inspect "$output" --json)")

printf '%-22s %12s %12s\n' "" before after
row "size, MB" 1 "${size_before}e-6" "${size_after}e-6"
row "perplexity" 3 "$(field reference_perplexity "$scores")" "$(field perplexity "$scores")"
for phase in prefill decode; do
  row "$phase, tokens/s" 1 "$(field ${phase}_tokens_per_s "$speed_before")" "$(field ${phase}_tokens_per_s "$speed_after")"
done

heading "$question"
printf -v prompt '<|im_start|>user\n%s<|im_end|>\n<|im_start|>assistant\n' "$question"
build/bitfold run "$output" -p "$prompt" -n 120
