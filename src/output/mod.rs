//! Text for people, and writing it to streams whose reader may have gone (`optrace analyze | head`).

mod table;

use std::io::{self, Write};

pub use table::Table;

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

/// Names come from the program, and must not break lines or steer the terminal.
pub fn printable(text: &str) -> String {
    let mut safe = String::new();
    for character in text.chars() {
        if character.is_control() {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Rounded down, so that 100% means all.
pub fn share(part: u64, whole: u64) -> String {
    match (u128::from(part) * 10_000).checked_div(whole.into()) {
        Some(hundredths) => format!("{}.{:02}%", hundredths / 100, hundredths % 100),
        None => "N/A".to_owned(),
    }
}

pub fn duration(ns: u64) -> String {
    match ns {
        0 => "0".to_owned(),
        1..100 => format!("{ns} ns"),
        100..1_000_000 => format!("{:.1} us", ns as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.2} ms", ns as f64 / 1e6),
        _ => format!("{:.2} s", ns as f64 / 1e9),
    }
}
