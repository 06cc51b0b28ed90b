//! Sends spans to an OpenTelemetry collector, as OTLP over HTTP in JSON.

use std::time::Duration;

use jiff::Timestamp;
use purser_events::Event;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use url::Url;

/// Spans beyond this are dropped, so that a slow collector costs no memory and delays no event.
const QUEUE: usize = 4096;
const BATCH: usize = 512;
const TIMEOUT: Duration = Duration::from_secs(10);
const KIND_CONSUMER: u8 = 5;
const STATUS_ERROR: u8 = 2;

pub struct Spans(mpsc::Sender<Value>);

impl Spans {
    /// `collector` is the URL below which `v1/traces` is.
    pub fn export_to(collector: &Url, headers: HeaderMap) -> reqwest::Result<Self> {
        let client =
            reqwest::Client::builder().default_headers(headers).timeout(TIMEOUT).build()?;
        let url = format!("{}/v1/traces", collector.as_str().trim_end_matches('/'));
        let (sender, mut queue) = mpsc::channel(QUEUE);
        tokio::spawn(async move {
            let (mut spans, mut was_failing) = (Vec::new(), false);
            while queue.recv_many(&mut spans, BATCH).await > 0 {
                let body = json!({ "resourceSpans": [{
                    "resource": { "attributes": [attribute("service.name", "purser")] },
                    "scopeSpans": [{ "scope": { "name": "purser" }, "spans": std::mem::take(&mut spans) }],
                }] });
                let request = client.post(&url).header(CONTENT_TYPE, "application/json");
                let sent = request.body(body.to_string()).send().await;
                let error = sent.and_then(reqwest::Response::error_for_status).err();
                if !std::mem::replace(&mut was_failing, error.is_some())
                    && let Some(error) = error
                {
                    tracing::warn!(error = %error.without_url(), "spans are being lost");
                }
            }
        });
        Ok(Self(sender))
    }

    /// The first attempt has the id by which other spans name their parent.
    pub(crate) fn record(
        &self,
        function: &str,
        (event, attempt): (&Event, u32),
        start: Timestamp,
        error: Option<&str>,
    ) {
        let span = event.span_in(function);
        let Some(place) = self.0.try_reserve().ok().filter(|_| span.is_sampled) else { return };
        let object = event.data.object().map(ToString::to_string).unwrap_or_default();
        place.send(json!({
            "traceId": format!("{:032x}", span.trace),
            "spanId": format!("{:016x}", span.span ^ u64::from(attempt.saturating_sub(1))),
            "parentSpanId": event.traceparent.map(|it| format!("{:016x}", it.span)).unwrap_or_default(),
            "name": function,
            "kind": KIND_CONSUMER,
            "startTimeUnixNano": start.as_nanosecond().to_string(),
            "endTimeUnixNano": Timestamp::now().as_nanosecond().to_string(),
            "attributes": [
                attribute("cloudevents.event_id", &event.id),
                attribute("cloudevents.event_type", event.data.event_type()),
                attribute("purser.object", &object),
            ],
            "status": error.map_or(json!({}), |it| json!({ "code": STATUS_ERROR, "message": it })),
        }));
    }
}

fn attribute(key: &str, value: &str) -> Value {
    json!({ "key": key, "value": { "stringValue": value } })
}
