//! What the Git writer reads back from a branch: its files, and its ledger.

use std::collections::BTreeMap;

use purser_events::go_json;
use serde_json::Value;

use self::ledger::{Changes, Claim, Entry, Ledger, Role, Search};
use crate::{Target, texts, values, yaml_read};

#[allow(dead_code, reason = "only the parsers are called")]
#[path = "../../../functions/sink-writers/src/git/ledger.rs"]
mod ledger;
#[allow(dead_code, reason = "only the parsers are called")]
#[path = "../../../functions/sink-writers/src/git/paths.rs"]
mod paths;
#[path = "../../../functions/sink-writers/src/git/yaml.rs"]
mod yaml;

/// The input is a value in JSON.
pub const FILES: Target = Target {
    name: "git-files",
    check: files,
    seeds: || texts(&[r#"{"a":["yes","b\n c\n",1.5e300,-0.0,{}],"10":{"x: y":"../é<","9":null}}"#]),
    words: "\\n·\\t·\\r·\\u0085·\\u00a0·\\u2028·\\ufeff·\\u0000· ·: · #·--·---·...·<<·'·\\\"·..·/·~·=·0x1·1e3·1_0·\
        null·.inf·2001-01-01·18446744073709551615·[·]·{\"a\":·}",
};

/// The input is commits as Git prints them, with NUL between them. Its lines also serve as paths.
pub const LEDGER: Target = Target {
    name: "git-ledger",
    check: ledger,
    seeds: || {
        texts(&["b\npurser-ledger {\"since\":\"a\",\"age\":1}\npurser-released [\"f\"]\n\ntext\0\
            a\npurser-ledger {\"age\":0}\n\
            purser-export {\"id\":\"e\",\"cluster\":\"\",\"namespace\":\"n\",\"name\":\"i\",\"sink\":\"s\",\
            \"fence\":{\"epoch\":1,\"sequence\":2},\"place\":\"p\",\"shape\":\"s\",\"parts\":2}\n\
            purser-files {\"export\":\"e\",\"role\":\"item\",\"target\":\"t\",\"files\":[[\"f\",1,2],[\"g\",3,4]]}\n"])
    },
    words: "\0·\n·\n\n·\r·\u{2028}·purser-ledger ·purser-released ·\"since\":\"b\",·18446744073709551615·8192·0·f·\"·\\",
};

fn files(input: &[u8]) -> Option<()> {
    let value = values::parse(str::from_utf8(input).ok()?)?;
    // No row is deeper.
    (value.is_object() && values::depth(&value) <= purser_expr::MAX_DEPTH + 5).then_some(())?;
    let (as_json, as_yaml) = (go_json::value(&value), yaml::write(&value));
    for (reader, read) in [
        ("serde_json", serde_json::from_str(&as_json).ok()),
        ("the Git writer", yaml::read::<Value>(as_yaml.as_bytes())),
        ("kubectl's dialect", yaml_read::documents(&as_yaml).remove(0)),
    ] {
        let is_same = read.as_ref().is_some_and(|it| values::alike(it, &value));
        assert!(is_same, "{reader} reads {read:?} from {as_json} or {as_yaml:?}");
    }
    for name in values::all(&value).iter().filter_map(|(_, it)| it.as_str()) {
        let safe = paths::sanitise(name, 20);
        let is_one_name =
            !safe.contains(['/', '\\']) && !safe.contains("..") && !safe.starts_with('.');
        assert!(
            safe.len() <= 20 && is_one_name && paths::is_valid(&format!("a{safe}b")),
            "{safe:?}"
        );
    }
    Some(())
}

fn search<'a>(known: &Ledger, commits: impl Iterator<Item = &'a str>) -> Ledger {
    let mut search = Search::new(known);
    commits.for_each(|commit| search.feed(commit));
    search.finish()
}

/// On top of any history, what is then pushed is found again, by a new clone and by an old one.
fn ledger(input: &[u8]) -> Option<()> {
    let text = String::from_utf8_lossy(input);
    let mut history = Vec::from_iter(text.split('\0').map(String::from));
    let mut ledger = search(&Ledger::default(), history.iter().map(String::as_str));
    let is_usable = |entry: &Entry| entry.parts.is_power_of_two() && entry.parts <= 4096;
    assert!(ledger.entries.iter().all(is_usable));
    // No two commits have one id.
    (!text.contains("pushed")).then_some(())?;
    let (entries, mut claims) = (ledger.entries.clone(), ledger.claims.clone());
    let claim = |n: usize| {
        let (export, target) = ("e".into(), (n % 2).to_string());
        Claim { export, role: Role::Item, target, hash: n as u16, object: n as u32 }
    };
    // With so many files, a commit names only the changes, up to twice in a row.
    let filler = Changes::from_iter((0..200).map(|n| (n.to_string(), Some(claim(n)))));
    let changes = (0..3).map(|round| {
        let change = |(n, path): (usize, &str)| {
            (path.into(), ((n + round) % 3 > 0).then(|| claim(n + round)))
        };
        BTreeMap::from_iter(text.split('\n').enumerate().skip(round).map(change))
    });
    for (number, changes) in [filler].into_iter().chain(changes).enumerate() {
        let headers = ledger.headers(&entries, &changes, 1, None);
        history.insert(0, format!("pushed{number}\n{headers}\nmessage"));
        for (path, claim) in changes {
            match claim {
                Some(claim) => claims.insert(path, claim),
                None => claims.remove(&path),
            };
        }
        let known = if number % 2 == 0 { Ledger::default() } else { ledger };
        ledger = search(&known, history.iter().map(String::as_str));
        assert_eq!((&ledger.entries, &ledger.claims), (&entries, &claims));
    }
    Some(())
}
