//! An OTF2 archive, laid out as rocprofv3's: each enter has the attribute `category`, and marks are left out.

mod encoding;

use std::fs;
use std::path::Path;

use anyhow::Result;
use foldhash::HashMap;

use super::identity::process_title;
use super::timeline::{Edge, Lane, Record, Sort, Track, lanes};
use crate::trace::rename::Renamer;
use crate::trace::{Domain, Interner, Process, Tables, Text, Texts, Time, Trace};
use encoding::{Bytes, Chunks, DEFINITION_CHUNK, EVENT_CHUNK};

// The types of definitions.
const CLOCK: u8 = 0x05;
const STRING: u8 = 0x0a;
const ATTRIBUTE: u8 = 0x0b;
const SYSTEM_NODE: u8 = 0x0c;
const LOCATION_GROUP: u8 = 0x0d;
const LOCATION: u8 = 0x0e;
const REGION: u8 = 0x0f;
// The types of events.
const TIMESTAMP: u8 = 0x05;
const ATTRIBUTES: u8 = 0x06;
const ENTER: u8 = 0x0c;
const LEAVE: u8 = 0x0d;
// The values of fields.
const STRING_VALUE: u8 = 0x0b;
/// A process or its thread; an accelerator or its stream.
const ON_HOST: u8 = 1;
const ON_ACCELERATOR: u8 = 2;
const FUNCTION_ROLE: u8 = 1;
const USER_PARADIGM: u8 = 1;

#[derive(Default)]
struct Definitions {
    strings: Texts,
    regions: Interner<Text>,
    /// From [`Self::entry`], by the record's sort and its new name.
    entries: HashMap<(Sort, Option<Text>), (u64, Bytes)>,
    groups: Vec<Bytes>,
    locations: Vec<Bytes>,
}

pub fn write(trace: &Trace, kernel_rename: bool, anchor: &Path) -> Result<()> {
    let folder = anchor.with_extension("");
    fs::create_dir(&folder)?;
    let mut definitions = Definitions::default();
    for process in &trace.processes {
        let renamer = kernel_rename.then(|| Renamer::new(process, &trace.tables));
        let (title, host) = (process_title(process), definitions.groups.len() as u64);
        definitions.add_group(&title, None);
        definitions.add_group(&format!("{title}: GPU"), Some(host));
        for lane in lanes(process, &trace.tables) {
            let id = definitions.locations.len();
            let file = Chunks::create(&folder.join(format!("{id}.evt")), EVENT_CHUNK)?;
            let events =
                definitions.write_events(file, &lane, process, &trace.tables, renamer.as_ref())?;
            Chunks::create(&folder.join(format!("{id}.def")), DEFINITION_CHUNK)?.finish()?;
            let (kind, group) = match lane.track {
                Track::Thread(_) => (ON_HOST, host),
                _ => (ON_ACCELERATOR, host + 1),
            };
            let named = Bytes::default().numbers(&[id as u64, definitions.string(&lane.name())]);
            definitions.locations.push(
                named
                    .raw(&[kind])
                    .numbers(&[events, group])
                    .record(LOCATION),
            );
        }
    }

    let locations = definitions.locations.len() as u64;
    let records = definitions.into_records(span(trace));
    let mut file = Chunks::create(&anchor.with_extension("def"), DEFINITION_CHUNK)?;
    records.iter().try_for_each(|record| file.add(record, 0))?;
    file.finish()?;
    Ok(fs::write(
        anchor,
        encoding::anchor(locations, records.len() as u64),
    )?)
}

/// Every event must lie within it.
fn span(trace: &Trace) -> Time {
    let times = trace.processes.iter().flat_map(Process::times);
    let ends = times.flat_map(|time| [time.start, time.start.max(time.end)]);
    let [start, end] = [ends.clone().min(), ends.max()].map(Option::unwrap_or_default);
    Time { start, end }
}

impl Definitions {
    fn string(&mut self, text: &str) -> u64 {
        self.strings.text(text).index() as u64
    }

    /// An accelerator's group names the process that made it.
    fn add_group(&mut self, name: &str, maker: Option<u64>) {
        let named = Bytes::default().numbers(&[self.groups.len() as u64, self.string(name)]);
        let group = match maker {
            None => named.raw(&[ON_HOST]).number(0).undefined(),
            Some(maker) => named.raw(&[ON_ACCELERATOR]).numbers(&[0, maker]),
        };
        self.groups.push(group.record(LOCATION_GROUP));
    }

    fn write_events(
        &mut self,
        mut file: Chunks,
        lane: &Lane,
        process: &Process,
        tables: &Tables,
        renamer: Option<&Renamer>,
    ) -> Result<u64> {
        let (mut open, mut event) = (Vec::new(), Bytes::default());
        for &(time, edge) in &lane.edges {
            event.0.clear();
            event = event.raw(&[TIMESTAMP]).raw(&time.to_le_bytes());
            event = match edge {
                Edge::Mark(_) => continue,
                Edge::End => {
                    (event.raw(&[LEAVE])).number(open.pop().expect("a lane is well nested"))
                }
                Edge::Begin(record) => {
                    let renamed = match (record, renamer) {
                        (Record::Work(index), Some(renamer)) => renamer.name(&process.work[index]),
                        _ => None,
                    };
                    let key = (
                        record.sort(process),
                        renamed.map(|it| self.strings.text(&it)),
                    );
                    if !self.entries.contains_key(&key) {
                        let name = key
                            .1
                            .unwrap_or_else(|| self.strings.text(&record.name(process, tables)));
                        let entry = self.entry(name, record.domain(process, tables));
                        self.entries.insert(key, entry);
                    }
                    let (region, entry) = &self.entries[&key];
                    open.push(*region);
                    event.raw(&entry.0)
                }
            };
            file.add(&event, 1)?;
        }
        Ok(file.finish()?)
    }

    /// The region of that name, and the event that enters it.
    fn entry(&mut self, name: Text, domain: Domain) -> (u64, Bytes) {
        let region = self.regions.add(name).index() as u64;
        // One attribute: number 0.
        let attributes = Bytes::default().numbers(&[1, 0]).raw(&[STRING_VALUE]);
        let attributes = attributes.number(self.string(&domain.key()));
        let event = attributes.record(ATTRIBUTES).raw(&[ENTER]);
        (region, event.number(region))
    }

    /// Each comes after those that it refers to.
    fn into_records(mut self, span: Time) -> Vec<Bytes> {
        let [empty, category, machine] = ["", "category", "machine"].map(|text| self.string(text));
        let numbers = |numbers: &[u64]| Bytes::default().numbers(numbers);
        let mut records = vec![
            numbers(&[1_000_000_000, span.start, span.end - span.start])
                .undefined()
                .record(CLOCK),
        ];
        records.extend(
            self.strings
                .iter()
                .map(|(id, text)| numbers(&[id.index() as u64]).text(text).record(STRING)),
        );
        records.push(
            numbers(&[0, category])
                .raw(&[STRING_VALUE])
                .number(empty)
                .record(ATTRIBUTE),
        );
        records.push(
            numbers(&[0, machine, machine])
                .undefined()
                .record(SYSTEM_NODE),
        );
        records.extend(self.groups.into_iter().chain(self.locations));
        records.extend(self.regions.iter().map(|(id, name)| {
            let name = name.index() as u64;
            // After the description: the role as version 1.0 had it, the file and the two lines.
            let placed = numbers(&[id.index() as u64, name, empty])
                .raw(&[FUNCTION_ROLE])
                .undefined()
                .numbers(&[0, 0]);
            placed
                .number(name)
                .raw(&[FUNCTION_ROLE, USER_PARADIGM])
                .number(0)
                .record(REGION)
        }));
        records
    }
}
