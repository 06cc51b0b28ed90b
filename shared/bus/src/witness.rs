//! Notices that JetStream has lost writes.
//!
//! NATS acknowledges a write before it is on disk. After a power loss, or a restore of its volume,
//! a stream gives out sequences a second time, and newer rows would lose to older fences. So the
//! streams are trusted across a restart of the server only if a process that was connected before
//! it finds every sequence that it saw. Otherwise they are rebuilt, which is always safe.

use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
};

use purser_events::Stream;

use crate::{Bus, BusError, jetstream::newest_message, streams};

/// What one process has seen of the streams on one run of a server.
pub(crate) struct Witness {
    server: String,
    highest: Mutex<BTreeMap<Stream, u64>>,
}

impl Witness {
    pub(crate) fn new(client: &async_nats::Client) -> Self {
        Self { server: client.server_info().server_id, highest: Mutex::default() }
    }

    pub(crate) fn note(&self, stream: Stream, sequence: u64) {
        let mut highest = self.highest.lock().unwrap_or_else(PoisonError::into_inner);
        let known = highest.entry(stream).or_default();
        *known = sequence.max(*known);
    }

    fn highest(&self) -> BTreeMap<Stream, u64> {
        self.highest.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Bus {
    /// Says whether the streams can be trusted. If not, it ends their epoch.
    /// `earlier` is this process's last session, if it had one.
    pub async fn vouch(&self, earlier: Option<&Bus>) -> Result<bool, BusError> {
        let subject = Stream::Control.sentinel_subject();
        let Some(sentinel) = newest_message(&self.jetstream, &subject).await? else {
            return Ok(false);
        };
        let witness = earlier.filter(|earlier| earlier.epoch == self.epoch).map(|it| &it.witness);
        // In a cluster each connection may meet another server, so its id says nothing.
        let restarted = self.jetstream.client().server_info().cluster.is_none()
            && sentinel.payload != self.witness.server;
        let mut trusted = !restarted || witness.is_some_and(|it| sentinel.payload == it.server);
        for (stream, seen) in witness.map(|it| it.highest()).unwrap_or_default() {
            trusted &=
                !Stream::STATE.contains(&stream) || self.last_sequence(stream).await? >= seen;
        }
        if !trusted {
            self.forget(&subject, sentinel.sequence).await?;
        } else if restarted {
            // Only in place of the one that was read: a sentinel that is gone must stay gone.
            streams::place_sentinel(&self.jetstream, Stream::Control, sentinel.sequence).await?;
        }
        Ok(trusted)
    }
}
