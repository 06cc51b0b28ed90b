//! The CloudEvents 1.0 envelope, in structured JSON mode, and the list of event types.

use std::{borrow::Cow, time::Duration};

use jiff::Timestamp;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::{
    DeadLettered, TimerDue, TraceParent, export, migration, oncall, plan, row, sink, watch,
};

/// How long the news of a removal is kept. Whoever misses it is put right by the next full list.
pub(crate) const TOMBSTONE_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

/// An event of our own has named its type by then.
const HEAD_BYTES: usize = 160;

/// The `data` of one event type.
pub trait Payload: Serialize + DeserializeOwned + JsonSchema + Into<Data> {
    /// The CloudEvents `type`.
    const TYPE: &'static str;

    /// Where the event is published. `None` means that it must never be on the bus.
    fn subject(&self) -> Option<String>;

    /// How long the bus keeps the event if nothing replaces it. `None` is for ever.
    fn lifetime(&self) -> Option<Duration> {
        None
    }

    /// A short summary that travels as a header, for scans that need no body.
    fn stamp(&self) -> Option<String> {
        None
    }
}

/// One CloudEvent.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub id: String,
    pub source: String,
    pub time: Timestamp,
    /// The span in which it was made.
    pub traceparent: Option<TraceParent>,
    pub data: Data,
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("not a CloudEvent in structured JSON mode: {0}")]
    Envelope(serde_json::Error),
    #[error("specversion is {0:?}; only \"1.0\" is understood")]
    SpecVersion(String),
    #[error("unknown event type {0:?}")]
    UnknownType(String),
    #[error("the data does not fit the type {event_type}: {cause}")]
    Data { event_type: &'static str, cause: serde_json::Error },
}

/// A CloudEvents 1.0 event in structured mode.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Wire<'a, D> {
    specversion: Cow<'a, str>,
    id: Cow<'a, str>,
    source: Cow<'a, str>,
    #[serde(rename = "type")]
    event_type: Cow<'a, str>,
    #[serde(default)]
    time: Option<Timestamp>,
    #[serde(default)]
    datacontenttype: Option<Cow<'a, str>>,
    /// W3C trace context. One that is malformed is ignored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    traceparent: Option<serde_json::Value>,
    data: D,
}

impl Event {
    /// A new event from the part of purser named `origin`.
    pub fn new(origin: &str, data: impl Into<Data>) -> Self {
        Self {
            id: format!("{:032x}", fastrand::u128(..)),
            source: format!("/purser/{origin}"),
            time: crate::clock::now(),
            traceparent: None,
            data: data.into(),
        }
    }

    pub fn encode(&self) -> serde_json::Result<Vec<u8>> {
        self.encode_within(None)
    }

    /// With `span` as its `traceparent`, unless it has one.
    pub fn encode_within(&self, span: Option<TraceParent>) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&Wire {
            specversion: "1.0".into(),
            id: self.id.as_str().into(),
            source: self.source.as_str().into(),
            event_type: self.data.event_type().into(),
            time: Some(self.time),
            datacontenttype: Some("application/json".into()),
            traceparent: self.traceparent.or(span).map(|it| it.to_string().into()),
            data: &self.data,
        })
    }

    /// Unknown attributes and fields are ignored, so that an older reader takes newer events.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let quick = Self::decode_as::<watch::ObjectChanged>(bytes);
        if let Some(event) = quick.or_else(|| Self::decode_as::<row::RowChanged>(bytes)) {
            return Ok(event);
        }
        let wire: Wire<&RawValue> = serde_json::from_slice(bytes).map_err(DecodeError::Envelope)?;
        if wire.specversion != "1.0" {
            return Err(DecodeError::SpecVersion(wire.specversion.into()));
        }
        let data = Data::decode(&wire.event_type, wire.data)?;
        Ok(wire.into_event(|_| data))
    }

    /// One pass in place of two, for the types that come by the thousand. It names no fault.
    fn decode_as<P: Payload>(bytes: &[u8]) -> Option<Self> {
        let head = str::from_utf8(bytes.get(..HEAD_BYTES)?).ok()?;
        let text = str::from_utf8(head.contains(P::TYPE).then_some(bytes)?).ok()?;
        let wire: Wire<P> = serde_json::from_str(text).ok()?;
        (wire.specversion == "1.0" && wire.event_type == P::TYPE).then(|| wire.into_event(P::into))
    }
}

impl<D> Wire<'_, D> {
    fn into_event(self, data: impl FnOnce(D) -> Data) -> Event {
        Event {
            data: data(self.data),
            id: self.id.into(),
            source: self.source.into(),
            time: self.time.unwrap_or_default(),
            traceparent: self.traceparent.and_then(|it| it.as_str()?.parse().ok()),
        }
    }
}

fn schema_of<P: Payload>() -> (&'static str, Schema) {
    let mut schema = schemars::schema_for!(Wire<'static, P>);
    schema.insert("title".into(), P::TYPE.into());
    for (attribute, value) in [("/properties/type", P::TYPE), ("/properties/specversion", "1.0")] {
        if let Some(property) = schema.pointer_mut(attribute) {
            *property = serde_json::json!({ "const": value });
        }
    }
    (P::TYPE, schema)
}

macro_rules! event_types {
    ($($variant:ident($payload:ty),)*) => {
        /// The data of any event.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        pub enum Data {
            $($variant($payload),)*
        }

        impl Data {
            pub fn event_type(&self) -> &'static str {
                match self { $(Self::$variant(_) => <$payload>::TYPE,)* }
            }

            /// See [`Payload::subject`].
            pub fn subject(&self) -> Option<String> {
                match self { $(Self::$variant(data) => data.subject(),)* }
            }

            /// See [`Payload::lifetime`].
            pub fn lifetime(&self) -> Option<Duration> {
                match self { $(Self::$variant(data) => data.lifetime(),)* }
            }

            /// See [`Payload::stamp`].
            pub fn stamp(&self) -> Option<String> {
                match self { $(Self::$variant(data) => data.stamp(),)* }
            }

            fn decode(event_type: &str, data: &RawValue) -> Result<Self, DecodeError> {
                $(if event_type == <$payload>::TYPE {
                    return serde_json::from_str(data.get())
                        .map(Self::$variant)
                        .map_err(|cause| DecodeError::Data { event_type: <$payload>::TYPE, cause });
                })*
                Err(DecodeError::UnknownType(event_type.into()))
            }
        }

        $(impl From<$payload> for Data {
            fn from(data: $payload) -> Self {
                Self::$variant(data)
            }
        }

        impl TryFrom<Data> for $payload {
            /// The type that the event has instead.
            type Error = &'static str;

            fn try_from(data: Data) -> Result<Self, Self::Error> {
                match data {
                    Data::$variant(data) => Ok(data),
                    other => Err(other.event_type()),
                }
            }
        })*

        /// Each event type with the JSON schema of its whole event.
        pub fn schemas() -> Vec<(&'static str, Schema)> {
            vec![$(schema_of::<$payload>(),)*]
        }
    };
}

event_types! {
    ResourceChanged(watch::ResourceChanged),
    ObjectChanged(watch::ObjectChanged),
    WatchRequested(watch::WatchRequested),
    SourceListed(watch::SourceListed),
    TimerDue(TimerDue),
    DeadLettered(DeadLettered),
    PlanChanged(plan::PlanChanged),
    SweepRequested(plan::SweepRequested),
    PlanSettled(plan::PlanSettled),
    RowChanged(row::RowChanged),
    RowsTallied(row::RowsTallied),
    RouteDeclared(export::RouteDeclared),
    RouteWritten(export::RouteWritten),
    ProbeRequested(export::ProbeRequested),
    ProbeFinished(export::ProbeFinished),
    SinkInvoked(sink::SinkInvoked),
    SinkAnswered(sink::SinkAnswered),
    MigrationRequested(migration::MigrationRequested),
    MigrationReported(migration::MigrationReported),
    ActionTaken(oncall::ActionTaken),
    TriggerAccepted(oncall::TriggerAccepted),
    AgainRequested(oncall::AgainRequested),
}
