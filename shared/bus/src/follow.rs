//! A live copy of a few subjects.

use std::collections::BTreeMap;

use purser_events::Data;

use crate::{
    Bus, BusError, Entry,
    store::{Pages, ScanRequest},
};

/// The newest event of each subject that matches a filter, as it changes.
pub struct Follow<P> {
    scan: Box<dyn Pages>,
    entries: BTreeMap<String, Entry<P>>,
    caught_up: bool,
}

impl Bus {
    pub async fn follow<P>(&self, filter: String) -> Result<Follow<P>, BusError> {
        let request = ScanRequest { filters: vec![filter], first_sequence: 0, headers_only: false };
        let scan = self.store.scan(request).await?;
        Ok(Follow { scan, entries: BTreeMap::new(), caught_up: false })
    }
}

impl<P: TryFrom<Data>> Follow<P> {
    /// Gives all entries, by subject: at once on the first call, and after a change from then on.
    /// The caller may remove those that it is done with. Do not call it again after cancelling it.
    pub async fn next(&mut self) -> Result<&mut BTreeMap<String, Entry<P>>, BusError> {
        let mut page = if self.caught_up { self.scan.wait().await? } else { Vec::new() };
        loop {
            for message in page {
                match message.decode() {
                    Ok(entry) => _ = self.entries.insert(message.subject.to_string(), entry),
                    Err(error) => tracing::warn!(%error, "skipped a message"),
                }
            }
            match self.scan.page_or_end().await? {
                Some(next) => page = next,
                None => break,
            }
        }
        self.caught_up = true;
        Ok(&mut self.entries)
    }
}
