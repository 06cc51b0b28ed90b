//! Durations and sizes, against readings in whole numbers.

use purser_backup_api::checks;
use purser_inventory_api::KollectSinkSpec;
use serde_json::json;

use crate::{Target, texts};

const SECOND: u128 = 1_000_000_000;
const DAY: u128 = 86_400 * SECOND;

pub const TARGET: Target = Target {
    name: "durations",
    check,
    seeds: || texts(&["1h30m", "+1.5s", "0", "23h59m59s999ms", ".5m10µs", "10Gi", "1.5k"]),
    words: "ns·us·µs·ms·s·m·h·d·.·0·9999999999·24h·-·+· ·PT·Ki·Ei·E·e3",
};

fn check(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok().filter(|it| it.len() <= 30)?;
    let sink: KollectSinkSpec =
        serde_json::from_value(json!({"type": "git", "exportMinInterval": text})).unwrap();
    let interval = sink.export_min_interval().ok().flatten().map(|it| it.as_nanos());
    let duration = checks::duration("field", Some(text), 0).ok().flatten();
    let expected = nanoseconds(text);
    // Each term may be rounded.
    let slack = text.len() as u128;
    let is_right = |read: u128| expected.is_some_and(|it| it.abs_diff(read) <= slack);
    match interval {
        Some(read) => assert!(is_right(read) && read <= DAY, "{read} is not {expected:?}"),
        None => assert!(expected.is_none_or(|it| it + slack > DAY), "{expected:?} is refused"),
    }
    if let Some(read) = duration {
        let nanoseconds = u128::try_from(read.as_nanos()).expect("it is negative");
        // The backup kinds also take forms that Go does not.
        assert!(is_right(nanoseconds) || expected.is_none(), "{read} is not {expected:?}");
        assert_eq!(checks::duration("field", Some(&format!("{read:#}")), 0), Ok(duration));
    }
    let size = checks::size("field", text).ok();
    if let Some(read) = size {
        let expected = bytes(text).unwrap_or(u128::MAX).min(u64::MAX.into());
        assert!(expected.abs_diff(read.into()) <= 1 + (expected >> 50), "{read} is not {expected}");
    }
    (interval.is_some() || size.is_some()).then_some(())
}

/// The number at the start, times the unit after it, and the rest.
fn term(text: &str, unit: impl Fn(&str) -> Option<u128>) -> Option<(u128, &str)> {
    let is_numeric = |letter: char| letter.is_ascii_digit() || letter == '.';
    let (number, rest) = text.split_at(text.find(|it| !is_numeric(it)).unwrap_or(text.len()));
    let (name, rest) = rest.split_at(rest.find(is_numeric).unwrap_or(rest.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    format!("{whole}{fraction}").parse::<u128>().ok()?;
    let (unit, digit) = (unit(name)?, |it: u8| u128::from(it - b'0'));
    let fraction = fraction.bytes().rev().fold(0, |sum, it| (sum + digit(it) * unit) / 10);
    let whole = whole.bytes().fold(0, |sum, it| sum * 10 + digit(it));
    Some((whole.checked_mul(unit)?.checked_add(fraction)?, rest))
}

/// As Go reads a duration that has no minus.
fn nanoseconds(text: &str) -> Option<u128> {
    let unit = |name: &str| match name {
        "ns" => Some(1),
        "us" | "µs" | "μs" => Some(1000),
        "ms" => Some(1_000_000),
        "s" => Some(SECOND),
        "m" => Some(60 * SECOND),
        "h" => Some(3600 * SECOND),
        _ => None,
    };
    let (mut rest, mut sum) = (text.strip_prefix('+').unwrap_or(text), 0_u128);
    if rest == "0" {
        return Some(0);
    }
    loop {
        let (more, after) = term(rest, unit)?;
        (sum, rest) = (sum.checked_add(more).filter(|it| *it <= i64::MAX as u128)?, after);
        if rest.is_empty() {
            return Some(sum);
        }
    }
}

fn bytes(text: &str) -> Option<u128> {
    let unit = |name: &str| {
        let (base, letter) = name.strip_suffix('i').map_or((1000_u128, name), |it| (1024, it));
        let power = ["", "K", "M", "G", "T", "P", "E"]
            .iter()
            .position(|it| it.eq_ignore_ascii_case(letter))?;
        Some(base.pow(power as u32))
    };
    term(text, unit).map(|(bytes, _)| bytes)
}
