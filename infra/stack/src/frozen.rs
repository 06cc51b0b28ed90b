//! SIGSTOP for one of our programs and for all that it started.

use std::collections::BTreeSet;
use std::fs;

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::process::Watchdog;

/// Stopped processes. They go on when this is dropped, or when we die.
#[derive(Debug)]
#[must_use]
pub struct Frozen {
    processes: BTreeSet<Pid>,
    _watchdog: Watchdog,
}

impl Frozen {
    /// The process group will not do: it holds the watchdog, and Postgres's backends leave it.
    pub(crate) fn tree_of(child: u32) -> Result<Self> {
        let (mut processes, mut found) =
            (BTreeSet::new(), vec![Pid::from_raw(child.cast_signed())]);
        // Parents first, so that they start no more children.
        while !found.is_empty() {
            found.iter().for_each(|process| _ = kill(*process, Signal::SIGSTOP));
            processes.extend(found);
            found = children_of(&processes);
        }
        let ids = Vec::from_iter(processes.iter().map(Pid::to_string)).join(" ");
        Ok(Self { processes, _watchdog: Watchdog::start("kill -s CONT $1", ids)? })
    }

    /// SIGKILL for all of them, so that none sees another die.
    pub fn kill(mut self) {
        self.let_go(Signal::SIGKILL);
    }

    fn let_go(&mut self, signal: Signal) {
        for process in std::mem::take(&mut self.processes) {
            let _ = kill(process, signal);
        }
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.let_go(Signal::SIGCONT);
    }
}

/// Those that are not among `parents` themselves.
fn children_of(parents: &BTreeSet<Pid>) -> Vec<Pid> {
    let child = |entry: fs::DirEntry| {
        let process = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        let parent = Pid::from_raw(status(process, "PPid")?.parse().ok()?);
        (parents.contains(&parent) && !parents.contains(&process)).then_some(process)
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect()
}

fn status(process: Pid, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    Some(value.trim().into())
}

#[cfg(test)]
mod tests {
    use anyhow::ensure;

    use super::*;
    use crate::process::Program;
    use crate::wait;

    #[tokio::test]
    async fn a_child_that_left_the_group_stops_goes_on_and_dies_with_its_parent() {
        let home = tempfile::tempdir().unwrap();
        let program = Program::new("sh", home.path()).args(["-c", "setsid sleep 300 & wait"]);
        let parent = program.spawn(&home.path().join("log")).unwrap();
        let root = BTreeSet::from([Pid::from_raw(parent.id().cast_signed())]);
        let child = wait::until("a child", async || match children_of(&root).pop() {
            Some(child) => Ok(child),
            None => anyhow::bail!("there is none"),
        });
        let child = child.await.unwrap();
        let becomes = async |states: &str| {
            let check = async || {
                let state = status(child, "State").unwrap_or("X".into());
                ensure!(state.starts_with(|it| states.contains(it)), "{state}");
                Ok(())
            };
            wait::until(states, check).await.unwrap();
        };
        let frozen = Frozen::tree_of(parent.id()).unwrap();
        becomes("T").await;
        drop(frozen);
        becomes("S").await;
        Frozen::tree_of(parent.id()).unwrap().kill();
        becomes("XZ").await;
    }
}
