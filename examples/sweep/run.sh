#!/usr/bin/env bash
# Ships this folder to a cluster of two nodes, tries twelve learning rates, and brings the results home.
#
#   examples/sweep/run.sh path/to/heddle
set -euo pipefail
# shellcheck source=examples/dev-cluster.sh
source "$(dirname "$0")/../dev-cluster.sh"

start_cluster --agents 2
cd examples/sweep
id=$("$heddle" run --detach --array 1-12 --file . --output result.json -- python3 fit.py)
"$heddle" app wait "$id"
"$heddle" cp "$id" "$scratch/results"
python3 best.py "$scratch/results" | tee "$scratch/output"
grep -q "best of 12 rates .* y = 3.0x + 2.0" "$scratch/output"
