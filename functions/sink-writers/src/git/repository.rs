//! The branches of a remote, through a bare clone that is only a cache.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use jiff::Timestamp;
use purser_events::sink::Git;
use tempfile::TempDir;

use super::{
    command::{Remote, scratch_folder},
    export::digest,
    import::{self, Commit},
    ledger::{Ledger, Search},
    survey::Contents,
};
use crate::error::{Error, Result};

/// Older versions ignore `http.curloptResolve`, and would look the host up again, unguarded.
const OLDEST_GIT: [u32; 2] = [2, 37];
/// How many commits to search: 4096 by others on top of the ledger, and those that make it up.
const MAX_SEARCH: usize = 4096 + 256;
const SEARCH_DEPTHS: [usize; 3] = [16, 512, MAX_SEARCH];
/// A commit may carry a large ledger, so few are read at a time.
const MAX_COMMITS_PER_PAGE: usize = 128;
/// A larger file is no export, and is not read.
const MAX_FILE_BYTES: usize = 64 << 20;
const MAX_READ_BYTES: usize = 512 << 20;

pub(super) struct BareClone {
    folder: TempDir,
    /// By branch: the last tip that was searched, and its ledger.
    ledgers: Mutex<BTreeMap<String, (String, Arc<Ledger>)>>,
}

impl BareClone {
    pub(super) async fn create() -> Result<Self> {
        let folder = scratch_folder()?;
        let local = Remote::default();
        let version = text(local.git(folder.path(), &["version"], b"").await?);
        let numbers: Vec<u32> =
            version.split([' ', '.']).filter_map(|word| word.parse().ok()).collect();
        if numbers.as_slice() < OLDEST_GIT.as_slice() {
            return Err(Error::Terminal(format!(
                "Git sinks need git 2.37 or later, and purser has {version}"
            )));
        }
        let init = ["init", "--quiet", "--bare", "--template=", "--object-format=sha1"];
        local.git(folder.path(), &init, b"").await?;
        Ok(Self { folder, ledgers: Mutex::default() })
    }

    pub(super) fn exists(&self) -> bool {
        self.folder.path().join("HEAD").exists()
    }

    fn is_shallow(&self) -> bool {
        self.folder.path().join("shallow").exists()
    }

    fn ledgers(&self) -> MutexGuard<'_, BTreeMap<String, (String, Arc<Ledger>)>> {
        self.ledgers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Each path, and its blob unless it is a link or a submodule.
pub(super) type Files = BTreeMap<String, Option<String>>;

/// A branch as it was fetched. All is empty if it does not exist.
#[derive(Default)]
pub(super) struct Base {
    pub tip: Option<String>,
    pub ledger: Arc<Ledger>,
    pub files: Files,
}

pub(super) struct Session<'a> {
    pub clone: &'a BareClone,
    pub remote: &'a Remote,
    pub sink: &'a Git,
}

impl Session<'_> {
    pub(super) async fn remote_tip(&self, branch: &str) -> Result<Option<String>> {
        let wanted = format!("refs/heads/{branch}");
        let listed = self.git(&["ls-remote", "--heads", "--", &self.remote.url, &wanted]).await?;
        let mut refs = listed.lines().filter_map(|line| line.split_once('\t'));
        Ok(refs.find(|(_, name)| *name == wanted).map(|(tip, _)| tip.into()))
    }

    pub(super) async fn fetch(&self, branch: &str) -> Result<Base> {
        let Some(tip) = self.remote_tip(branch).await? else { return Ok(Base::default()) };
        self.load(branch, &format!("refs/heads/{branch}"), &tip).await
    }

    /// A commit that `branch` once was at.
    pub(super) async fn fetch_commit(&self, branch: &str, id: &str) -> Result<Base> {
        self.load(branch, id, id).await
    }

    async fn load(&self, branch: &str, source: &str, expected: &str) -> Result<Base> {
        let mut tip = self.local_tip(branch).await?;
        if tip != expected {
            let first_depth = self.sink.clone_depth.map_or(1, |depth| depth as usize);
            tip = self.download(branch, source, tip.is_empty().then_some(first_depth)).await?;
        }
        let (searched, mut ledger) = self.clone.ledgers().get(branch).cloned().unwrap_or_default();
        if searched != tip {
            let mut search = self.search(&tip, &ledger).await?;
            for depth in SEARCH_DEPTHS {
                if !search.is_complete() && search.seen < depth && self.clone.is_shallow() {
                    tip = self.download(branch, source, Some(depth)).await?;
                    search = self.search(&tip, &ledger).await?;
                }
            }
            ledger = Arc::new(search.finish());
            self.clone.ledgers().insert(branch.into(), (tip.clone(), Arc::clone(&ledger)));
        }
        let listing = self.git(&["ls-tree", "-r", "-z", &tip]).await?;
        let files = listing.split('\0').filter_map(file_entry).collect();
        Ok(Base { tip: Some(tip), ledger, files })
    }

    async fn search<'k>(&self, tip: &str, known: &'k Ledger) -> Result<Search<'k>> {
        let mut search = Search::new(known);
        while !search.is_complete() && search.seen < MAX_SEARCH {
            let (before, page) = (search.seen, (search.seen * 4).clamp(1, MAX_COMMITS_PER_PAGE));
            let (skip, limit) = (format!("--skip={before}"), format!("--max-count={page}"));
            let listing = self
                .git(&["rev-list", "--header", "--date-order", &skip, &limit, tip, "--"])
                .await?;
            listing.split('\0').filter(|it| !it.is_empty()).for_each(|it| search.feed(it));
            if search.seen < before + page {
                break;
            }
        }
        Ok(search)
    }

    /// Those of `paths` that are files, with one process for about 64 MiB.
    pub(super) async fn read(&self, files: &Files, paths: Vec<&str>) -> Result<Contents> {
        let blobs: Vec<_> =
            paths.into_iter().filter_map(|path| Some((path, files.get(path)?.as_ref()?))).collect();
        let mut contents = Contents::new();
        if blobs.is_empty() {
            return Ok(contents);
        }
        let ids: String = blobs.iter().map(|(_, id)| format!("{id}\n")).collect();
        let sizes = self.feed(&["cat-file", "--batch-check=%(objectsize)"], &ids).await?;
        let mut queue = (blobs.iter().zip(sizes.lines()))
            .filter_map(|((path, id), size)| Some((*path, *id, size.parse().ok()?)))
            .filter(|(_, _, size): &(_, _, usize)| *size <= MAX_FILE_BYTES)
            .collect::<Vec<_>>();
        // Many paths can share one blob, so a small repository may be any size when read.
        if queue.iter().map(|(_, _, size)| size).sum::<usize>() > MAX_READ_BYTES {
            return Err(Error::Terminal(format!(
                "the files at this Inventory's paths hold more than {} MiB; delete those that \
                 are not its export, or split the Inventory",
                MAX_READ_BYTES >> 20
            )));
        }
        while !queue.is_empty() {
            let (mut batch, mut ids, mut bytes) = (Vec::new(), String::new(), 0);
            while let Some((path, id, size)) = queue.pop_if(|it| bytes + it.2 <= MAX_FILE_BYTES) {
                bytes += size + ".\n\n".len();
                ids.extend([id, "\n"]);
                batch.push((path, size));
            }
            let output = self.run(&["cat-file", "--batch=."], ids.as_bytes()).await?;
            let mut start = 0;
            for (path, size) in batch {
                start += ".\n".len();
                contents.extend(output.get(start..start + size).map(|it| (path.into(), it.into())));
                start += size + "\n".len();
            }
        }
        Ok(contents)
    }

    /// Makes the commits on top of `parent`, and returns the last, which gets the `headers`.
    pub(super) async fn commit(
        &self,
        parent: Option<&str>,
        commits: &[Commit],
        headers: &str,
        now: Timestamp,
    ) -> Result<String> {
        let trees = self.trees(parent, commits).await;
        let stream = import::stream(self.sink, parent, commits, &trees, now);
        let last = self.feed(&["fast-import", "--quiet", "--force"], &stream).await?;
        // fast-import writes no headers of ours.
        let plain = self.git(&["cat-file", "commit", &last]).await? + "\n\n";
        let (own, message) = plain.split_once("\n\n").unwrap_or_default();
        let raw = format!("{own}\n{headers}\n{}\n", message.trim_end());
        self.feed(&["hash-object", "-w", "-t", "commit", "--stdin"], &raw).await
    }

    /// Moves the branch to `tip` if it is still at `expected`. Returns false if it was not.
    pub(super) async fn push(
        &self,
        branch: &str,
        tip: &str,
        expected: Option<&str>,
    ) -> Result<bool> {
        let lease =
            format!("--force-with-lease=refs/heads/{branch}:{}", expected.unwrap_or_default());
        let refspec = format!("{tip}:refs/heads/{branch}");
        if let Err(error) =
            self.git(&["push", "--quiet", &lease, "--", &self.remote.url, &refspec]).await
        {
            // Servers word a lost race in many ways, so the branch itself is asked.
            match self.remote_tip(branch).await {
                Ok(now) if now.as_deref() == Some(tip) => {}
                Ok(now) if now.as_deref() != expected => return Ok(false),
                _ if error.to_string().contains("cannot lock ref") => return Ok(false),
                _ => return Err(error),
            }
        }
        self.git(&["update-ref", &local_ref(branch), tip]).await?;
        Ok(true)
    }

    pub(super) async fn have_same_files(&self, commits: [&str; 2]) -> Result<bool> {
        let [one, other] = commits.map(|commit| format!("{commit}^{{tree}}"));
        let trees = self.git(&["rev-parse", &one, &other]).await?;
        Ok(trees.split_once('\n').is_some_and(|(one, other)| one == other))
    }

    async fn download(&self, branch: &str, source: &str, depth: Option<usize>) -> Result<String> {
        let depth = depth.map(|depth| format!("--depth={depth}"));
        let refspec = format!("+{source}:{}", local_ref(branch));
        let mut arguments = vec!["fetch", "--quiet", "--no-tags"];
        arguments.extend(depth.as_deref());
        arguments.extend(["--", &self.remote.url, &refspec]);
        self.git(&arguments).await?;
        self.local_tip(branch).await
    }

    /// Empty before the first fetch.
    async fn local_tip(&self, branch: &str) -> Result<String> {
        self.git(&["for-each-ref", "--format=%(objectname)", &local_ref(branch)]).await
    }

    async fn git(&self, arguments: &[&str]) -> Result<String> {
        self.feed(arguments, "").await
    }

    pub(super) async fn feed(&self, arguments: &[&str], input: &str) -> Result<String> {
        self.run(arguments, input.as_bytes()).await.map(text)
    }

    async fn run(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        self.remote.git(self.clone.folder.path(), arguments, input).await
    }
}

/// By a digest, since the branches `a` and `a/b` could not both have a ref.
fn local_ref(branch: &str) -> String {
    format!("refs/purser/{}", digest(branch))
}

/// One line of `ls-tree`.
fn file_entry(line: &str) -> Option<(String, Option<String>)> {
    let (about, path) = line.split_once('\t')?;
    let blob = about.strip_prefix("100644 blob ").or_else(|| about.strip_prefix("100755 blob "));
    Some((path.into(), blob.map(Into::into)))
}

fn text(output: Vec<u8>) -> String {
    String::from_utf8_lossy(&output).trim_end().into()
}
