//! The trees of commits with very many files, made in Git's index.
//!
//! `git fast-import` searches a folder from its start for each file, which for 100,000 takes minutes.

use std::collections::BTreeMap;

use super::{
    import::{self, Change, Commit},
    repository::Session,
};
use crate::error::Result;

/// Each commit costs a pass over the whole index, which pays only for a crowded folder.
const MANY_IN_ONE_FOLDER: usize = 5000;
const NO_BLOB: &str = "0000000000000000000000000000000000000000";

impl Session<'_> {
    /// One for each commit, or none if `fast-import` had better make them.
    pub(super) async fn trees(&self, parent: Option<&str>, commits: &[Commit]) -> Vec<String> {
        let mut paths = commits.iter().flat_map(|commit| &commit.changes).map(|(path, _)| path);
        let mut by_folder = BTreeMap::<&str, usize>::new();
        for path in paths.clone() {
            *by_folder.entry(path.rsplit_once('/').map_or("", |it| it.0)).or_default() += 1;
        }
        let is_crowded = by_folder.into_values().any(|count| count >= MANY_IN_ONE_FOLDER);
        // With only a warning, the index leaves out a path that Windows could take for `.git`.
        if !is_crowded || paths.any(|path| path.contains(':')) {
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
