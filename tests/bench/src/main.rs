//! `infra/run bench`: each benchmark beside its baseline, in one run. See docs/performance.md.

#![allow(clippy::indexing_slicing, reason = "a missing field of JSON is null")]

mod backup;
mod cold_start;
mod deployment;
mod extraction;
mod figures;
mod inventory;
mod migrate;
mod population;
mod requests;
mod simulation;
mod usage;

use anyhow::{Result, bail};
use purser_stack::Tools;

/// As in the `purser` binary, for the benchmarks that run its code in this process.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const USAGE: &str = "usage: purser-bench NAME, where PURSER_BIN names the purser and NAME is one of \
    extraction, inventory, bytes, memory, idle, launch, schedules, transfer, history, migrate, \
    cold-start, model and simulation";

#[tokio::main]
async fn main() -> Result<()> {
    let args = Vec::from_iter(std::env::args().skip(1));
    let [name] = args.as_slice() else { bail!(USAGE) };
    let purser = &Tools::find()?.purser()?;
    match name.as_str() {
        "inventory" => inventory::speed::run().await,
        "bytes" => inventory::bytes::run().await,
        "idle" => inventory::idle::run().await,
        "memory" => inventory::memory::run().await,
        "migrate" => migrate::speed(purser),
        "cold-start" => cold_start::run(purser).await,
        "extraction" => extraction::run().await,
        "launch" => backup::launch().await,
        "schedules" => backup::schedules().await,
        "transfer" => backup::transfer().await,
        "history" => backup::history().await,
        "model" => migrate::model(purser),
        "simulation" => simulation::run(),
        _ => bail!(USAGE),
    }
}
