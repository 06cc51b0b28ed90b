//! CloudEvents, as anyone who reaches the bus or a function's port can send them.

use std::{env, fs, path::Path};

use purser_events::{Event, Stream};

use crate::{Target, subjects::is_legal};

pub const TARGET: Target = Target {
    name: "events",
    check,
    seeds,
    words: "null·true·-1·0·18446744073709551615·1e999·0.5·\"\"·[]·{}·[[[[[[[[·]]]]]]]]·\\u0000·\\ud800·\
        \\n·.·*·>· ·é·\"namespace\":\"\",·\"time\":null,·9999-12-31T23:59:60Z·-000001·\
        \"traceparent\":\"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01\",",
};

fn seeds() -> Vec<Vec<u8>> {
    let here = env::var("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    let samples = fs::read_dir(Path::new(&here).join("../../events/samples")).unwrap();
    let mut seeds = Vec::from_iter(samples.map(|it| fs::read(it.unwrap().path()).unwrap()));
    seeds.sort();
    seeds
}

fn check(input: &[u8]) -> Option<()> {
    let event = Event::decode(input).ok()?;
    let written = event.encode().expect("what was read cannot be written");
    let again = Event::decode(&written).expect("what was written cannot be read");
    assert_eq!(again, event);
    assert_eq!(again.encode().unwrap(), written);
    if let Some(subject) = event.data.subject() {
        assert!(is_legal(&subject) && Stream::holding(&subject).is_some(), "{subject:?}");
    }
    // It travels as a header.
    assert!(!event.data.stamp().unwrap_or_default().contains(['\r', '\n']), "a stamp of two lines");
    let span = event.span_in("extractor");
    assert_eq!(span.to_string().parse(), Ok(span));
    Some(())
}
