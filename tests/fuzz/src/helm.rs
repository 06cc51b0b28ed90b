//! Helm's releases. The input is a field on one line, and then a release, perhaps in gzip.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, write::GzEncoder};
use purser_expr::{EvalError, Expression, Input};
use serde_json::{Value, json};

use crate::Target;

const RELEASE: &[u8] =
    br#"{"name":"a","chart":{"metadata":{"version":"1,\"["}},"config":{"k":[1]}}"#;
const WITHHELD: &str = "a rendered password";

pub const TARGET: Target = Target {
    name: "helm",
    check,
    seeds: || {
        vec![[b"chart.metadata\n", RELEASE].concat(), [&b"config.k\n"[..], &gzip(RELEASE)].concat()]
    },
    words: "chart·manifest·hooks·values·templates·.·chartVersion·\\·\"·[·{·,· ·=",
};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

fn check(input: &[u8]) -> Option<()> {
    let (field, release) = input.split_at(input.iter().position(|it| *it == b'\n')?);
    let (field, release) = (str::from_utf8(field).ok()?.trim_end(), &release[1..]);
    let expression = Expression::compile(&format!("helm:release.{field}")).ok()?;
    let read = |packed: &[u8]| {
        let secret = json!({"data": {"release": BASE64_STANDARD.encode(packed)}});
        expression.evaluate(&Input::new(&secret))
    };
    let chart =
        json!({"templates": WITHHELD, "files": WITHHELD, "values": WITHHELD, "raw": WITHHELD});
    let rendered = json!({"manifest": WITHHELD, "hooks": WITHHELD, "chart": chart}).to_string();
    assert!(!read(rendered.as_bytes()).unwrap().to_string().contains(WITHHELD));

    let result = read(BASE64_STANDARD.encode(release).as_bytes());
    if let Ok(plain @ Value::Object(_)) = serde_json::from_slice(release) {
        assert_eq!(read(release), result, "a second base64 changes it");
        assert_eq!(read(&gzip(release)), result, "gzip changes it");
        // Aliases have no dots.
        if field.contains('.') && result != Err(EvalError::TooDeep) {
            let expected = field.split('.').fold(&plain, |value, key| &value[key]);
            assert_eq!(result.as_ref(), Ok(expected));
        }
    }
    result.ok().map(drop)
}
