#!/usr/bin/env bash
# Installs vLLM or SGLang, unmodified, beside the PyTorch of the active environment. Their wheels on
# PyPI would replace it with another release, and bring gigabytes of CUDA libraries.
set -euo pipefail

VLLM=0.36.0
SGLANG=1.0.1

pip() { python -m pip --quiet "$@"; }
add() { python -m uv pip install --quiet --compile-bytecode --python "$(command -v python)" "$@"; }

install_vllm() {
  add 'setuptools<81' setuptools-scm setuptools-rust wheel jinja2 packaging
  # The build for no device pins no PyTorch. Without Cargo it skips the optional front end in Rust.
  CARGO=false VLLM_TARGET_DEVICE=empty VLLM_VERSION_OVERRIDE=$VLLM \
    pip wheel --no-deps --no-build-isolation --no-binary vllm --wheel-dir "$work" "vllm==$VLLM"
  add "$work"/vllm-*.whl "torch==$torch"
}

install_sglang() {
  pip download --no-deps --dest "$work" "sglang==$SGLANG"
  python -m zipfile --extract "$work"/sglang-*.whl "$work/unpacked"
  sed -n '/extra ==/d; s/^Requires-Dist: //p' "$work"/unpacked/*.dist-info/METADATA |
    grep -viE '^(cuda-|flashinfer|humming|nvidia-|nvshmem|quack|sgl|tilelang|timm|torch|py-spy|modelscope|tml-)' \
      >"$work/requirements.txt"
  add -r "$work/requirements.txt" "torch==$torch"
  add --no-deps "$work"/sglang-*.whl torchvision==0.29.2 wrapt
  site=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
  cp "$(dirname "$0")/torchvision_on_cpu.py" "$site"
  echo 'import torchvision_on_cpu' >"$site/torchvision_on_cpu.pth"
}

case "${1-}" in
  vllm | sglang) ;;
  *) echo "usage: $0 vllm|sglang" >&2 && exit 2 ;;
esac
torch=$(python -c 'from importlib.metadata import version; print(version("torch"))')
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
pip install uv
"install_$1"
