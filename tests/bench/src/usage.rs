//! What the kernel has counted for a process, and for a folder.

use std::{fs, os::unix::fs::MetadataExt, path::Path, time::Duration};

use anyhow::{Context, Result};

/// /proc counts in these on every Linux.
const TICK: Duration = Duration::from_millis(10);

pub struct Usage {
    pub processor: Duration,
    pub resident: u64,
    pub peak_resident: u64,
    /// The part of `resident` that is the program's file, which the kernel can drop and share.
    pub mapped: u64,
}

impl Usage {
    pub fn of(process: Option<u32>) -> Result<Self> {
        let process = process.context("the process has ended")?;
        let status = fs::read_to_string(format!("/proc/{process}/status"))?;
        let bytes = |field: &str| {
            let line = status.lines().find_map(|line| line.strip_prefix(field));
            let kibibytes = line.and_then(|it| it.trim().strip_suffix(" kB")?.parse::<u64>().ok());
            kibibytes.map(|it| it << 10).with_context(|| format!("no {field}"))
        };
        let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
        let fields = stat.rsplit_once(") ").context("no name")?.1.split(' ');
        let ticks: Result<u32, _> = fields.skip(11).take(2).map(str::parse::<u32>).sum();
        Ok(Self {
            processor: TICK * ticks?,
            resident: bytes("VmRSS:")?,
            peak_resident: bytes("VmHWM:")?,
            mapped: bytes("RssFile:")?,
        })
    }
}

pub fn disk(folder: &Path) -> u64 {
    let files = walkdir::WalkDir::new(folder).into_iter().flatten();
    files.filter_map(|it| it.metadata().ok()).map(|it| it.blocks() * 512).sum()
}
