//! Schedules. The input's lines are cron, a zone, the jitter, a time and the owner's UID.

use jiff::{SignedDuration, Timestamp, ToSpan, civil::DateTime, tz::TimeZone};
use purser_backup_api::{checks, timetable::Timetable, upkeep::Slots};

use crate::{Target, lines, texts};

const SECOND: SignedDuration = SignedDuration::from_secs(1);

pub const TARGET: Target = Target {
    name: "cron",
    check,
    seeds: || {
        texts(&[
            "H 2 * * *\nEurope/Berlin\n30m\n2026-03-28T12:00:00Z\nuid",
            "*/20 1-3 * * *\nAmerica/New_York\n2h\n2026-11-01T05:10:00Z\n",
            "15,45 1,2 * * 0\nAustralia/Lord_Howe\n\n2026-04-04T14:00:00Z\n",
            "5/15 0 29 2 *\n\n1s\n2026-01-01T00:00:00Z\n",
            "0 0,12 1-7/3 * 1-5\n\n\n2026-12-31T23:59:59Z\n",
            "@daily\nAmerica/Santiago\n24h\n2026-09-05T00:00:00Z\n",
        ])
    },
    words: "H·*·*/·/·-·,· ·L·W·#·?·+·0·7·31·59·MON·SUN·FEB·@hourly·@yearly·Pacific/Apia·\
        America/Havana·Africa/Cairo·2011-12-29·2026-10-25·2026-03-08·2026-10-03·87000h",
};

fn check(input: &[u8]) -> Option<()> {
    let [cron, zone, jitter, time, uid] = lines(input)?;
    let given = |text: &str| Some(text.to_owned()).filter(|it| !it.is_empty());
    let slots = Slots { cron: cron.into(), jitter: given(jitter), timezone: given(zone) };
    let table = Timetable::new("schedule", &slots, uid).ok()?;
    let jitter =
        checks::duration("jitter", slots.jitter.as_deref(), 0).unwrap().unwrap_or_default();
    let mut after: Timestamp = time.parse().ok()?;
    (2000..2200).contains(&after.to_zoned(TimeZone::UTC).year()).then_some(())?;
    for _ in 0..3 {
        let slot = table.slot_after(after).expect("an accepted schedule ends");
        assert!(slot > after && slot.as_second() % 60 == 0, "{slot} follows {after}");
        if let Some(plain) = Plain::parse(cron).filter(|_| zone.is_empty()) {
            assert_eq!(Some(slot), plain.first_after(after), "after {after}");
        }
        // Whenever the scheduler looks, it must find the same slot.
        for between in [after + slot.duration_since(after) / 2, after.max(slot - SECOND)] {
            assert_eq!(table.slot_after(between), Some(slot), "after {after} and {between}");
        }
        let (due, next) = (table.due_at(slot), table.slot_after(slot).unwrap());
        assert!(slot <= due && due < next && due <= slot + jitter, "{slot} is due at {due}");
        assert_eq!(table.latest_due(after, due), Some(slot), "at {due}");
        assert_eq!(table.latest_due(after, due - SECOND), None, "before {due}");
        assert_eq!(table.latest_due(slot, next - SECOND), None, "{slot} comes twice");
        after = slot;
    }
    Some(())
}

/// A second reading of the crons that hold only numbers, lists, ranges and steps.
struct Plain {
    /// For each field, a bit for each value.
    fields: [u64; 5],
    either_day_will_do: bool,
}

impl Plain {
    fn parse(cron: &str) -> Option<Self> {
        cron.bytes().all(|it| b"0123456789*,-/ ".contains(&it)).then_some(())?;
        let texts: [&str; 5] = Vec::from_iter(cron.split_whitespace()).try_into().ok()?;
        let mut fields = [0; 5];
        for (n, (least, most)) in
            [(0, 59), (0, 23), (1, 31), (1, 12), (0, 6)].into_iter().enumerate()
        {
            for term in texts[n].split(',') {
                let (range, step) =
                    term.split_once('/').map_or((term, None), |(a, b)| (a, Some(b)));
                let (first, last): (u8, u8) = match range.split_once('-') {
                    _ if range == "*" => (least, most),
                    Some((first, last)) => (first.parse().ok()?, last.parse().ok()?),
                    None if step.is_some() => (range.parse().ok()?, most),
                    None => (range.parse().ok()?, range.parse().ok()?),
                };
                (least <= first && first <= last && last <= most).then_some(())?;
                let step = step.unwrap_or("1").parse().ok().filter(|it| *it > 0)?;
                (first..=last).step_by(step).for_each(|value| fields[n] |= 1 << value);
            }
        }
        // Crons differ on whether a day such as `*/2` is a wildcard.
        let days = [texts[2], texts[4]];
        let is_clear = days.contains(&"*") || !days.concat().contains('*');
        is_clear.then_some(Self { fields, either_day_will_do: !days.contains(&"*") })
    }

    fn first_after(&self, time: Timestamp) -> Option<Timestamp> {
        let has = |field: usize, value: i8| self.fields[field] >> value & 1 == 1;
        let start = time.to_zoned(TimeZone::UTC).datetime();
        let days = start.date().series(1.day()).filter(|day| {
            let (date, weekday) =
                (has(2, day.day()), has(4, day.weekday().to_sunday_zero_offset()));
            has(3, day.month())
                && if self.either_day_will_do { date || weekday } else { date && weekday }
        });
        let hours = days.flat_map(|day| (0..24).filter(|it| has(1, *it)).map(move |it| (day, it)));
        let mut minutes = hours.flat_map(|(day, hour)| {
            (0..60).filter(|it| has(0, *it)).map(move |minute| day.at(hour, minute, 0, 0))
        });
        TimeZone::UTC.to_timestamp(minutes.find(|it: &DateTime| *it > start)?).ok()
    }
}
