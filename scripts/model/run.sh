#!/usr/bin/env bash
# run.sh KERYX_BINARY: fetches llama.cpp and SmolLM2-1.7B-Instruct into the user's cache (4 GB), and runs the trial.
set -euo pipefail
here=$(dirname "$0")
cache=${KERYX_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/keryx}/model
name=HuggingFaceTB/SmolLM2-1.7B-Instruct
weights=$cache/${name#*/}.gguf

server=$(command -v llama-server || echo "$cache/llama/bin/llama-server")
if [ ! -x "$server" ]; then
  conda=$(command -v micromamba || command -v mamba || command -v conda) ||
    { echo "test-model needs llama-server, or micromamba, mamba or conda to install it" >&2 && exit 1; }
  echo "setup: installing llama.cpp from conda-forge into $cache/llama" >&2
  "$conda" create --quiet --yes --prefix "$cache/llama" --channel conda-forge "llama.cpp=*=cpu*" >&2
fi
if [ ! -f "$weights" ]; then
  bin=$("$here/../venv.sh" model gguf numpy huggingface_hub)
  echo "setup: downloading $name" >&2
  "$bin/hf" download --quiet --local-dir "$cache/checkpoint" "$name" config.json tokenizer.json tokenizer_config.json model.safetensors >&2
  "$bin/python" "$here/convert.py" "$cache/checkpoint" "$weights"
  rm -r "$cache/checkpoint"
fi
PYTHONPATH="$here/../../tests/proof" exec python3 "$here/trial.py" "$1" "$server" "$weights"
