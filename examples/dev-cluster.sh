# shellcheck shell=bash
# Sourced by the examples that run on a cluster of their own. The example's first argument is the
# heddle binary. The example goes on in the repository's root, and has the folder $scratch, which is
# removed at its exit. The processes in $started are stopped then.
heddle=$(realpath "${1:?give the path of the heddle binary}")
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

scratch=$(mktemp -d)
started=()
clean_up() {
    kill "${started[@]}" 2>/dev/null || true
    wait
    rm -rf "$scratch"
}
trap clean_up EXIT

# wait_for PID COMMAND...: until COMMAND succeeds, as long as the process PID lives.
wait_for() {
    until "${@:2}"; do
        kill -0 "$1" 2>/dev/null || { echo "example: process $1 ended too soon" >&2; exit 1; }
        sleep 0.02
    done
}

# start_cluster FLAGS...: starts `heddle dev` with its data in $scratch/cluster, and points later
# commands at it.
start_cluster() {
    touch "$scratch/dev.out"
    "$heddle" dev --port 0 --data-dir "$scratch/cluster" "$@" >"$scratch/dev.out" &
    started+=($!)
    wait_for $! grep -q "is ready" "$scratch/dev.out"
    HEDDLE_SERVER=$(grep -o 'ready at [^ ]*' "$scratch/dev.out" | cut -d' ' -f3)
    export HEDDLE_SERVER
}
