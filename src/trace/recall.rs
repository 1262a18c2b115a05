//! Spares parsing a range's `extdata` that differs from an earlier one only in its call counts.

use std::borrow::Cow;

use foldhash::HashMap;

use super::messages::{Message, Pattern, take_numbers};
use super::{Details, Extdata, Tables};

/// Beyond this, all is forgotten: a trace may never repeat itself.
const MOST_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Recall {
    /// By the stored bytes, with each of the message's numbers as 1.
    known: HashMap<Box<[u8]>, Option<(Pattern, Details)>>,
    bytes: usize,
    key: Vec<u8>,
    numbers: Vec<u64>,
}

impl Recall {
    /// What parsing `stored` would give. `None` leaves that to the caller, with any error.
    pub fn extdata(&mut self, stored: &[u8], tables: &mut Tables) -> Option<(Message, Details)> {
        self.key.clear();
        let mut copied = 0;
        let form = take_numbers(stored, &mut self.numbers, |place| {
            self.key.extend_from_slice(&stored[copied..place.start]);
            self.key.push(b'1');
            copied = place.end;
        });
        self.key.extend_from_slice(&stored[copied..]);
        let (pattern, details) = match self.known.get(&*self.key) {
            Some(&known) => known,
            None => self.learn(tables),
        }?;
        Some((tables.messages.join(pattern, form, &self.numbers)?, details))
    }

    #[cold]
    fn learn(&mut self, tables: &mut Tables) -> Option<(Pattern, Details)> {
        if self.bytes > MOST_BYTES {
            self.known.clear();
            self.bytes = 0;
        }
        let parsed = parse(&self.key, tables);
        self.bytes += self.key.len() + size_of_val(&parsed);
        self.known.insert(self.key.as_slice().into(), parsed);
        parsed
    }
}

/// `None` unless the numbers of `key` are just those of its message.
fn parse(key: &[u8], tables: &mut Tables) -> Option<(Pattern, Details)> {
    let extdata: Extdata = serde_json::from_str(str::from_utf8(key).ok()?).ok()?;
    // An escape could hide a number.
    let Cow::Borrowed(message) = extdata.message.as_ref()?.0 else {
        return None;
    };
    // Each number follows one of these.
    let signs = |text| memchr::memchr2_iter(b'#', b'|', text).count();
    (signs(message.as_bytes()) == signs(key)).then(|| {
        (
            tables.messages.literal(message),
            extdata.details(&mut tables.texts),
        )
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn another_call_count_is_recalled() {
        let (mut recall, mut tables) = (Recall::default(), Tables::default());
        for count in [7, 1, 300] {
            let text = format!("a/b:#{count}@x:1/#1@y:2|torch");
            let stored = format!(r#"{{"message":"{text}","layer":"fc"}}"#);
            let (message, details) = recall.extdata(stored.as_bytes(), &mut tables).unwrap();
            assert_eq!(tables.messages.get(message), text);
            assert_eq!(details.layer, tables.texts.find("fc"));
        }
        assert_eq!(recall.known.len(), 1);
    }

    const TEXT: &str =
        r#"(a|/|:#2@|:#3@|/#30@|:#|1|@|x:1|:n/a|\|seqNr=4\||\|torch|\\u0023|\\u0032|"){0,6}"#;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 3000, ..Default::default() })]

        #[test]
        fn recalling_equals_parsing(rows in prop::collection::vec((TEXT, prop::option::of(TEXT), any::<bool>()), 1..6)) {
            let (mut recall, mut tables) = (Recall::default(), Tables::default());
            for (text, layer, layer_is_first) in rows.iter().chain(&rows) {
                let mut fields = vec![format!(r#""message":"{text}""#)];
                if let Some(layer) = layer {
                    fields.insert(usize::from(!layer_is_first), format!(r#""layer":"{layer}""#));
                }
                let stored = format!("{{{}}}", fields.join(","));
                if let Some((message, details)) = recall.extdata(stored.as_bytes(), &mut tables) {
                    let parsed: Extdata = serde_json::from_str(&stored).unwrap();
                    prop_assert_eq!(details, parsed.details(&mut tables.texts));
                    let text = parsed.message.unwrap().0;
                    prop_assert_eq!(tables.messages.get(message), &*text);
                    prop_assert_eq!(message.pattern, tables.messages.add(&text).pattern);
                }
            }
        }
    }
}
