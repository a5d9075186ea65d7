#!/usr/bin/env bash
# Install the gaitlu wheel in the given folder, with what a cluster node needs.
# TORCH_INDEX_URL, if set, is a package index that has the wanted build of torch.
set -euo pipefail
wheels=("$1"/gaitlu-*.whl)
install=(python -m pip install --no-cache-dir --constraint "$(dirname "$0")/constraints.txt")

if [[ -n "${TORCH_INDEX_URL:-}" ]]; then
    "${install[@]}" --index-url "$TORCH_INDEX_URL" torch torchvision
fi
# The autoscaler on the head starts AWS instances through boto3.
"${install[@]}" "${wheels[0]}[s3,youtube]" "ray[default]" boto3
python -m pip check
