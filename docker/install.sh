#!/usr/bin/env bash
# Install the gaitlu wheel in the given folder, with what a cluster node needs.
# TORCH_INDEX_URL, if set, is a package index that has the wanted build of torch.
set -euo pipefail
wheels=("$1"/gaitlu-*.whl)
install=(python -m pip install --no-cache-dir --constraint "$(dirname "$0")/constraints.txt")

if [[ -n "${TORCH_INDEX_URL:-}" ]]; then
    "${install[@]}" --index-url "$TORCH_INDEX_URL" torch torchvision
fi
"${install[@]}" "${wheels[0]}[s3,sam,youtube]" "ray[default]"
# Ray's autoscaler needs boto3. Each release requires the botocore of the same number, which s3fs has already chosen.
"${install[@]}" "boto3==$(python -c 'import botocore; print(botocore.__version__)')"
python -m pip check
