//! What an inventory costs.

pub mod bytes;
pub mod idle;
mod latency;
pub mod memory;
mod plain;
mod site;
pub mod speed;
mod synthetic;
