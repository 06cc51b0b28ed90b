//! The streams, and which subjects each one holds.

/// A JetStream stream. None is the record: all but HISTORY and DEAD are rebuilt after a wipe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stream {
    /// The newest reference to each reconciled object, the functions' shared state, and timers.
    Control,
    /// The newest state of each collected object.
    Objects,
    /// The newest of each row, and the routes that lead rows to sinks.
    Rows,
    /// Requests, each kept until its function acknowledges it.
    Work,
    /// Copies of events, and the record of what functions wrote, capped by age and size.
    History,
    /// Events that failed for good, capped by age and size.
    Dead,
}

impl Stream {
    pub const ALL: [Self; 6] =
        [Self::Control, Self::Objects, Self::Rows, Self::Work, Self::History, Self::Dead];

    /// Those whose sequences other streams and the sinks refer to.
    pub const STATE: [Self; 4] = [Self::Control, Self::Objects, Self::Rows, Self::Work];

    pub fn name(self) -> &'static str {
        match self {
            Self::Control => "CONTROL",
            Self::Objects => "OBJECTS",
            Self::Rows => "ROWS",
            Self::Work => "WORK",
            Self::History => "HISTORY",
            Self::Dead => "DEAD",
        }
    }

    /// The second tokens of this stream's subjects, as in `purser.<area>.>`.
    fn areas(self) -> &'static [&'static str] {
        match self {
            Self::Control => &["ctl", "state", "timer", "due"],
            Self::Objects => &["obj"],
            Self::Rows => &["row", "route"],
            Self::Work => &["work"],
            Self::History => &["history"],
            Self::Dead => &["dead"],
        }
    }

    pub fn subjects(self) -> Vec<String> {
        self.areas().iter().map(|area| format!("purser.{area}.>")).collect()
    }

    /// A subject of this stream that no event has, and no function's filter matches.
    pub fn sentinel_subject(self) -> String {
        format!("purser.{}.sentinel", self.areas().first().unwrap_or(&""))
    }

    /// The stream that holds a subject, or all that a filter matches.
    pub fn holding(subject: &str) -> Option<Self> {
        let (area, _) = subject.strip_prefix("purser.")?.split_once('.')?;
        Self::ALL.into_iter().find(|stream| stream.areas().contains(&area))
    }
}
