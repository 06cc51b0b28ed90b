use std::time::Duration;

use purser_events::sink::{FailureClass, SinkFailure};

/// Why a sink was not written, typed by what happens next. The text reaches status and logs, so
/// it never holds a credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Transient(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Terminal(String),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// A late writer meets this once. A second cluster under the same name meets it every time,
    /// and must not be told that its export is done.
    pub(crate) fn later_epoch() -> Self {
        Self::Transient(
            "the sink holds a later export of this Inventory; if another cluster writes to it \
             too, give each sink its own spec.cluster"
                .into(),
        )
    }
}

impl From<Error> for SinkFailure {
    fn from(error: Error) -> Self {
        let (class, message) = match error {
            Error::Transient(message) => (FailureClass::Transient, message),
            Error::Forbidden(message) => (FailureClass::Forbidden, message),
            Error::Terminal(message) => (FailureClass::Terminal, message),
        };
        Self { class, message }
    }
}

pub(crate) async fn within<T>(
    limit: Duration,
    what: &str,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
        Err(Error::Transient(format!("{what} timed out after {} s", limit.as_secs())))
    })
}

/// A server's words, on one line and short enough for a condition.
pub(crate) fn excerpt(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|w| !w.is_empty());
    words.collect::<Vec<_>>().join(" ").chars().take(400).collect()
}
