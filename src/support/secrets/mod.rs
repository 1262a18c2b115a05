//! Masks the secrets in a command line, and in any text that may quote one.
//!
//! A command's words are kept apart by NULs where they are known, and by spaces where they are not.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

const MASK: &str = "***";
/// A credential that its name does not give away is at least this long.
const LEAST_RANDOM: usize = 16;

/// What a secret's name ends in, even without a break before it: `PGPASSWORD`.
const ENDINGS: &str = "token secret secrets password passwords passwd passphrase apikey apikeys accesskey \
    secretkey privatekey authkey credential credentials authorization";
/// The same, for words that also end innocent ones: `monkey`, `bypass`.
const LAST_WORDS: &str = "key pass pwd pw auth cookie sig signature pat jwt bearer creds";
/// Before one of those, these speak of a model or its data: `--eos-token`, `--sort-key`.
const INNOCENT_WORDS: &str = "bos eos eod eot pad unk sep cls mask stop start end special image video \
    placeholder next first last max min num n per sort group cache primary text label input output \
    target source prompt metric column data json public forward backward single multi no";
/// After one of those, these say where a secret is kept, or count something: `--password-file`.
const INNOCENT_ENDS: &str =
    "file path dir url name env var stdin id ids type len length size count";

static URL_CREDENTIALS: LazyLock<Regex> = LazyLock::new(|| {
    // A password may hold a slash, unless all before that could be a port.
    let password = r#"[^~/]*|[0-9]*[^~/@0-9][^~/@]*/[^~@]*"#;
    let pattern = format!("(://)([^~/:]*)(?::({password}))?@");
    compile(&pattern.replace('~', r#"\x00- ""#))
});

/// The secret is the last group that took part, or else all of the match.
static SHAPES: LazyLock<Regex> = LazyLock::new(|| {
    let prefixed = [
        "(?:hf|api_org|gh[pousr]|npm|gsk|r8|[sr]k_live|[sr]k_test)_[A-Za-z0-9]{20,}",
        "(?:sk-|github_pat_|glpat-|xox[abeprs]-|xai-|nvapi-|pypi-AgE|wandb_v1_|AIza|ya29\\.)[A-Za-z0-9_-]{20,}",
        "(?:AKIA|ASIA)[A-Z0-9]{16}",
        "dapi[0-9a-f]{32}",
        r"eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*",
        r"Bearer[ \x00]+([A-Za-z0-9._~+/=-]{8,})",
        r"login[ \x00]+([0-9a-f]{40})",
        r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([A-Za-z0-9/_-]+)",
    ];
    let others = [
        r"-----BEGIN [A-Z \x00]*PRIVATE[ \x00]KEY-----(?s:.*?)(?:-----END [A-Z \x00]*-----|$)",
        r#"(?:^|[ \x00])(?:-u|--user|--proxy-user)[ \x00=]['"]?[^\x00- :/]+:([^\x00- '"]+)"#,
    ];
    let (prefixed, others) = (prefixed.join("|"), others.join("|"));
    compile(&format!(r"(?-u:\b)(?:{prefixed})|{others}"))
});

/// A name, and what parts it from a value: `=` or `:`, or only a gap.
static NAMES: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r#"([A-Za-z0-9_.+-]+)(?:(\\*["']?\]?)(?:([ \x00]=[ \x00]?|= ?)|(:)[ \x00]*)|(?:[ \t]|\\[ \n])+|\x00(?:\\\x00)?)"#,
    )
});

static SCHEME: LazyLock<Regex> =
    LazyLock::new(|| compile(r"^(?i-u:bearer|basic|token|apikey|negotiate)[ \x00]+"));

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

pub fn mask(text: &str) -> String {
    let text = URL_CREDENTIALS.replace_all(text, |url: &Captures| {
        let user = if is_random(&url[2]) { MASK } else { &url[2] };
        let password = url.get(3).map_or(String::new(), |_| format!(":{MASK}"));
        format!("://{user}{password}@")
    });
    let text = SHAPES.replace_all(&text, |found: &Captures| {
        let secret = found.iter().flatten().last().expect("the match is one");
        let kept = secret.start() - found.get_match().start();
        format!("{}{MASK}", &found[0][..kept])
    });
    let (mut masked, mut copied, mut next) = (String::new(), 0, 0);
    while let Some(found) = NAMES.captures_at(&text, next) {
        next = found.get_match().end();
        if let Some(secret) = secret_after(&text, &found) {
            masked.extend([&text[copied..secret.start], MASK]);
            (copied, next) = (secret.end, secret.end);
        }
    }
    masked + &text[copied..]
}

pub fn mask_words(words: &[String]) -> Vec<String> {
    let masked = mask(&words.join("\0"));
    let words = masked.split('\0').take(words.len());
    words.map(str::to_owned).collect()
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Suspicion {
    None,
    /// The value is masked if it looks like a credential.
    Some,
    Full,
}

fn suspicion(name: &str) -> Suspicion {
    let mut spaced = String::new();
    for (letter, last) in name.chars().zip(" ".chars().chain(name.chars())) {
        if letter.is_ascii_uppercase() && last.is_ascii_lowercase() {
            spaced.push(' ');
        }
        spaced.push(letter.to_ascii_lowercase());
    }
    let words = spaced.split(|letter: char| !letter.is_ascii_alphabetic());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let is_in = |list: &str, word: &str| list.split(' ').any(|listed| listed == word);
    let is_telling = |word: &&str| {
        is_in(LAST_WORDS, word) || ENDINGS.split(' ').any(|ending| word.ends_with(ending))
    };
    let is_strong = |word: &&str| is_in("secret password passwd apikey", word);
    let is_variable =
        !name.contains(char::is_lowercase) && !words.iter().any(|word| is_in(INNOCENT_WORDS, word));
    match words[..] {
        [.., last] if is_in(INNOCENT_ENDS, last) => Suspicion::None,
        [.., before, last] if is_telling(&last) && is_in(INNOCENT_WORDS, before) => {
            if is_strong(&last) && before != "no" {
                Suspicion::Full
            } else {
                Suspicion::Some
            }
        }
        [.., "api", "keys" | "tokens"] | [.., "api", "key", _] => Suspicion::Full,
        [.., last] if is_telling(&last) || words.iter().any(is_strong) => Suspicion::Full,
        [.., word, "value" | "string"] if is_telling(&word) => Suspicion::Full,
        _ if is_variable && words.iter().any(is_telling) => Suspicion::Full,
        [.., "keys" | "tokens"] => Suspicion::Some,
        _ if words.iter().any(is_telling) => Suspicion::Some,
        _ => Suspicion::None,
    }
}

/// The place of the value that follows a match of [`NAMES`], if it is a secret.
fn secret_after(text: &str, found: &Captures) -> Option<Range<usize>> {
    let (name, whole) = (&found[1], found.get_match());
    let (before, mut start) = (&text[..whole.start()], whole.end());
    let (is_flag, has_equals) = (name.starts_with('-'), found.get(3).is_some());
    let is_quoted = found.get(2).is_some_and(|quote| !quote.is_empty());
    let begins_word = before.is_empty() || before.ends_with('\0');
    let has_colon = found.get(4).is_some();
    // In a sentence, a colon also follows a file's name.
    let is_field = is_quoted
        || begins_word
        || before
            .trim_end_matches(' ')
            .ends_with(['{', ',', '"', '\''])
        || before.ends_with("-H ")
        || name.eq_ignore_ascii_case("authorization");
    let is_sure = is_flag || has_equals || (has_colon && is_field);
    let level = match suspicion(name) {
        Suspicion::Full if !is_sure || before.ends_with('/') => Suspicion::Some,
        level => level,
    };
    if level == Suspicion::None {
        return None;
    }
    start += SCHEME.find(&text[start..]).map_or(0, |scheme| scheme.len());
    let rest = &text[start..];
    let quote = opening_quote(rest);
    if level == Suspicion::Some {
        let start = start + quote.len();
        let is_part = |letter: char| letter.is_ascii_alphanumeric() || "_-+".contains(letter);
        let value = text[start..].split(|letter| !is_part(letter)).next()?;
        let is_path = text[start + value.len()..].starts_with(['/', '.']);
        return (is_random(value) && !is_path).then_some(start..start + value.len());
    }
    let is_bare = !has_equals && !has_colon;
    // As in `at::key::get` and `key == 1`.
    let is_operator = !is_flag && !begins_word && rest.starts_with([':', '=']);
    if is_operator || (is_bare && is_option(rest)) {
        return None;
    }
    // The word after `sh -c` is a script, and not one assignment.
    let is_script = || {
        let last = before.rsplit('\0').nth(1);
        last.is_some_and(|last| last.starts_with('-') && last.ends_with('c'))
    };
    let fills_word = text[..start].ends_with('\0') && !has_colon
        || begins_word && !is_bare && !is_script() && text.contains('\0');
    let word_end = |from: usize| rest[from..].find('\0').map_or(rest.len(), |at| from + at);
    let value = if !quote.is_empty() {
        let end = quoted_end(rest, quote);
        if fills_word && word_end(end) > end + quote.len() {
            0..word_end(end)
        } else {
            quote.len()..end
        }
    } else if fills_word {
        0..word_end(0)
    } else if before.ends_with(['?', '&']) {
        0..bare_end(rest, &['&', '#'])
    } else if has_colon && (is_quoted || rest.starts_with(['{', '['])) {
        0..bare_end(rest, &[',', '}'])
    } else {
        0..bare_end(rest, &[])
    };
    let switches = ["", "true", "false", "none", "null"];
    let is_switch = |word: &&str| rest[value.clone()].eq_ignore_ascii_case(word);
    (!switches.iter().any(is_switch)).then_some(start + value.start..start + value.end)
}

/// `--next` or `-v`, so that the flag before it has no value.
fn is_option(text: &str) -> bool {
    matches!(
        text.as_bytes(),
        [b'-', b'-', ..] | [b'-', _] | [b'-', _, b' ' | 0, ..]
    )
}

/// With the backslashes that escape it, and a list's bracket. Empty if `text` starts with none.
fn opening_quote(text: &str) -> &str {
    let rest = text.trim_start_matches('\\');
    if rest.starts_with(['"', '\'', '[']) {
        &text[..=text.len() - rest.len()]
    } else {
        ""
    }
}

/// A quote that is never closed holds all the rest.
fn quoted_end(text: &str, quote: &str) -> usize {
    let closer = quote.replace('[', "]");
    let mut ends = text.match_indices(&closer).map(|(at, _)| at);
    ends.find(|&at| at >= quote.len() && !text[..at].ends_with('\\'))
        .unwrap_or(text.len())
}

/// The end of a value without quotes, less the marks that close what is around it.
fn bare_end(text: &str, stops: &[char]) -> usize {
    let mut is_escaped = false;
    let end = text.find(|letter: char| {
        let is_end = letter.is_whitespace() || stops.contains(&letter);
        let was_escaped = std::mem::replace(&mut is_escaped, letter == '\\');
        (is_end || letter == '\0') && !was_escaped
    });
    let value = &text[..end.unwrap_or(text.len())];
    value
        .trim_end_matches(['"', '\'', '\\', ';', ',', ')', '}'])
        .len()
}

/// Whether a stretch of letters and digits is too long and too mixed to be words.
fn is_random(text: &str) -> bool {
    let is_mixed = |piece: &str| {
        let has = |test: fn(&u8) -> bool| piece.as_bytes().iter().any(test);
        piece.len() >= LEAST_RANDOM && has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic)
    };
    text.split(['_', '-', '.']).any(is_mixed) || uuid::Uuid::try_parse(text).is_ok()
}

#[cfg(test)]
mod tests;
