//! Subjects. The input's lines are a group, a kind, a namespace and a name.

use purser_events::{Gvk, ObjectKey, Stream, row, subject};
use sha2::{Digest, Sha256};

use crate::{Target, lines, texts};

pub const TARGET: Target = Target {
    name: "subjects",
    check,
    seeds: || {
        texts(&[
            "apps\nDeployment\nshop\napi",
            "\nA\n\nsystem:é.* >=2E_.............................é*****",
        ])
    },
    words: ".·_·=·==·=2E·*·>·/· ·\t·\0·é·語·purser.·history.·aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa",
};

fn check(input: &[u8]) -> Option<()> {
    let [group, kind, namespace, name] = lines(input)?;
    // No two texts share a token, if each token tells its text or that text's digest.
    for text in [group, kind, namespace, name] {
        let token = subject::token(text);
        assert!(token.len() <= 96 && !token.contains(['.', '/']), "{token}");
        match token.rsplit_once("==") {
            Some((_, digest)) => assert_eq!(digest, hex::encode(Sha256::digest(text))),
            None => assert_eq!(unescaped(&token), text.as_bytes(), "{token}"),
        }
    }
    let key = ObjectKey::new(Gvk::new(group, "v1", kind), namespace, name);
    for (made, stream, filter) in [
        (key.object_subject(), Stream::Objects, subject::object("*", "*", "*")),
        (row::subject_of(name, &key), Stream::Rows, subject::row("*", "*", "*")),
        (key.control_subject(), Stream::Control, subject::control("*", "*", "*")),
    ] {
        assert!(is_legal(&made) && subject::matches(&filter, &made), "{made}");
        assert_eq!(Stream::holding(&made), Some(stream));
        assert_eq!(subject::original(&subject::history(&made)), made);
        let named = (stream != Stream::Control).then(|| subject::key_token(&key));
        assert_eq!(subject::key_token_in(&made), named);
    }
    Some(())
}

/// It has no wildcard, no empty token and nothing that would end it in NATS's protocol.
pub fn is_legal(subject: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_graphic() && !b"*>".contains(&byte);
    subject.bytes().all(is_allowed) && !subject.split('.').any(str::is_empty)
}

fn unescaped(token: &str) -> Vec<u8> {
    let plain = token.replace('_', ".");
    let mut pieces = plain.split('=');
    let mut bytes = pieces.next().unwrap().as_bytes().to_vec();
    for piece in pieces.filter(|_| token != "=") {
        bytes.extend(hex::decode(&piece[..2]).unwrap());
        bytes.extend(piece[2..].bytes());
    }
    bytes
}
