pub mod kafka;

#[allow(dead_code, reason = "only the parsers are called")]
#[path = "../../../../functions/sink-writers/src/messages/log.rs"]
mod log;
