//! Many histories, told on standard output.

use std::ops::Range;

use crate::{Counts, History, Job};

/// From `PURSER_SEED`, which is one seed or `FIRST..END`.
pub fn seeds_asked_for() -> Option<Range<u64>> {
    let text = std::env::var("PURSER_SEED").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("PURSER_SEED is N or FIRST..END");
    Some(match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text).saturating_add(1),
    })
}

#[derive(Default)]
pub struct Survey {
    pub counts: Counts,
    pub failing: Vec<u64>,
}

impl Survey {
    /// A history that is alone prints its trace.
    pub fn of(job: Job, seeds: Range<u64>) -> Self {
        println!("{job:?}: seeds {seeds:?}");
        let (mut survey, is_alone) = (Self::default(), seeds.clone().nth(1).is_none());
        for seed in seeds {
            let history = History { job, seed, sabotage: None };
            let report = if is_alone { history.trace() } else { history.run() };
            report.trace.iter().for_each(|line| println!("{line}"));
            for (what, count) in report.counts.into_iter().chain([("histories", 1)]) {
                *survey.counts.entry(what).or_default() += count;
            }
            if let Some(violation) = report.violation {
                println!("PURSER_SEED={seed} fails {:?}: {}", violation.check, violation.detail);
                survey.failing.push(seed);
            }
        }
        survey.counts.iter().for_each(|(what, count)| println!("{count:>10} {what}"));
        survey
    }
}
