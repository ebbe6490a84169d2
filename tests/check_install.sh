#!/usr/bin/env bash
# Installs a wheel, and then the committed source, each into a new environment outside the
# checkout, and runs the main job there.
set -euo pipefail
checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
read -ra index <<<"--retries 1 $CPU_INDEX"

.venv/bin/python -m pip wheel --quiet --no-deps "${index[@]}" --wheel-dir "$scratch" .
cp examples/generate.py "$scratch"
cd "$scratch"
for source in "$scratch"/*.whl "git+file://$checkout"; do
  echo "== $source"
  "$PYTHON" -m venv --clear environment
  environment/bin/python -m pip install --quiet "${index[@]}" --constraint "$checkout/constraints.txt" \
    "$source" transformers accelerate
  TORCH_TPU_HOST_FALLBACK=error TORCH_TPU_CACHE_DIR=$(mktemp -d -p "$scratch") \
    environment/bin/python generate.py --prompt "What is the capital of France?" | tee answer
  grep -q Paris answer
done
echo "Both installations ran the main job."
