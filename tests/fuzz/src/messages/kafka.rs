//! Kafka's record batches. The input is a batch from its attributes on. Its lines also serve as messages.

use purser_events::sink::Fence;

use super::log::Message;
use crate::Target;

#[allow(dead_code, reason = "only the parsers are called")]
#[path = "../../../../functions/sink-writers/src/messages/kafka/records.rs"]
mod records;
#[allow(dead_code, reason = "only the parsers are called")]
#[path = "../../../../functions/sink-writers/src/messages/kafka/wire.rs"]
mod wire;

/// Where a batch's attributes begin, and from there its records.
const ATTRIBUTES: usize = 21;
const RECORDS: usize = 40;

pub const TARGET: Target = Target {
    name: "kafka",
    check,
    seeds,
    words: "\0·\u{1}·\u{2}·\u{7f}·\n·=·é·purser-epoch·\0\0\0\0",
};

type Record = (String, Option<Vec<u8>>, Fence);

fn seeds() -> Vec<Vec<u8>> {
    let batch = records::encode(&messages("key=value\ngone"), 0);
    let (head, plain) = batch[ATTRIBUTES..].split_at(RECORDS);
    let snappy = snap::raw::Encoder::new().compress_vec(plain).unwrap();
    let framed = wire::Out::default().raw(b"\x82SNAPPY\0").i64(0).bytes(&snappy).0;
    let codecs =
        [(0, plain.to_vec()), (2, snappy), (2, framed), (4, zstd::encode_all(plain, 1).unwrap())];
    codecs.map(|(codec, packed)| [&[0, codec], &head[2..], &packed].concat()).into()
}

fn messages(text: &str) -> Vec<Message> {
    let message = |(n, line): (usize, &str)| {
        let (key, value) = line.split_once('=').map_or((line, None), |(k, v)| (k, Some(v.into())));
        let fence = (n % 2 == 0).then_some(Fence { epoch: u64::MAX, sequence: n as u64 });
        Message { key: key.into(), value, fence, id: [0; 32] }
    };
    text.split('\n').enumerate().map(message).collect()
}

/// The records, and the offset to go on from.
fn decode(batches: &[u8], from: i64) -> Option<(Vec<Record>, i64)> {
    let mut found = Vec::new();
    let next = records::decode(batches, from, |it| {
        found.push((it.key.to_owned(), it.value.map(Vec::from), it.fence));
        Ok(())
    });
    Some((found, next.ok()?))
}

fn check(input: &[u8]) -> Option<()> {
    let sent = messages(&String::from_utf8_lossy(input));
    let (mut batch, count) = (records::encode(&sent, 0), sent.len() as i64);
    let record = |it: Message| (it.key, it.value.map(Vec::from), it.fence.unwrap_or_default());
    let sent = Vec::from_iter(sent.into_iter().map(record));
    assert_eq!(decode(&batch, 1), Some((sent[1..].to_vec(), count)));
    let at = crc32c::crc32c(input) as usize % batch.len();
    assert_eq!(
        decode(&[&batch[..], &batch[..at]].concat(), 0),
        Some((sent, count)),
        "a cut batch counts"
    );
    *batch.last_mut()? ^= 1;
    assert_eq!(decode(&batch, 0), None, "a damaged batch is read");

    assert!(decode(input, 7).is_none_or(|(_, next)| next >= 7), "the reader goes back");
    // With a checksum that fits, as no fuzzer would find it.
    let checked = wire::Out::default().i32(0).i8(2).raw(&crc32c::crc32c(input).to_be_bytes());
    let batch = wire::Out::default().i64(0).bytes(&checked.raw(input).0).0;
    let (all, later) = (decode(&batch, 0)?.0, decode(&batch, 1)?.0);
    assert!(later.len() <= all.len() && later.iter().take(16).all(|it| all.contains(it)));
    Some(())
}
