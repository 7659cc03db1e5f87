#!/bin/sh
# Usage: run.sh TARGET [SECONDS]
# Runs a fuzz target of build-fuzz/: for so many seconds on a corpus that it keeps, or else briefly and repeatably.
set -eu
target=$1 seconds=${2-}
folder=$PWD/build-fuzz/runs/$target
if [ -n "$seconds" ]; then
    corpus=$folder/corpus length="-max_total_time=$seconds"
else
    corpus=$folder/short length="-seed=1 -runs=50000 -reload=0"
    rm -rf "$corpus"
fi
mkdir -p "$corpus"

# A file may ask for much memory within its limits. Denying that is quick, and tests the paths of failure.
export ASAN_OPTIONS=allocator_may_return_null=1:max_allocation_size_mb=32:malloc_context_size=8:quarantine_size_mb=16
export UBSAN_OPTIONS=print_stacktrace=1 LEHR_FUZZ_SEEDS="$corpus" HOME="$folder" OMP_NUM_THREADS=1
# The targets write a file for each input, which is several times quicker in memory.
[ ! -w /dev/shm ] || TMPDIR=/dev/shm
TMPDIR=$(mktemp -d -p "${TMPDIR-}")
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT

# shellcheck disable=SC2086
if "build-fuzz/tests/fuzz/$target" $length -max_len=4096 -len_control=0 -timeout=60 -artifact_prefix="$folder/" "$corpus" \
    >"$folder/log" 2>&1; then
    echo "$target: $(grep '^#[0-9]*.DONE' "$folder/log")"
else
    grep -v -e '^#[0-9]' -e 'failed to allocate' "$folder/log" | tail -n 100
    echo "$target failed; to repeat that: build-fuzz/tests/fuzz/$target FILE" >&2
    exit 1
fi
