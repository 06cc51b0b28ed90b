#!/usr/bin/env bash
# rustc for fuzz.sh. Only the crates that parse report their coverage, and only the small ones among
# them are optimised, so that the build costs little more than a plain one.
set -euo pipefail

coverage=(-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-{level=3,inline-8bit-counters,pc-table})
case ${CARGO_CRATE_NAME:-} in
  purser_expr | purser_yaml | purser_fuzz | granit_parser | croner)
    exec "$@" "${coverage[@]}" -Copt-level=2 -Coverflow-checks=on
    ;;
  purser_events | purser_backup_api | purser_inventory_api) exec "$@" "${coverage[@]}" ;;
  *) exec "$@" ;;
esac
