//! Output for a reader that may stop early, as `head` does.

use std::io::{self, ErrorKind, Write};

pub fn write(text: impl AsRef<[u8]>) -> io::Result<()> {
    match io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}
