//! Lists and watches as raw JSON, each under a deadline.

use std::{pin::Pin, time::Duration};

use futures::{AsyncBufRead, AsyncBufReadExt};
use kube::{
    api::{ListParams, WatchParams},
    core::{ListMeta, Request, Status},
};
use purser_bus::BusError;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

/// Two pages are in memory at once, each in several copies.
const PAGE_SIZE: u32 = 250;

/// Whatever the error, the kind is listed again. The variants differ in what is reported.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    #[error("{0}")]
    NotServed(String),
    #[error("the API server is unreachable: {0}")]
    Unreachable(String),
    #[error(transparent)]
    Bus(#[from] BusError),
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused(status) => Some(status.code),
            _ => None,
        }
    }

    pub fn unreachable(cause: impl ToString) -> Self {
        Self::Unreachable(cause.to_string())
    }
}

/// What to list or watch.
#[derive(Clone, Debug)]
pub struct Query {
    pub path: String,
    pub labels: Option<String>,
    pub metadata_only: bool,
}

#[derive(Deserialize)]
pub struct Page {
    pub metadata: ListMeta,
    pub items: Option<Vec<Box<RawValue>>>,
}

#[derive(Deserialize)]
pub struct Change {
    #[serde(rename = "type")]
    pub kind: ChangeKind,
    pub object: Box<RawValue>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    silence: Duration,
}

pub struct Changes {
    lines: Pin<Box<dyn AsyncBufRead + Send>>,
    silence: Duration,
}

impl Api {
    pub fn new(client: kube::Client, silence: Duration) -> Self {
        Self { client, silence }
    }

    /// `None` is a 404.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Error> {
        let request = http::Request::get(path).body(Vec::new()).map_err(Error::unreachable)?;
        match self.fetch(request).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    /// One page of a consistent list. The page's `continue_` is absent only on the last.
    pub async fn list(&self, query: &Query, continuation: Option<String>) -> Result<Page, Error> {
        let params = ListParams {
            label_selector: query.labels.clone(),
            limit: Some(PAGE_SIZE),
            continue_token: continuation,
            ..Default::default()
        };
        let at = Request::new(&query.path);
        let request =
            if query.metadata_only { at.list_metadata(&params) } else { at.list(&params) };
        let mut page: Page = self.fetch(request.map_err(Error::unreachable)?).await?;
        page.metadata.continue_.take_if(|token| token.is_empty());
        Ok(page)
    }

    /// The server is asked to end the watch well before silence would count as death, so a
    /// healthy connection is never silent for that long.
    pub async fn watch(&self, query: &Query, version: &str) -> Result<Changes, Error> {
        let seconds = u32::try_from(self.silence.as_secs() * 2 / 3).unwrap_or(u32::MAX);
        let params = WatchParams {
            label_selector: query.labels.clone(),
            timeout: Some(seconds.clamp(1, 290)),
            ..Default::default()
        };
        let at = Request::new(&query.path);
        let request = if query.metadata_only {
            at.watch_metadata(&params, version)
        } else {
            at.watch(&params, version)
        };
        let opening = self.client.request_stream(request.map_err(Error::unreachable)?);
        Ok(Changes { lines: Box::pin(self.in_time(opening).await?), silence: self.silence })
    }

    /// Fails as a list or a watch would, at little cost.
    pub async fn try_following(&self, query: &Query) -> Result<(), Error> {
        let request = Request::new(&query.path).list_metadata(&ListParams::default().limit(1));
        let page: Page = self.fetch(request.map_err(Error::unreachable)?).await?;
        self.watch(query, &page.metadata.resource_version.unwrap_or_default()).await.map(drop)
    }

    async fn fetch<T: DeserializeOwned>(
        &self,
        request: http::Request<Vec<u8>>,
    ) -> Result<T, Error> {
        let text = self.in_time(self.client.request_text(request)).await?;
        serde_json::from_str(&text).map_err(unreadable)
    }

    async fn in_time<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
        match tokio::time::timeout(self.silence, call).await.map_err(|_| silent())? {
            Ok(value) => Ok(value),
            Err(kube::Error::Api(status)) => Err(Error::Refused(status)),
            Err(error) => Err(Error::unreachable(error)),
        }
    }
}

impl Changes {
    /// `None` when the server ends the watch.
    pub async fn next(&mut self) -> Result<Option<Change>, Error> {
        let mut line = String::new();
        let read = tokio::time::timeout(self.silence, self.lines.read_line(&mut line));
        if read.await.map_err(|_| silent())?.map_err(Error::unreachable)? == 0 {
            return Ok(None);
        }
        let change: Change = serde_json::from_str(&line).map_err(unreadable)?;
        if change.kind == ChangeKind::Error {
            let status = serde_json::from_str(change.object.get()).map_err(unreadable)?;
            return Err(Error::Refused(status));
        }
        Ok(Some(change))
    }
}

fn silent() -> Error {
    Error::unreachable("the connection went silent")
}

/// Leaves out serde's message, which may quote a Secret's annotation.
fn unreadable(error: serde_json::Error) -> Error {
    Error::Unreachable(format!("its answer is unreadable at byte {}", error.column()))
}
