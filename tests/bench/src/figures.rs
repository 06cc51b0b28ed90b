//! Sizes, percentiles and the table that a benchmark prints.

use std::time::Duration;

/// A size, divided by `PURSER_BENCH_SCALE` for a quick try.
pub fn scaled(full: usize) -> usize {
    (full / scale()).max(1)
}

fn scale() -> usize {
    let scale = std::env::var("PURSER_BENCH_SCALE").ok().and_then(|it| it.parse().ok());
    scale.unwrap_or(1_usize).max(1)
}

/// The least sample that `percent` of all do not exceed.
pub fn percentile(samples: &[Duration], percent: usize) -> Duration {
    let mut sorted = samples.to_vec();
    sorted.sort();
    let rank = (sorted.len() * percent).div_ceil(100).saturating_sub(1);
    sorted.get(rank).copied().unwrap_or_default()
}

pub fn time(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds if seconds >= 1.0 => format!("{seconds:.2} s"),
        seconds if seconds >= 0.001 => format!("{:.1} ms", seconds * 1e3),
        seconds => format!("{:.1} µs", seconds * 1e6),
    }
}

pub fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

pub fn heading() {
    if scale() > 1 {
        println!("\nA quick try: sizes are divided by {}.", scale());
    }
    println!("\n| Work | purser | Baseline | Result | Target |\n|---|---|---|---|---|");
}

pub fn row(work: &str, purser: &str, baseline: &str, result: &str, target: &str, is_met: bool) {
    let verdict = if is_met { "met" } else { "**missed**" };
    println!("| {work} | {purser} | {baseline} | {result} | {target}: {verdict} |");
}

/// A row for a time that may be `most` times the baseline's.
pub fn ratio(work: &str, purser: Duration, baseline: Duration, most: f64) {
    let ratio = purser.div_duration_f64(baseline);
    let (result, target) = (format!("{ratio:.2}×"), format!("{most}×"));
    row(work, &time(purser), &time(baseline), &result, &target, ratio <= most);
}

/// A row for a time that may be `most` above the baseline's.
pub fn excess(work: &str, purser: Duration, baseline: Duration, most: Duration) {
    let result = format!("{:+.1} ms", (purser.as_secs_f64() - baseline.as_secs_f64()) * 1e3);
    let target = format!("+{} ms", most.as_millis());
    row(work, &time(purser), &time(baseline), &result, &target, purser <= baseline + most);
}
