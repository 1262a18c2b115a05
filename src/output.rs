//! Writing to the standard streams, whose reader may have gone (`optrace analyze | head`).

use std::io::{self, Write};

/// Prints a result. A closed pipe is no error; a full disk is.
pub fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Prints one line to standard error, in one write, as other processes share it.
pub fn say(line: &str) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

pub fn warn(text: &str) {
    say(&format!("optrace: warning: {text}"));
}

/// `1 kernel`, `2 kernels`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}
