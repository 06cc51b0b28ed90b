//! Migrations: their speed, and what a model solves.

mod cases;
mod model;
mod speed;

use std::path::Path;

use anyhow::Result;

pub fn speed(purser: &Path) -> Result<()> {
    speed::run(purser, &cases::all()?)
}

pub fn model(purser: &Path) -> Result<()> {
    if std::env::var_os("PURSER_MODEL_PROVIDER").is_none() {
        println!("Left out: the cases through a model, as PURSER_MODEL_PROVIDER is not set.");
        return Ok(());
    }
    model::run(purser, &cases::all()?)
}
