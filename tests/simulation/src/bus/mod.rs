//! JetStream, in memory.

mod connection;
mod consumer;
mod streams;

pub use self::{
    connection::Connection,
    consumer::{pull, release, settle},
    streams::{Streams, fire_timers},
};
