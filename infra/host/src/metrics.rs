//! The host's metrics. Every label comes from a fixed set.

use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    events: Family<Labels<3>, Counter>,
    batches: Family<Labels<2>, Histogram>,
    pub(crate) sessions: Counter,
    spans: Option<crate::Spans>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            events: Family::default(),
            batches: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.001, 4.0, 9))
            }),
            sessions: Counter::default(),
            spans: None,
        }
    }
}

impl Metrics {
    pub fn with_spans(spans: Option<crate::Spans>) -> Self {
        Self { spans, ..Self::default() }
    }

    /// A function has finished with an event.
    pub fn record_span(
        &self,
        function: &str,
        event: &purser_events::Event,
        start: jiff::Timestamp,
        error: Option<&str>,
    ) {
        self.record_attempt(function, (event, 1), start, error);
    }

    pub(crate) fn record_attempt(
        &self,
        function: &str,
        attempt: (&purser_events::Event, u32),
        start: jiff::Timestamp,
        error: Option<&str>,
    ) {
        self.spans.iter().for_each(|spans| spans.record(function, attempt, start, error));
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register("events", "Events handled, by outcome", self.events.clone());
        registry.register("batch_duration_seconds", "Time in a function", self.batches.clone());
        registry.register(
            "bus_sessions",
            "Times that work on the bus began",
            self.sessions.clone(),
        );
    }

    pub(crate) fn count_event(
        &self,
        function: &'static str,
        lane: &'static str,
        outcome: &'static str,
    ) {
        self.events
            .get_or_create(&[("function", function), ("lane", lane), ("outcome", outcome)])
            .inc();
    }

    pub(crate) fn observe_batch(&self, function: &'static str, lane: &'static str, took: Duration) {
        self.batches
            .get_or_create(&[("function", function), ("lane", lane)])
            .observe(took.as_secs_f64());
    }
}
