//! Threads for tenants' expressions, where the costliest cannot hold up backups, acknowledgements
//! or health checks.
//!
//! Tokio's pool for blocking work grows by dozens of threads under many short jobs, and each has a
//! heap of its own.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex, OnceLock, mpsc},
    thread,
};

use purser_function::Failure;
use tokio::sync::oneshot;

/// One lane cannot keep more busy.
const MOST_THREADS: usize = 8;
const STACK_BYTES: usize = 8 << 20;

type Job = Box<dyn FnOnce() + Send>;

/// They start with the first job, and end when this is dropped.
#[derive(Default)]
pub struct Threads(OnceLock<mpsc::Sender<Job>>);

impl Threads {
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let (answer, answered) = oneshot::channel();
        let job = move || {
            if !answer.is_closed() {
                _ = answer.send(catch_unwind(AssertUnwindSafe(work)));
            }
        };
        let no_thread = || Failure::retry("no thread could be started for extraction");
        self.0.get_or_init(start).send(Box::new(job)).map_err(|_| no_thread())?;
        let ended = answered.await.map_err(|_| no_thread())?;
        ended.map_err(|_| Failure::permanent("the extraction panicked"))
    }
}

fn start() -> mpsc::Sender<Job> {
    let (sender, jobs) = mpsc::channel::<Job>();
    let jobs = Arc::new(Mutex::new(jobs));
    for _ in 0..thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS) {
        let jobs = jobs.clone();
        let next = move || jobs.lock().ok()?.recv().ok();
        let builder = thread::Builder::new().name("extraction".into()).stack_size(STACK_BYTES);
        _ = builder.spawn(|| std::iter::from_fn(next).for_each(|job| job()));
    }
    sender
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_fails_its_own_job_and_costs_no_thread() {
        let threads = Threads::default();
        for _ in 0..=MOST_THREADS {
            let ended = threads.run::<()>(|| panic!("a bug")).await;
            assert!(matches!(ended, Err(Failure::Permanent { .. })));
        }
        assert_eq!(threads.run(|| 7).await.ok(), Some(7));
    }
}
