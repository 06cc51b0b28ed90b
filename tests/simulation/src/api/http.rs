//! The requests that `kube::Client` makes.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc};

use axum::body::Body;
use http::{Method, Response, header::CONTENT_TYPE};
use serde_json::{Value, json};

use super::{
    Change, Key, Kind, Object,
    store::{Api, Refusal, Written},
};
use crate::{
    Sabotage,
    port::{Nature, Port},
    world::World,
};

pub fn client(port: Port) -> kube::Client {
    kube::Client::new(tower::service_fn(move |request| answer(port.clone(), request)), "default")
}

async fn answer(
    port: Port,
    request: http::Request<kube::client::Body>,
) -> std::io::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = body.collect_bytes().await.map_err(std::io::Error::other)?;
    let Some(request) = Request::parse(&head, &body) else {
        return Ok(Response::new(discovery(head.uri.path()).into()));
    };
    if request.parameter("watch") == "true" {
        return Ok(Response::new(request.watch(port)));
    }
    let Key { kind, name, .. } = &request.key;
    let part = if request.is_for_status { "/status" } else { "" };
    let labels = request.parameter("labelSelector");
    let label = format!("{} {}/{name}{part} {labels}", head.method, kind.plural);
    let nature = if head.method == Method::GET { Nature::Read } else { Nature::Write };
    let served = port.call(label, nature, move |world| request.serve(world)).await;
    let (code, text) = served.map_err(|_| std::io::Error::other("no answer"))?;
    Response::builder().status(code).body(text.into()).map_err(std::io::Error::other)
}

fn discovery(path: &str) -> String {
    let version = path.splitn(3, '/').nth(2).unwrap_or_default();
    let served = Kind::all().iter().filter(|it| it.gvk.api_version() == version).map(|it| {
        let Kind { gvk, plural, namespaced, .. } = it;
        format!(
            r#"{{"name":"{plural}","singularName":"","kind":"{}","namespaced":{namespaced},"verbs":["list","watch"]}}"#,
            gvk.kind
        )
    });
    format!(r#"{{"groupVersion":"{version}","resources":[{}]}}"#, Vec::from_iter(served).join(","))
}

struct Request {
    method: Method,
    /// Its name is empty for a collection.
    key: Key,
    is_for_status: bool,
    parameters: BTreeMap<String, String>,
    content_type: String,
    body: Value,
}

impl Request {
    /// `None` for a request for the kinds of a group.
    fn parse(head: &http::request::Parts, body: &[u8]) -> Option<Self> {
        let path = Vec::from_iter(head.uri.path().split('/'));
        let path = &path[if path[1] == "api" { 3 } else { 4 }..];
        let (namespace, path) = match path {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            path => ("", path),
        };
        let plural = *path.first()?;
        let kind = Kind::all().iter().find(|it| it.plural == plural).expect(plural);
        let name = path.get(1).copied().unwrap_or_default();
        let query = head.uri.query().unwrap_or_default().as_bytes();
        let content_type = head.headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
        Some(Self {
            method: head.method.clone(),
            key: Key { kind, namespace: namespace.into(), name: name.into() },
            is_for_status: path.get(2) == Some(&"status"),
            parameters: url::form_urlencoded::parse(query).into_owned().collect(),
            content_type: content_type.unwrap_or_default().into(),
            body: serde_json::from_slice(body).unwrap_or_default(),
        })
    }

    fn parameter(&self, name: &str) -> &str {
        self.parameters.get(name).map_or("", String::as_str)
    }

    fn selects(&self, object: &Object) -> bool {
        (self.key.namespace.is_empty() || self.key.namespace == object.key.namespace)
            && object.has_labels(self.parameter("labelSelector"))
            && object.has_fields(self.parameter("fieldSelector"))
    }

    fn serve(self, world: &mut World) -> (u16, String) {
        if self.method == Method::GET && self.key.name.is_empty() {
            return (200, self.list(&world.api));
        }
        let name = self.key.name.clone();
        let refusal = match self.perform(&mut world.api) {
            Ok(object) => return (200, as_read(&object, world.sabotage)),
            Err(refusal) => refusal,
        };
        let code = match refusal {
            Refusal::NotFound => 404,
            Refusal::Invalid => 422,
            Refusal::AlreadyExists | Refusal::Conflict => {
                world.count("races lost at the API server");
                409
            }
        };
        let reason = format!("{refusal:?}");
        world.note(|| format!("  {reason}"));
        let status = json!({
            "status": "Failure", "code": code, "reason": reason, "message": reason,
            "details": {"name": name},
        });
        (code, status.to_string())
    }

    fn list(&self, api: &Api) -> String {
        let items = api.list(self.key.kind).filter(|it| self.selects(it));
        let items = Vec::from_iter(items.map(|it| it.json.as_str())).join(",");
        let (gvk, version) = (&self.key.kind.gvk, api.version);
        format!(
            r#"{{"apiVersion":"{}","kind":"{}List","metadata":{{"resourceVersion":"{version}"}},"items":[{items}]}}"#,
            gvk.api_version(),
            gvk.kind
        )
    }

    fn perform(self, api: &mut Api) -> Written {
        let Self { method, key, body, .. } = self;
        match (method.as_str(), self.content_type.as_str()) {
            ("GET", _) => api.get(&key).cloned().ok_or(Refusal::NotFound),
            ("POST", _) => {
                let name = body["metadata"]["name"].as_str().unwrap_or_default().into();
                api.create(Key { name, ..key }, body)
            }
            ("DELETE", _) => api.delete(&key, &body["preconditions"]),
            ("PUT", _) => api.update(&key, |object| *object = body),
            (_, "application/apply-patch+yaml") => api.apply(key, body),
            (_, "application/json-patch+json") => {
                let patch: json_patch::Patch = serde_json::from_value(body).expect("a JSON patch");
                api.update(&key, |object| json_patch::patch(object, &patch).expect("it applies"))
            }
            _ => api.update(&key, |object| json_patch::merge(object, &body)),
        }
    }

    /// It never ends.
    fn watch(self, port: Port) -> Body {
        let version: u64 = self.parameter("resourceVersion").parse().expect("a version");
        let request = Arc::new(self);
        Body::from_stream(futures::stream::unfold(version, move |version| {
            let (port, request, kind) = (port.clone(), request.clone(), request.key.kind);
            let has_news = move |world: &World| {
                world.api.log(kind).last().is_some_and(|it| it.version > version)
            };
            let read = move |world: &mut World| {
                let log = world.api.log(kind);
                let news = &log[log.partition_point(|it| it.version <= version)..];
                let lines = String::from_iter(news.iter().filter_map(|it| request.line_for(it)));
                Some((Ok::<_, Infallible>(lines), world.api.version))
            };
            async move { port.act_when(has_news, format!("watches {}", kind.plural), read).await }
        }))
    }

    fn line_for(&self, change: &Change) -> Option<String> {
        let was_shown = change.before.as_ref().is_some_and(|it| self.selects(it));
        let word = match (was_shown, !change.is_removal && self.selects(&change.object)) {
            (false, false) => return None,
            (false, true) => "ADDED",
            (true, true) => "MODIFIED",
            (true, false) => "DELETED",
        };
        Some(format!("{{\"type\":\"{word}\",\"object\":{}}}\n", change.object.json))
    }
}

fn as_read(object: &Object, sabotage: Option<Sabotage>) -> String {
    match sabotage {
        Some(Sabotage::RetentionIsOffByOne) => {
            object.json.replace(r#""keepLatest":2"#, r#""keepLatest":1"#)
        }
        _ => object.json.clone(),
    }
}
