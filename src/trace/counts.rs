//! Takes the call counts out of a range's `extdata` without parsing it. What is left is the same for
//! all calls of one operator, so only the first needs parsing.

use std::borrow::Cow;

use super::Extdata;
use super::dialects::{Form, Marker};
use super::messages::{encode, number_at, take_numbers};

/// Where a number was taken out.
#[derive(Clone, Copy)]
pub struct Gap {
    /// Of the 1 that stands for it in what is left.
    place: usize,
    /// Among all numbers of the text.
    index: usize,
}

/// The call counts, or the sequence number, of the `extdata` that was split last.
#[derive(Default)]
pub struct Counts {
    numbers: Vec<u64>,
    /// What they are the numbers of, if there are any.
    form: Option<Form>,
    /// In what is left, of those that are not 1.
    places: Vec<usize>,
}

impl Counts {
    /// Appends `stored` to `rest`, with each of its numbers as 1.
    #[inline]
    pub fn split(&mut self, stored: &[u8], rest: &mut Vec<u8>) {
        let (mut copied, before) = (0, rest.len());
        self.places.clear();
        let form = take_numbers(stored, &mut self.numbers, |place| {
            rest.extend_from_slice(&stored[copied..place.start]);
            self.places.push(rest.len() - before);
            rest.push(b'1');
            copied = place.end;
        });
        rest.extend_from_slice(&stored[copied..]);
        self.form = (!self.numbers.is_empty()).then_some(form);
    }

    /// Those that [`Self::split`] left.
    pub fn gaps(&self) -> impl ExactSizeIterator<Item = Gap> {
        let mut indices = (0..).zip(&self.numbers).filter(|(_, number)| **number != 1);
        self.places.iter().map(move |&place| Gap {
            place,
            index: indices.next().expect("each has its number").0,
        })
    }

    /// Takes the numbers of `stored` if it is `rest` with any numbers in these gaps. That needs no search.
    #[inline]
    pub fn split_as(&mut self, mut stored: &[u8], rest: &[u8], gaps: &[Gap]) -> Option<()> {
        self.numbers.clear();
        let mut compared = 0;
        for gap in gaps {
            stored = stored.strip_prefix(&rest[compared..gap.place])?;
            compared = gap.place + 1;
            let (digits, number) = number_at(stored, 0, rest[compared])?;
            stored = &stored[digits.end..];
            self.numbers.resize(gap.index, 1);
            self.numbers.push(number);
        }
        (*stored == rest[compared..]).then_some(())
    }

    pub fn is_empty(&self) -> bool {
        self.numbers.is_empty()
    }

    /// Appends them as [`super::Tables::recount`] takes them: nothing, if there are none.
    #[inline]
    pub fn write(&self, list: &mut Vec<u8>) {
        if !self.is_empty() {
            encode(&self.numbers, list);
        }
    }

    /// Whether all that was taken out of `rest` are numbers of its message. Then every `extdata` that
    /// leaves the same parses alike, but for those.
    pub fn are_of_message(&self, rest: &[u8]) -> bool {
        let parsed = str::from_utf8(rest).map(serde_json::from_str::<Extdata>);
        let message = parsed.ok().and_then(|extdata| extdata.ok()?.message);
        // An escape could hide a number.
        let Some(Cow::Borrowed(message)) = message.map(|message| message.0) else {
            return false;
        };
        // Each number follows one of these.
        let signs = |text| memchr::memchr2_iter(b'#', b'|', text).count();
        // In a text of another form, the numbers are part of a name.
        signs(message.as_bytes()) == signs(rest) && Some(Marker::parse(message).form) == self.form
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::trace::{Found, Region, RegionKind, Tables, Time};

    fn parse(stored: &str, tables: &mut Tables) -> Option<Region> {
        let extdata: Extdata = serde_json::from_str(stored).ok()?;
        let found = Found {
            kind: RegionKind::Range,
            category: tables.texts.text(""),
            message: tables.messages.add(&extdata.message.as_ref()?.0),
            details: extdata.details(&mut tables.texts),
            id: 1,
            thread: 1,
            time: Time::default(),
        };
        Some(tables.region(found))
    }

    fn split(stored: &str) -> (Counts, Vec<u8>) {
        let (mut counts, mut rest) = (Counts::default(), Vec::new());
        counts.split(stored.as_bytes(), &mut rest);
        (counts, rest)
    }

    #[test]
    fn only_the_numbers_of_a_marker_are_its_counts() {
        for (stored, expected) in [
            (
                r#"{"message":"a/b:#7@x:1/#1@y:2|torch","layer":"fc"}"#,
                true,
            ),
            (r#"{"message":"a:n/a|seqNr=7|tid=1"}"#, true),
            (r#"{"message":"a:#1@x:1","layer":"/#7@"}"#, false),
            (r#"{"message":"a/b:#7@x:1"}"#, false),
            (r#"{"message":"\u0061:#7@x:1"}"#, false),
            (r#"{"message":"a:#7@x:1""#, false),
        ] {
            let (counts, rest) = split(stored);
            assert!(!counts.is_empty() && !rest.contains(&b'7'), "{stored}");
            assert_eq!(counts.are_of_message(&rest), expected, "{stored}");
        }
    }

    #[test]
    fn a_text_fits_the_gaps_of_another_if_only_those_numbers_differ() {
        let (mut counts, rest) = split("a/b/c:#7@x/#1@y/#9@z");
        let gaps = Vec::from_iter(counts.gaps());
        let mut fit = |text: &str| {
            counts.split_as(text.as_bytes(), &rest, &gaps)?;
            Some(counts.numbers.clone())
        };
        assert_eq!(fit("a/b/c:#300@x/#1@y/#1@z"), Some(vec![300, 1, 1]));
        for other in [
            "a/b/d:#7@x/#1@y/#9@z",
            "a/b/c:#7@x/#2@y/#9@z",
            "a/b/c:#07@x/#1@y/#9@z",
            "a/b/c:#@x/#1@y/#9@z",
            "a/b/c:#99999999999999999999@x/#1@y/#9@z",
            "a/b/c:#7@x/#1@y/#9@zz",
            "a/b/c:#7@x/#1@y/#9",
            "",
        ] {
            assert_eq!(fit(other), None, "{other}");
        }
    }

    /// `N` stands for a number.
    const TEXT: &str =
        r#"(a|/|:#N@|a:#N@|/#N@|:#|1|@|x:1|:n/a|:n/a\|seqNr=N\||\|torch|\\u0023|\\u0032|"){0,6}"#;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 5000, ..Default::default() })]

        #[test]
        fn recounting_equals_parsing(
            (text, layer, layer_is_first) in (TEXT, prop::option::of(TEXT), any::<bool>()),
            numbers in prop::collection::vec(prop::sample::select(&["1", "2", "300"][..]), 24),
        ) {
            let mut fields = vec![format!(r#""message":"{text}""#)];
            if let Some(layer) = layer {
                fields.insert(usize::from(!layer_is_first), format!(r#""layer":"{layer}""#));
            }
            let mut numbers = numbers.into_iter();
            let [first, second] = [(); 2].map(|()| {
                let mut stored = format!("{{{}}}", fields.join(","));
                while stored.contains("#N") || stored.contains("=N") {
                    let at = stored.find("#N").or(stored.find("=N")).unwrap() + 1;
                    stored.replace_range(at..=at, numbers.next().unwrap());
                }
                stored
            });
            let ((of_first, rest), (mut counts, other)) = (split(&first), split(&second));
            let (mut guessed, gaps) = (Counts::default(), Vec::from_iter(of_first.gaps()));
            if guessed.split_as(second.as_bytes(), &rest, &gaps).is_some() {
                prop_assert_eq!(&rest, &other);
                counts = guessed;
            }
            if rest == other && !counts.is_empty() && of_first.are_of_message(&rest) {
                let (mut tables, mut list) = (Tables::default(), Vec::new());
                let mut region = parse(&first, &mut tables).unwrap();
                counts.write(&mut list);
                tables.recount(&mut region, &list);
                let parsed = parse(&second, &mut tables).unwrap();
                prop_assert_eq!(region.label, parsed.label);
                prop_assert_eq!(tables.message(&region), tables.message(&parsed));
            }
        }
    }
}
