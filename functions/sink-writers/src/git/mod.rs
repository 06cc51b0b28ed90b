//! The Git writer: fetch the branch, decide (`survey`, `layout`, `plan`), commit, push with a lease.
//! If the branch moved meanwhile, it all starts again from the new tip.

mod command;
mod export;
mod gitlab;
mod import;
mod layout;
mod ledger;
mod merge_request;
mod paths;
mod plan;
mod repository;
mod ssh;
mod survey;
mod text;
mod trees;
mod yaml;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use jiff::Timestamp;
use purser_events::sink::{Fence, Git, Operation, SinkAnswered, SinkInvoked, Tls};

use self::{
    command::Remote,
    export::Export,
    gitlab::Api,
    plan::Plan,
    repository::{BareClone, Base, Files, Session},
    survey::Survey,
};
use crate::{
    Settings,
    error::{Error, Result, within},
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(30);
const EXPORT_TIMEOUT: Duration = Duration::from_secs(300);
const PUSH_ATTEMPTS: usize = 8;
const MAX_CLONES: usize = 64;
/// A clone only grows, so it is fetched afresh after this many exports.
const EXPORTS_PER_CLONE: usize = 500;

pub(crate) struct Writer {
    settings: Settings,
    /// By URL and branch, the least recently used first.
    branches: Mutex<VecDeque<([String; 2], SharedBranch)>>,
}

type SharedBranch = Arc<tokio::sync::Mutex<Branch>>;

#[derive(Default)]
struct Branch {
    clone: Option<(BareClone, usize)>,
    /// Exports that found nothing to commit, and so left no fence in the branch.
    seen: BTreeMap<[String; 4], Fence>,
}

impl Writer {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings, branches: Mutex::default() }
    }

    pub(crate) async fn run(&self, sink: &Git, invoked: &SinkInvoked) -> Result<SinkAnswered> {
        let tls = &invoked.connection.tls;
        let remote = Remote::new(sink, tls, self.settings);
        match &invoked.operation {
            Operation::Probe => {
                let work = async { probe(sink, tls, &remote.await?).await };
                within(PROBE_TIMEOUT, "the Git test", work).await.map(|()| SinkAnswered::UNCHANGED)
            }
            Operation::Remove { .. } => Ok(SinkAnswered::UNCHANGED),
            Operation::Replace { inventory, as_of, buckets, rows, held } => {
                let export = Export::new(invoked, sink, inventory, *as_of, *buckets, rows, held);
                let work = async {
                    self.branch(sink).lock().await.export(&remote.await?, tls, &export).await
                };
                within(EXPORT_TIMEOUT, "the export to Git", work).await
            }
            Operation::Apply { .. } => Ok(SinkAnswered::Again),
        }
    }

    fn branch(&self, sink: &Git) -> SharedBranch {
        let key = [sink.url.clone(), sink.branch.clone()];
        let mut branches = self.branches.lock().unwrap_or_else(PoisonError::into_inner);
        let known = branches.iter().position(|(known, _)| *known == key);
        let (key, branch) = known.and_then(|n| branches.remove(n)).unwrap_or((key, Arc::default()));
        branches.push_back((key, Arc::clone(&branch)));
        if branches.len() > MAX_CLONES {
            branches.pop_front();
        }
        branch
    }
}

impl Branch {
    async fn export(
        &mut self,
        remote: &Remote,
        tls: &Tls,
        export: &Export<'_>,
    ) -> Result<SinkAnswered> {
        let entry = &export.entry;
        let owner = [&entry.cluster, &entry.namespace, &entry.name, &entry.sink].map(String::clone);
        if export.is_overtaken_by(self.seen.get(&owner).copied())? {
            return Ok(SinkAnswered::Again);
        }
        // The clone is put back only after a success, so a damaged one is never used twice.
        let (clone, uses) = match self.clone.take() {
            Some((clone, uses)) if uses < EXPORTS_PER_CLONE && clone.exists() => (clone, uses),
            _ => (BareClone::create().await?, 0),
        };
        let answer =
            publish(&Session { clone: &clone, remote, sink: export.sink }, tls, export).await?;
        self.clone = Some((clone, uses + 1));
        if answer != SinkAnswered::Again {
            self.seen.insert(owner, entry.fence);
        }
        Ok(answer)
    }
}

async fn probe(sink: &Git, tls: &Tls, remote: &Remote) -> Result<()> {
    let session = Session { clone: &BareClone::create().await?, remote, sink };
    let tip = session.remote_tip(&sink.branch).await?;
    if let Some(settings) = &sink.merge_request {
        Api::new(sink, tls, remote)?.find("opened", &settings.branch_prefix).await?;
        tip.ok_or_else(|| merge_request::no_target(&sink.branch))?;
    }
    Ok(())
}

async fn publish(session: &Session<'_>, tls: &Tls, export: &Export<'_>) -> Result<SinkAnswered> {
    let gitlab = match &export.sink.merge_request {
        Some(settings) => Some((Api::new(export.sink, tls, session.remote)?, settings)),
        None => None,
    };
    for _ in 0..PUSH_ATTEMPTS {
        let answer = match &gitlab {
            Some((api, settings)) => merge_request::propose(session, api, settings, export).await?,
            None => push_directly(session, export).await?,
        };
        if let Some(answer) = answer {
            return Ok(answer);
        }
    }
    Err(Error::Transient(format!(
        "others pushed to the branch first, {PUSH_ATTEMPTS} times in a row"
    )))
}

/// `None` if someone else pushed first.
async fn push_directly(session: &Session<'_>, export: &Export<'_>) -> Result<Option<SinkAnswered>> {
    let branch = &export.sink.branch;
    let base = session.fetch(branch).await?;
    let now = Timestamp::now();
    let Some(plan) = decide(session, export, &base, &Files::new(), now).await? else {
        return Ok(Some(SinkAnswered::Again));
    };
    let done = SinkAnswered::Done { changed: plan.changes_files(), parts: plan.parts.clone() };
    if plan.commits.is_empty() {
        return Ok(Some(done));
    }
    let headers = base.ledger.headers(&plan.entries, &plan.claims, plan.commits.len(), None);
    let tip = session.commit(base.tip.as_deref(), &plan.commits, &headers, now).await?;
    let mut is_pushed = session.push(branch, &tip, base.tip.as_deref()).await?;
    if !is_pushed && export.sink.force_push {
        // Even by force, another export is never discarded: its writer believes it is there.
        let winner = session.fetch(branch).await?;
        is_pushed = winner.ledger.commit == base.ledger.commit
            && winner.ledger.entries == base.ledger.entries
            && session.push(branch, &tip, winner.tip.as_deref()).await?;
    }
    Ok(is_pushed.then_some(done))
}

/// `None` if the rows do not suffice.
async fn decide(
    session: &Session<'_>,
    export: &Export<'_>,
    base: &Base,
    unmerged: &Files,
    now: Timestamp,
) -> Result<Option<Plan>> {
    let Some(survey) = Survey::new(export, base)? else { return Ok(None) };
    let contents = session.read(&base.files, survey.files_to_read()).await?;
    Plan::new(&survey, &contents, unmerged, now)
}
