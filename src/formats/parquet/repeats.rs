//! Writes the collector's ranges. Only the first on each path has its marker spelled out and parsed.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};

use anyhow::Result;
use indexmap::Equivalent;
use prost::encoding::encode_varint;

use super::modelled;
use super::writer::Writer;
use crate::protocol::nesting::path::{Frame, Path};
use crate::protocol::nesting::text::Text;
use crate::protocol::nesting::{Details, Range};
use crate::support::routine::Routine;
use crate::trace::marker::Form;
use crate::trace::{Region, Tables, Time};

/// A list of frames without their call counts. Its texts are borrowed while it is sought.
#[derive(PartialEq, Eq, Hash)]
struct Stem<T> {
    /// The number of the stem without the last frame, or 0.
    around: u64,
    name: T,
    location: T,
    /// A count of 0 stays in the marker.
    is_counted: bool,
}

impl<'a> Stem<&'a Text> {
    fn new(around: u64, frame: &'a Frame) -> Self {
        Self {
            around,
            name: &frame.name,
            location: &frame.location,
            is_counted: frame.call != 0,
        }
    }

    fn owned(&self) -> Stem<Text> {
        Stem {
            around: self.around,
            name: self.name.clone(),
            location: self.location.clone(),
            is_counted: self.is_counted,
        }
    }
}

impl Equivalent<Stem<Text>> for Stem<&Text> {
    fn equivalent(&self, other: &Stem<Text>) -> bool {
        (self.around, self.is_counted, self.name, self.location)
            == (other.around, other.is_counted, &other.name, &other.location)
    }
}

/// All that makes a row of `paths`: a stem, a backend and details.
#[derive(PartialEq, Eq)]
struct Key<T, D>(Stem<T>, T, D);

impl Equivalent<Key<Text, Details>> for Key<&Text, &Details> {
    fn equivalent(&self, other: &Key<Text, Details>) -> bool {
        self.0.equivalent(&other.0) && (self.1, self.2) == (&other.1, &other.2)
    }
}

/// It leaves out what has only a few values on one stem.
impl<T: Hash, D: Borrow<Details>> Hash for Key<T, D> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let details = self.2.borrow();
        self.0.hash(hasher);
        details.each_text(|text| text.hash(hasher));
        (details.bytes, details.call_kind).hash(hasher);
    }
}

/// How long a list of call counts is, in all and up to the last that is not 1.
#[derive(Clone, Copy, Default)]
struct Lengths {
    all: usize,
    stored: usize,
}

impl Lengths {
    /// Puts one more count in `list`, in place of all that follows these.
    fn add(self, call: u64, list: &mut Vec<u8>) -> Self {
        list.truncate(self.all);
        if call != 0 {
            encode_varint(call, list);
        }
        Self {
            all: list.len(),
            stored: if call > 1 { list.len() } else { self.stored },
        }
    }
}

/// It serves one part.
#[derive(Default)]
pub struct Repeats {
    stems: Routine<Stem<Text>, u64>,
    paths: Routine<Key<Text, Details>, u64>,
    /// The frames around the last range. The next one has most of them too.
    around: Path,
    /// Up to each of those: the number of the stem, and the counts.
    levels: Vec<(u64, Lengths)>,
    calls: Vec<u8>,
}

impl Repeats {
    pub fn write(&mut self, range: &Range, tables: &mut Tables, part: &mut Writer) -> Result<()> {
        let Some(frame) = range.path.innermost() else {
            return spell_out(range, tables, part).map(drop);
        };
        let (around, lengths) = self.move_to(range.path.around());
        let stored = lengths.add(frame.call, &mut self.calls).stored;
        let (ids, calls) = ([range.id, range.parent], &self.calls[..stored]);
        let thread = modelled::thread(range.thread);
        let time = Time::between(range.start, range.end);
        let key = Key(Stem::new(around, frame), &range.backend, &*range.details);
        if let Some(path) = self.paths.get(&key) {
            return part.range_on(path, calls, ids, thread, time);
        }
        let region = spell_out(range, tables, part)?;
        // With an odd location or backend, a marker can parse into other frames than it was made of.
        let form = tables.messages.form(tables.label(&region).pattern);
        if form == Form::Stacked && tables.numbers(&region) == calls {
            let key = Key(key.0.owned(), key.1.clone(), key.2.clone());
            self.paths.insert(key, part.path(tables, &region)?);
        }
        Ok(())
    }

    /// Gives the last of the levels.
    fn move_to(&mut self, around: &Path) -> (u64, Lengths) {
        let common = around.common(&self.around);
        self.levels.truncate(common);
        let mut level = self.levels.last().copied().unwrap_or_default();
        around.each_beyond(common, |frame| {
            let stem = Stem::new(level.0, frame);
            let stem = self.stems.get(&stem).unwrap_or_else(|| {
                let number = self.stems.count() as u64 + 1;
                self.stems.insert(stem.owned(), number);
                number
            });
            level = (stem, level.1.add(frame.call, &mut self.calls));
            self.levels.push(level);
        });
        self.around = around.clone();
        level
    }
}

fn spell_out(range: &Range, tables: &mut Tables, part: &mut Writer) -> Result<Region> {
    let region = modelled::range(range, tables);
    part.range(tables, &region, range.parent)?;
    Ok(region)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::super::store::Store;
    use super::super::tables::ProcessRow;
    use super::*;
    use crate::support::files::listing;

    /// How many frames it keeps of the range before it, its own frames, its backend and its layer.
    type Step = (usize, Vec<Frame>, &'static str, Option<&'static str>);

    fn step() -> impl Strategy<Value = Step> {
        let (names, calls) = (select(&["a", "#2@"][..]), select(&[0, 1, 1, 2, 300][..]));
        let locations = select(&["x:1", "x:1", "x:1", "x|args=:2"][..]);
        let frame = (names, calls, locations).prop_map(|(name, call, location)| Frame {
            name: name.into(),
            call,
            location: location.into(),
        });
        let backends = select(&["torch", "torch", "", "|args=/#3@"][..]);
        let frames = prop::collection::vec(frame, 1..3);
        (0..3_usize, frames, backends, prop::option::of(Just("0")))
    }

    fn files(steps: &[Step], mut repeats: Option<Repeats>) -> Vec<Vec<u8>> {
        let folder = tempfile::tempdir().unwrap();
        let mut part = Writer::new(Store::new(folder.path().into(), ProcessRow::default()));
        let (mut tables, mut path) = (Tables::default(), Path::default());
        for ((kept, frames, backend, layer), id) in steps.iter().zip(1..) {
            path = path.outermost(*kept).clone();
            frames.iter().for_each(|it| path = path.with(it.clone()));
            let range = Range {
                id,
                parent: id / 2,
                thread: 7,
                start: 10 * id,
                end: 11 * id,
                path: path.clone(),
                backend: (*backend).into(),
                details: Box::new(Details {
                    layer: layer.map(Text::from),
                    ..Details::default()
                }),
            };
            match &mut repeats {
                Some(repeats) => repeats.write(&range, &mut tables, &mut part).unwrap(),
                None => spell_out(&range, &mut tables, &mut part).map(drop).unwrap(),
            }
        }
        part.commit().unwrap();
        let mut files: Vec<_> = listing(folder.path()).map(|it| it.path()).collect();
        files.sort();
        files.iter().map(|it| std::fs::read(it).unwrap()).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 20, ..Default::default() })]

        #[test]
        fn the_files_are_those_of_markers_that_are_all_spelled_out(
            steps in prop::collection::vec(step(), 500)
        ) {
            prop_assert!(files(&steps, Some(Repeats::default())) == files(&steps, None));
        }
    }
}
