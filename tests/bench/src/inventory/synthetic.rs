//! An API server with more Deployments than a real one can hold here. It makes up their list
//! and watch, and passes all else on to the real one.

use std::{collections::HashMap, ops::Range, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::{
    body::{Body, to_bytes},
    extract::{Request, State},
    response::Response,
};
use futures::{StreamExt, stream};
use purser_stack::Stack;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch};

use super::site::NAMESPACE;
use crate::{deployment, population::Stencil};

const FIRST_VERSION: usize = 1;

struct Server {
    real: kube::Client,
    count: usize,
    whole: Stencil,
    metadata: Stencil,
    /// The number and the new state of each patched Deployment, in the order of their versions.
    changes: watch::Sender<Vec<(usize, Value)>>,
}

/// Serves until the process ends, and gives a kubeconfig and a client for it.
pub async fn serve(stack: &Stack, count: usize) -> Result<(PathBuf, kube::Client)> {
    let mut first = deployment::json(NAMESPACE, 0);
    first["metadata"]["resourceVersion"] = FIRST_VERSION.to_string().into();
    let stencil = |it: &Value| Stencil::new(it.to_string().into(), &deployment::marks(0));
    let (whole, metadata) = (stencil(&first), stencil(&metadata_of(&first)));
    let changes = watch::Sender::default();
    let server = Server { real: stack.cluster()?.client(), count, whole, metadata, changes };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "it",
        "clusters": [{"name": "it", "cluster": {"server": url}}],
        "users": [{"name": "it", "user": {}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
    });
    let path = stack.new_folder("synthetic")?.join("kubeconfig");
    std::fs::write(&path, config.to_string())?;
    let router = axum::Router::new().fallback(answer).with_state(Arc::new(server));
    tokio::spawn(async { axum::serve(listener, router).await });
    Ok((path, kube::Config::new(url.parse()?).try_into()?))
}

async fn answer(
    State(server): State<Arc<Server>>,
    request: Request,
) -> Result<Response, (http::StatusCode, String)> {
    server.answer(request).await.map_err(|error| (http::StatusCode::BAD_GATEWAY, error.to_string()))
}

impl Server {
    async fn answer(&self, request: Request) -> Result<Response> {
        let (mut head, body) = request.into_parts();
        let (path, body) = (head.uri.path(), to_bytes(body, usize::MAX).await?);
        let query = head.uri.query().unwrap_or_default().split('&');
        let query: HashMap<_, _> = query.filter_map(|pair| pair.split_once('=')).collect();
        if let (&http::Method::PATCH, Some((_, number))) =
            (&head.method, path.split_once("/deployments/app-"))
        {
            return self.patch(number.parse()?, &serde_json::from_slice(&body)?);
        }
        if path != "/apis/apps/v1/deployments" || query.contains_key("labelSelector") {
            head.headers.remove(http::header::HOST);
            let request = http::Request::from_parts(head, kube::client::Body::from(body));
            return Ok(self.real.send(request).await?.map(Body::new));
        }
        let number = |name| query.get(name).and_then(|it| it.parse::<usize>().ok());
        if query.contains_key("watch") {
            let lasting = Duration::from_secs(number("timeoutSeconds").unwrap_or(30).try_into()?);
            return Ok(self.watch(number("resourceVersion").context("no version")?, lasting));
        }
        let accepted = head.headers.get(http::header::ACCEPT).and_then(|it| it.to_str().ok());
        let is_partial = accepted.is_some_and(|it| it.contains("PartialObjectMetadata"));
        let first = number("continue").unwrap_or(0);
        let end = (first + number("limit").unwrap_or(self.count)).min(self.count);
        Ok(self.list(first..end, is_partial))
    }

    /// Takes only the label `release` from the patch.
    fn patch(&self, number: usize, patch: &Value) -> Result<Response> {
        let mut object = deployment::json(NAMESPACE, number);
        object["metadata"]["labels"]["release"] = patch["metadata"]["labels"]["release"].clone();
        let answer = serde_json::to_vec(&metadata_of(&object))?;
        self.changes.send_modify(|changes| {
            let version = FIRST_VERSION + changes.len() + 1;
            object["metadata"]["resourceVersion"] = version.to_string().into();
            changes.push((number, object));
        });
        Ok(Response::new(answer.into()))
    }

    fn watch(&self, since: usize, lasting: Duration) -> Response {
        let start = (self.changes.subscribe(), since.saturating_sub(FIRST_VERSION));
        let events = stream::unfold(start, async |(mut changes, next)| {
            let object = changes.wait_for(|it| it.len() > next).await.ok()?[next].1.clone();
            let line = format!("{}\n", json!({"type": "MODIFIED", "object": object}));
            Some((anyhow::Ok(line), (changes, next + 1)))
        });
        Response::new(Body::from_stream(events.take_until(tokio::time::sleep(lasting))))
    }

    fn list(&self, page: Range<usize>, is_partial: bool) -> Response {
        let changes = self.changes.borrow();
        let changed: HashMap<_, _> =
            changes.iter().filter(|it| page.contains(&it.0)).map(|it| (it.0, &it.1)).collect();
        let stencil = if is_partial { &self.metadata } else { &self.whole };
        let next = if page.end < self.count { page.end.to_string() } else { String::new() };
        let items = Vec::from_iter(page.map(|number| match changed.get(&number) {
            Some(object) if is_partial => metadata_of(object).to_string().into_bytes(),
            Some(object) => object.to_string().into_bytes(),
            None => stencil.copy(&deployment::marks(number)),
        }));
        let version = FIRST_VERSION + changes.len();
        let start = format!(
            r#"{{"metadata":{{"resourceVersion":"{version}","continue":"{next}"}},"items":["#
        );
        Response::new([start.as_bytes(), &items.join(&b','), b"]}"].concat().into())
    }
}

fn metadata_of(object: &Value) -> Value {
    json!({"metadata": object["metadata"]})
}
