#!/usr/bin/env bash
# Trains and scores each ablation on one short budget: ablate.sh DATASETS OUT CITY...
# DATASETS is the directory that make_data.sh wrote the city datasets to.
set -euo pipefail
datasets=$1 out=$2 cities=("${@:3}")
mkdir -p "$out"

ablate() { # NAME CONTEXT [MODEL_SETTINGS]
  cat >"$out/$1.yaml" <<SETTINGS
{steps: 1000, batch: 2, learning_rate: 0.004, validations: 1, context: $2,
 model: {widths: [24, 32, 48], plan_widths: [16, 24, 32], token_width: 32, ${3:-}}}
SETTINGS
  isovist-wm train "$datasets"/city-* --config "$out/$1.yaml" --out "$out/$1.safetensors" --workers 0
  isovist-wm evaluate "${cities[@]}" --model "$out/$1.safetensors" --walks 100 --json "$out/$1.json"
}

ablate full rollout
ablate paper rollout "reprojection: false"
ablate no_residual rollout "residual: false"
ablate no_history rollout "history: 1, recalled: 0, latent_map: false"
ablate no_latent_map rollout "latent_map: false"
ablate teacher_forcing teacher
ablate pixel_noise noise
