#!/usr/bin/env bash
# Counts the words in this repository's Rust files on a cluster of three servers and two agents,
# kills the leader half-way, and checks the result against a count made without the cluster.
#
#   examples/demo.sh path/to/heddle
set -euo pipefail
# shellcheck source=examples/dev-cluster.sh
source "$(dirname "$0")/dev-cluster.sh"

tasks=32
half_done() { [ "$(wc -l <"$scratch/counts")" -ge $((tasks / 2)) ]; }
now_ms() { date +%s%3N; }

echo "Starting three servers and two agents, with room for four tasks each."
touch "$scratch/counts"
start_cluster --vcores 4
"$heddle" node list

find "$PWD" -name target -prune -o -name '*.rs' -print >"$scratch/files"
echo
echo "Counting the words in $(wc -l <"$scratch/files") files with $tasks tasks."
# Each task takes every 32nd file. It sleeps first, so that the job is still running at the kill.
# shellcheck disable=SC2016
count='sleep 0.5; sed -n "$((HEDDLE_TASK_INDEX + 1))~${HEDDLE_TASK_COUNT}p" "$FILES" |
       xargs -r -d "\n" cat | LC_ALL=C wc -w'
"$heddle" run -n $tasks --name word-count --env FILES="$scratch/files" -- sh -c "$count" \
    >"$scratch/counts" 2> >(cat >&2) &
job=$!
started+=("$job")
wait_for $job half_done

leader=$(curl -fsS "$HEDDLE_SERVER/v1/raft" | grep -o '"leader":[0-9]*' | cut -d: -f2)
echo "$(wc -l <"$scratch/counts") tasks are done. Killing the leader, server $leader, with SIGKILL."
killed_at=$(now_ms)
kill -KILL "$(cat "$scratch/cluster/server-$leader/heddle.lock")"
curl -fsS -o /dev/null "$HEDDLE_SERVER/v1/jobs" -d '{"name":"first-write","command":["true"]}'
failover_ms=$(($(now_ms) - killed_at))
wait $job

counted=$(($(paste -sd+ "$scratch/counts")))
expected=$(xargs -d '\n' cat <"$scratch/files" | LC_ALL=C wc -w)
echo
"$heddle" app list
echo
echo "Words counted by the cluster: $counted"
echo "Words counted by wc alone:    $expected"
echo "From the kill to the next acknowledged write: $failover_ms ms"
[ "$counted" = "$expected" ] || { echo "demo: the counts differ" >&2; exit 1; }
