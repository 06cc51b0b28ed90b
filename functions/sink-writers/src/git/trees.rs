//! The trees of commits with very many files, made in Git's index.
//!
//! `git fast-import` searches a folder from its start for each file, which for 100,000 takes minutes.

use super::{
    import::{self, Change, Commit},
    repository::Session,
};
use crate::error::Result;

const MANY_CHANGES: usize = 5000;
const NO_BLOB: &str = "0000000000000000000000000000000000000000";

impl Session<'_> {
    /// One for each commit, or none if `fast-import` had better make them.
    pub(super) async fn trees(&self, parent: Option<&str>, commits: &[Commit]) -> Vec<String> {
        let mut changes = commits.iter().flat_map(|commit| &commit.changes);
        // With only a warning, the index leaves out a path that Windows could take for `.git`.
        if changes.clone().count() < MANY_CHANGES || changes.any(|(path, _)| path.contains(':')) {
            return Vec::new();
        }
        // It also refuses a branch on which someone else has put such a path.
        self.through_index(parent, commits).await.unwrap_or_default()
    }

    async fn through_index(&self, parent: Option<&str>, commits: &[Commit]) -> Result<Vec<String>> {
        self.feed(&["fast-import", "--quiet"], &import::blobs(commits)).await?;
        self.feed(&["read-tree", parent.unwrap_or("--empty")], "").await?;
        let mut trees = Vec::new();
        for commit in commits {
            let entries = String::from_iter(commit.changes.iter().map(entry));
            self.feed(&["update-index", "-z", "--index-info"], &entries).await?;
            trees.push(self.feed(&["write-tree"], "").await?);
        }
        Ok(trees)
    }
}

fn entry((path, change): &(String, Change)) -> String {
    match change {
        Change::Write(text) => format!("100644 {}\t{path}\0", import::blob_id(text)),
        Change::Reuse(blob) => format!("100644 {blob}\t{path}\0"),
        Change::Remove => format!("0 {NO_BLOB}\t{path}\0"),
    }
}
