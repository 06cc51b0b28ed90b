//! The API server, in memory. It knows no schema and no permissions.

mod http;
mod kinds;
mod object;
mod store;

pub use self::{
    http::client,
    kinds::Kind,
    object::{Change, Key, Object},
    store::Api,
};
