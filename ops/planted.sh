#!/usr/bin/env bash
# Shows that the simulation can fail. Each patch in chaos/planted/, or each that is named, is applied
# to a copy of the sources, which must then fail one of the seeds that pass without it.
set -euo pipefail

cd "$(dirname "$0")/.."
root=$PWD
seeds=${SEEDS:-500}
if (($# == 0)); then set -- chaos/planted/*.patch; fi

# Below the checkout, the copy gets its .cargo/, and so can use its dependencies as they are built.
copy=$root/target/planted
rm -rf "$copy"
mkdir -p "$copy"
git ls-files -z --cached --others --exclude-standard -- ':!.cargo' |
    tar --null --files-from - --ignore-failed-read --create | tar --extract --touch --directory "$copy"

plant() {
    GIT_CEILING_DIRECTORIES=$root/target git -C "$copy" apply "$@"
}

missed=0
for patch in "$@"; do
    patch=$(realpath "$patch")
    plant "$patch"
    # With a profile of its own, nothing that is built here is taken for the checkout's.
    (cd "$copy" && cargo build --quiet --locked --workspace --example chaos \
        --target-dir "$root/target" --config profile.dev.debug=false)
    mv "$root/target/debug/examples/chaos" "$copy/chaos-planted"
    plant --reverse "$patch"

    report=$("$copy/chaos-planted" --first 1 --seeds "$seeds" --failures 1 ${JOBS:+--jobs "$JOBS"}) || true
    if caught=$(grep --max-count 1 '^seed .* fails' <<<"$report"); then
        echo "$(basename "$patch" .patch): caught, as ${caught:0:240}"
    else
        echo "$(basename "$patch" .patch): MISSED by $seeds seeds"
        missed=1
    fi
done
exit "$missed"
