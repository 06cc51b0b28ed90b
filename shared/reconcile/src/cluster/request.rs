//! One request to the API server or to a tape, and its answer.

use std::time::Duration;

use purser_function::Failure;
use serde::Deserialize;
use serde_json::Value;

use super::Cluster;

/// A silent connection must not hold an event for ever.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

impl Cluster {
    pub(crate) async fn send(&self, request: http::Request<Vec<u8>>) -> Result<String, ApiError> {
        let Some(tape) = &self.tape else { return self.send_live(request).await };
        if request.method() != http::Method::GET {
            return Err(ApiError::Unreachable("a preview writes nothing".into()));
        }
        let question = format!("GET {}", request.uri());
        let ask = Box::pin(async {
            match self.send_live(request).await {
                Ok(text) => Ok(Ok(decode(&text).unwrap_or(Value::String(text)))),
                Err(ApiError::Refused(status)) => Ok(Err(status)),
                Err(other) => Err(other),
            }
        });
        let answer = tape.answer(question, ask, ApiError::Unreachable).await?;
        answer.map(|it| it.to_string()).map_err(ApiError::Refused)
    }

    async fn send_live(&self, request: http::Request<Vec<u8>>) -> Result<String, ApiError> {
        let client =
            self.client.as_ref().ok_or_else(|| ApiError::Unreachable("there is none".into()))?;
        // Boxed, as reads that run side by side would each hold its room on the stack.
        match Box::pin(tokio::time::timeout(REQUEST_TIMEOUT, client.request_text(request))).await {
            Ok(Ok(text)) => Ok(text),
            Ok(Err(kube::Error::Api(status))) => Err(ApiError::Refused(status)),
            Ok(Err(error)) => Err(ApiError::Unreachable(error.to_string())),
            Err(_) => Err(ApiError::Unreachable("no answer in time".into())),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("{}", .0.message)]
    Refused(Box<kube::core::Status>),
    #[error("the API server is unreachable: {0}")]
    Unreachable(String),
}

impl ApiError {
    /// A bare 404 also comes from a proxy, or for a kind that is not served. That proves nothing.
    pub(crate) fn names_missing_object(&self) -> bool {
        matches!(self, Self::Refused(status) if status.code == 404
            && status.details.as_ref().is_some_and(|details| !details.name.is_empty()))
    }
}

/// The error leaves out the text, which may be a Secret's.
pub(crate) fn decode<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, Failure> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text)).map_err(
        |error| {
            Failure::retry(format!("the API server's answer is unreadable at {}", error.path()))
        },
    )
}
