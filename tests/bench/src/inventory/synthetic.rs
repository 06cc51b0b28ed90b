//! An API server with more Deployments than a real one can hold here. It makes up their list,
//! and passes all else on to the real one.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use anyhow::Result;
use axum::{
    body::{Body, to_bytes},
    extract::{Request, State},
    response::Response,
};
use purser_stack::Stack;
use serde_json::json;
use tokio::net::TcpListener;

use super::site::NAMESPACE;
use crate::{deployment, population::Stencil};

struct Server {
    real: kube::Client,
    count: usize,
    whole: Stencil,
    metadata: Stencil,
}

/// Serves until the process ends, and gives a kubeconfig for it.
pub async fn serve(stack: &Stack, count: usize) -> Result<PathBuf> {
    let mut first = deployment::json(NAMESPACE, 0);
    first["metadata"]["resourceVersion"] = "1".into();
    let stencil =
        |it: &serde_json::Value| Stencil::new(it.to_string().into(), &deployment::marks(0));
    let (whole, metadata) = (stencil(&first), stencil(&json!({"metadata": first["metadata"]})));
    let server = Server { real: stack.cluster()?.client(), count, whole, metadata };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "it",
        "clusters": [{"name": "it", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
        "users": [{"name": "it", "user": {}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
    });
    let path = stack.new_folder("synthetic")?.join("kubeconfig");
    std::fs::write(&path, config.to_string())?;
    let router = axum::Router::new().fallback(answer).with_state(Arc::new(server));
    tokio::spawn(async { axum::serve(listener, router).await });
    Ok(path)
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
        let query = head.uri.query().unwrap_or_default().split('&');
        let query: HashMap<_, _> = query.filter_map(|pair| pair.split_once('=')).collect();
        if head.uri.path() != "/apis/apps/v1/deployments" || query.contains_key("labelSelector") {
            head.headers.remove(http::header::HOST);
            let body = kube::client::Body::from(to_bytes(body, usize::MAX).await?);
            return Ok(self.real.send(http::Request::from_parts(head, body)).await?.map(Body::new));
        }
        let number = |name| query.get(name).and_then(|it| it.parse::<usize>().ok());
        if query.contains_key("watch") {
            let quiet =
                std::time::Duration::from_secs(number("timeoutSeconds").unwrap_or(30).try_into()?);
            let end = async move {
                tokio::time::sleep(quiet).await;
                anyhow::Ok("")
            };
            return Ok(Response::new(Body::from_stream(futures::stream::once(end))));
        }
        let accepted = head.headers.get(http::header::ACCEPT).and_then(|it| it.to_str().ok());
        let is_partial = accepted.is_some_and(|it| it.contains("PartialObjectMetadata"));
        let stencil = if is_partial { &self.metadata } else { &self.whole };
        let first = number("continue").unwrap_or(0);
        let end = (first + number("limit").unwrap_or(self.count)).min(self.count);
        let next = if end < self.count { end.to_string() } else { String::new() };
        let items = Vec::from_iter((first..end).map(|n| stencil.copy(&deployment::marks(n))));
        let start =
            format!(r#"{{"metadata":{{"resourceVersion":"1","continue":"{next}"}},"items":["#);
        Ok(Response::new([start.as_bytes(), &items.join(&b','), b"]}"].concat().into()))
    }
}
