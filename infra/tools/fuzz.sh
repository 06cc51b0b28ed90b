#!/usr/bin/env bash
# `infra/run fuzz`: each target of tests/fuzz under libFuzzer, on one core.
set -euo pipefail
cd "$(dirname "$0")/../.."
root=$PWD home=$PURSER_CACHE/fuzz
fuzzer=$home/debug/purser-fuzz

RUSTC_WRAPPER=$root/infra/tools/fuzz-rustc.sh cargo build --locked --workspace --target-dir "$home" \
  --bin purser-fuzz --features purser-fuzz/libfuzzer --config profile.dev.package.libfuzzer-sys.opt-level=1

# As much stack as the threads have on which purser parses.
ulimit -s 2048
read -ra targets <<<"${PURSER_FUZZ_ONLY:-$("$fuzzer" 2>/dev/null | xargs)}"
status=0
for target in "${targets[@]}"; do
  mkdir -p "$home/runs/$target" && cd "$home/runs/$target"
  if PURSER_FUZZ_TARGET=$target "$fuzzer" corpus -dict=words -max_len=4096 -timeout=10 \
    -max_total_time="${PURSER_FUZZ_SECONDS:-60}" -print_final_stats=1 &>log; then
    echo "$target: $(awk '/^stat::number_of_executed_units/ { print $2 }' log) inputs"
  else
    tail -n 40 log
    echo "$target: failed. See $PWD, and keep the input in tests/fuzz/failures/$target/"
    status=1
  fi
done
exit "$status"
