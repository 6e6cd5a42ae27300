#!/usr/bin/env bash
# Builds pi.c with MPICH, and runs it with four ranks on two nodes. On Debian, MPICH is in the packages
# mpich and libmpich-dev.
#
#   examples/mpi/run.sh path/to/heddle
set -euo pipefail
# shellcheck source=examples/dev-cluster.sh
source "$(dirname "$0")/../dev-cluster.sh"
command -v mpicc.mpich >/dev/null || { echo "First: apt install mpich libmpich-dev" >&2; exit 1; }

mpicc.mpich -o "$scratch/pi" examples/mpi/pi.c
start_cluster --replicas 1 --agents 2 --vcores 2
"$heddle" run -n 4 --mpi --memory 512M --file "$scratch/pi" -- ./pi | tee "$scratch/output"
grep -q "pi is 3.14159265" "$scratch/output"
