//! Short stand-ins for texts of any length.

use sha2::{Digest, Sha256};

/// The first `digits` hex digits of a text's SHA-256. Names and sinks hold these, so it can never change.
pub fn short_digest(text: &str, digits: usize) -> String {
    format!("{:.digits$}", hex::encode(Sha256::digest(text)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_is_the_start_of_sha_256() {
        assert_eq!(super::short_digest("abc", 10), "ba7816bf8f");
    }
}
