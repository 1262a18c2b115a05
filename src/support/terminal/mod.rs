//! Text for people, and writing it to streams whose reader may have gone (`optrace analyze | head`).

mod table;

use std::borrow::Cow;
use std::io::{self, BufWriter, Write};

pub use table::Table;

/// Prints a result. A closed pipe is no error; a full disk is.
pub fn print(text: &str) -> io::Result<()> {
    write_out(&harmless(text))
}

/// As [`print`], for a result that is too long to hold. Each write must be whole characters.
pub fn print_with(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    struct Harmless;
    impl Write for Harmless {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            let text = str::from_utf8(bytes).map_err(io::Error::other)?;
            io::stdout().write_all(harmless(text).as_bytes())?;
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            io::stdout().flush()
        }
    }
    let mut out = BufWriter::with_capacity(1 << 16, Harmless);
    unless_closed(write(&mut out).and_then(|()| out.flush()))
}

/// As [`print`], for text with parts in red.
pub fn print_coloured(text: &str) -> io::Result<()> {
    let text = harmless(text).replace("\\u001b[31m", "\x1b[31m");
    write_out(&text.replace("\\u001b[0m", "\x1b[0m"))
}

fn write_out(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    let written = stdout.write_all(text.as_bytes());
    unless_closed(written.and_then(|()| stdout.flush()))
}

fn unless_closed(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Prints one line to standard error, in one write, as other processes share it. Secrets are masked.
pub fn say(line: &str) {
    let line = super::secrets::mask(line);
    let line = harmless(&line);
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
    escaped(text, steers, |it| it.escape_default().to_string()).into_owned()
}

/// Whether a terminal acts on it: a control, a line separator, or a change of the text's direction.
fn steers(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{206f}')
}

/// Escapes all that steers but line ends and tabs. The escapes are JSON's, so JSON keeps its values.
fn harmless(text: &str) -> Cow<'_, str> {
    let is_harmful = |character| steers(character) && !matches!(character, '\n' | '\t');
    escaped(text, is_harmful, |it| format!("\\u{:04x}", u32::from(it)))
}

fn escaped(text: &str, needs: impl Fn(char) -> bool, escape: fn(char) -> String) -> Cow<'_, str> {
    let (mut safe, mut copied) = (String::new(), 0);
    for (at, character) in text.char_indices().filter(|&(_, found)| needs(found)) {
        safe.extend([&text[copied..at], &escape(character)]);
        copied = at + character.len_utf8();
    }
    match copied {
        0 => text.into(),
        _ => (safe + &text[copied..]).into(),
    }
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

/// With the SI prefix that suits it: `412.3 T`.
pub fn scaled(number: f64) -> String {
    let steps = ((number.log10() / 3.0) as usize).min(6);
    let prefix = ["", "k", "M", "G", "T", "P", "E"][steps];
    format!("{:.1} {prefix}", number / 1e3_f64.powi(steps as i32))
}
