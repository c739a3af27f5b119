#!/bin/sh
# Installs what the tests need into .cache. A second run finds everything in place.
set -eu
cd "$(dirname "$0")/.."
mkdir -p .cache

if ! cmp -s tests/requirements.txt .cache/venv/requirements.txt; then
    python3 -m venv .cache/venv
    .cache/venv/bin/pip install --quiet -r tests/requirements.txt
    cp tests/requirements.txt .cache/venv/
fi

if [ ! -x .cache/ripgrep/bin/rg ]; then
    cargo install --quiet --locked --debug --root .cache/ripgrep --version '^15' ripgrep
fi

if [ ! -x .cache/bin/patch ]; then
    mkdir -p .cache/bin
    unpack='from tests.bench.install import debian; print(debian("patch") / "usr/bin/patch")'
    ln -sf "$(command -v patch || python3 -c "$unpack" | tail -n 1)" .cache/bin/patch
fi

# The sandbox is proved with the system's own programs.
for program in curl jq npm vim; do
    if ! command -v "$program" > /dev/null; then
        as_root=$([ "$(id -u)" = 0 ] || echo sudo)
        $as_root apt-get update -qq
        $as_root apt-get install -qq --no-install-recommends "$program"
    fi
done

for peer in \
    @modelcontextprotocol/server-everything@2026.8.31 \
    @modelcontextprotocol/server-filesystem@2026.8.31 \
    @anthropic-ai/claude-code@2.1.358 \
    @openai/codex@0.177.4; do
    python3 -c 'import sys, tests.bench.install as install; install.npm(sys.argv[1])' "$peer"
done
python3 -c 'from tests.bench.install import conda; conda("actionlint", "1")'

model=.cache/models/all-MiniLM-L6-v2
for file in tokenizer.json model.safetensors; do
    if [ ! -f "$model/$file" ]; then
        mkdir -p "$model"
        hub="${HF_ENDPOINT:-https://huggingface.co}/sentence-transformers/all-MiniLM-L6-v2"
        fetch='import sys, urllib.request; urllib.request.urlretrieve(*sys.argv[1:])'
        python3 -c "$fetch" "$hub/resolve/main/$file" "$model/part"
        mv "$model/part" "$model/$file"
    fi
done
