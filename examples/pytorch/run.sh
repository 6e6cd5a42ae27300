#!/usr/bin/env bash
# Trains a model with two ranks on a cluster of three nodes, and kills rank 1's node half-way. The gang
# starts again on the nodes that are left, and resumes from its checkpoint.
#
#   [PYTHON=path/to/python] examples/pytorch/run.sh path/to/heddle
set -euo pipefail
# shellcheck source=examples/dev-cluster.sh
source "$(dirname "$0")/../dev-cluster.sh"
python=$(command -v "${PYTHON:-python3}")
"$python" -c "import torch" || { echo "Set PYTHON to a Python that has PyTorch." >&2; exit 1; }

start_cluster --replicas 1 --agents 3 --vcores 1 --memory-mb 2048 --node-timeout 5s
touch "$scratch/output"
# The nodes share this machine's disk. On a real cluster the checkpoint belongs on a shared mount.
"$heddle" run -n 2 --gang --memory 2G --prefix --file examples/pytorch/train.py \
    -- "$python" train.py "$scratch/checkpoint.pt" > >(tee "$scratch/output") &
job=$!
started+=("$job")
wait_for $job grep -q "epoch 5:" "$scratch/output"

read -r node pid < <(sed -n 's/.*rank 1 is on \(.*\) as process \(.*\)/\1 \2/p' "$scratch/output")
echo "Killing the agent of $node, and rank 1, with SIGKILL."
kill -KILL "$(cat "$scratch/cluster/$node/heddle.lock")" "$pid"
wait $job
"$heddle" app status 1
grep -q "resuming after epoch" "$scratch/output"
