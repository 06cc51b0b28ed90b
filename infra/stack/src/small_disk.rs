//! A file system that is small enough to fill.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use nix::unistd::geteuid;

use crate::process::{Process, Program, read_log};
use crate::wait;

const MEBIBYTES: u64 = 192;

/// A tmpfs in the mount namespace of a child. The machine does not see it, and it goes with that child.
#[derive(Debug)]
pub struct SmallDisk {
    path: PathBuf,
    _holder: Process,
}

impl SmallDisk {
    /// Needs root, or a machine that lets users have namespaces.
    pub(crate) async fn mount(folder: &Path) -> Result<Self> {
        let script = format!(
            r#"mount -t tmpfs -o size={MEBIBYTES}m tmpfs "$1" && : >"$1/mounted" && exec sleep infinity"#
        );
        let program = Program::new("unshare", folder)
            .args((!geteuid().is_root()).then_some("--map-root-user"))
            .args(["--mount", "sh", "-c", &script, "small-disk"]);
        let log = folder.with_extension("log");
        let mut holder = program.arg(folder).spawn(&log)?;
        let path = PathBuf::from(format!("/proc/{}/root{}", holder.id(), folder.display()));
        let mounted = wait::until("a tmpfs", async || match holder.exit_status() {
            Some(_) => Ok(false),
            None => Ok(fs::metadata(path.join("mounted"))?.is_file()),
        });
        ensure!(mounted.await?, "cannot mount a tmpfs: {}", read_log(&log).trim());
        Ok(Self { path, _holder: holder })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Takes all the room that is left. Call it again to take what has been freed since.
    pub fn fill(&self) -> Result<()> {
        let mut ballast = File::options().create(true).append(true).open(self.ballast())?;
        let mut zeros = io::Read::take(File::open("/dev/zero")?, (MEBIBYTES + 1) << 20);
        match io::copy(&mut zeros, &mut ballast) {
            Err(error) if error.kind() == ErrorKind::StorageFull => Ok(()),
            other => bail!("{} did not fill up: {other:?}", self.path.display()),
        }
    }

    /// Undoes [`Self::fill`].
    pub fn make_room(&self) -> Result<()> {
        Ok(fs::remove_file(self.ballast())?)
    }

    fn ballast(&self) -> PathBuf {
        self.path.join("ballast")
    }
}
