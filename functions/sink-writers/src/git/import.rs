//! Commits as one stream for `git fast-import`, however many files and parts there are.

use std::fmt::Write;

use jiff::Timestamp;
use purser_events::sink::Git;
use sha1::{Digest, Sha1};

const SCRATCH_REF: &str = "refs/purser/new";

pub(super) struct Commit {
    pub message: String,
    /// By path, in the order in which they are made.
    pub changes: Vec<(String, Change)>,
}

pub(super) enum Change {
    Write(String),
    /// The id of a blob that the clone has.
    Reuse(String),
    Remove,
}

/// It makes git print the id of the last commit. `trees` has each commit's finished tree, or is empty.
pub(super) fn stream(
    sink: &Git,
    parent: Option<&str>,
    commits: &[Commit],
    trees: &[String],
    now: Timestamp,
) -> String {
    let [name, email] = [&sink.author_name, &sink.author_email]
        .map(|text| text.replace(|c: char| c.is_control() || c == '<' || c == '>', ""));
    let mut out = format!("feature done\nreset {SCRATCH_REF}\n");
    out.extend(parent.map(|parent| format!("from {parent}\n")));
    for (index, Commit { message, changes }) in commits.iter().enumerate() {
        let _ = writeln!(out, "commit {SCRATCH_REF}\nmark :1");
        let _ = writeln!(out, "committer {name} <{email}> {} +0000", now.as_second());
        data(&mut out, &format!("{}\n", message.replace('\0', "").trim()));
        if let Some(tree) = trees.get(index) {
            let _ = writeln!(out, "M 040000 {tree} \"\"\n");
            continue;
        }
        for (path, change) in changes {
            let path = path.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            let _ = match change {
                Change::Write(_) => writeln!(out, "M 100644 inline \"{path}\""),
                Change::Reuse(blob) => writeln!(out, "M 100644 {blob} \"{path}\""),
                Change::Remove => writeln!(out, "D \"{path}\""),
            };
            if let Change::Write(text) = change {
                data(&mut out, text);
            }
        }
        out.push('\n');
    }
    out + "get-mark :1\ndone\n"
}

/// A stream that only stores the new files' contents.
pub(super) fn blobs(commits: &[Commit]) -> String {
    let mut out = "feature done\n".to_owned();
    for (_, change) in commits.iter().flat_map(|commit| &commit.changes) {
        if let Change::Write(text) = change {
            out.push_str("blob\n");
            data(&mut out, text);
        }
    }
    out + "done\n"
}

fn data(out: &mut String, text: &str) {
    let _ = writeln!(out, "data {}\n{text}", text.len());
}

/// What Git calls a file with this content. Comparing ids saves reading the branch's files.
pub(super) fn blob_id(text: &str) -> String {
    let header = format!("blob {}\0", text.len());
    hex::encode(Sha1::new().chain_update(header).chain_update(text).finalize())
}
