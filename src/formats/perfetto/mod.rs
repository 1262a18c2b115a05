//! Perfetto's native format: a track for each thread and stream, and a flow from each launch to its work.

mod messages;
mod packets;

use std::io::Write;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use serde_json::{Value, json};

use super::identity::{counters_by_work, process_numbers, process_title};
use super::timeline::{Edge, Record, Sort, Track, lanes};
use crate::support::threads;
use crate::trace::{Borrowed, Extdata, Process, Tables, Texts, Trace, Work, WorkKind, search_near};
use messages::*;
use packets::Packets;

/// The edges of a lane become packets so many at a time, while the packets before them are compressed.
const EDGES_AT_ONCE: usize = 1 << 15;

pub fn write(trace: &Trace, out: &mut (impl Write + Send)) -> Result<()> {
    threads::prepare();
    let mut writer = Writer::default();
    writer.packets.add(&mut TracePacket {
        sequence_flags: INCREMENTAL_STATE_CLEARED,
        ..Default::default()
    });
    for (process, pid) in trace.processes.iter().zip(process_numbers(trace)) {
        writer.process(process, pid, &trace.tables, out)?;
    }
    Ok(writer.packets.write(out)?)
}

#[derive(Default)]
struct Writer {
    packets: Packets,
    /// What the slices of each sort share.
    looks: HashMap<Sort, TrackEvent>,
    names: Texts,
    tracks: u64,
    /// The flow ids that earlier processes have used.
    flows: u64,
    /// Perfetto knows a thread by its number alone, which other hosts repeat.
    threads: HashSet<u32>,
}

/// The records of one process.
struct Records<'a, C> {
    process: &'a Process,
    tables: &'a Tables,
    counters: C,
    /// That of its first piece of work.
    first_flow: u64,
    /// Sorted: the index of each launch, and a flow that starts there.
    launched: Vec<(usize, u64)>,
    /// Where the last search among them ended.
    cursor: usize,
}

impl Writer {
    fn track(&mut self, mut track: TrackDescriptor) -> u64 {
        self.tracks += 1;
        track.uuid = self.tracks;
        self.packets.add(&mut TracePacket {
            track_descriptor: Some(track),
            ..Default::default()
        });
        self.tracks
    }

    fn process(
        &mut self,
        process: &Process,
        pid: u32,
        tables: &Tables,
        out: &mut (impl Write + Send),
    ) -> Result<()> {
        let described = ProcessDescriptor {
            pid,
            cmdline: process.about.command.clone(),
            process_name: process_title(process),
        };
        let parent_uuid = self.track(TrackDescriptor {
            process: Some(described),
            ..Default::default()
        });
        let first_flow = self.flows + 1;
        self.flows += process.work.len() as u64;
        let flows = process.work.iter().zip(first_flow..);
        let launched = flows.filter_map(|(work, flow)| Some((work.launch?.index(), flow)));
        let mut records = Records {
            process,
            tables,
            counters: counters_by_work(process, tables),
            first_flow,
            launched: launched.collect(),
            cursor: 0,
        };
        records.launched.sort_unstable();

        for lane in lanes(process, tables) {
            let mut track = TrackDescriptor::default();
            match lane.track {
                Track::Thread(tid) if tid.cast_signed() > 0 && self.threads.insert(tid) => {
                    track.thread = Some(ThreadDescriptor { pid, tid });
                }
                _ => (track.name, track.parent_uuid) = (lane.name(), parent_uuid),
            }
            let track = self.track(track);
            for edges in lane.edges.chunks(EDGES_AT_ONCE) {
                let full = self.packets.full();
                let add = || (edges.iter()).for_each(|&it| self.edge(track, it, &mut records));
                rayon::join(add, || full.write(out)).1?;
            }
        }
        Ok(())
    }

    fn edge<'a>(
        &mut self,
        track_uuid: u64,
        (time, edge): (u64, Edge),
        records: &mut Records<'a, impl Fn(usize) -> Vec<(&'a str, f64)>>,
    ) {
        let mut packet = TracePacket {
            timestamp: Some(time),
            sequence_flags: NEEDS_INCREMENTAL_STATE,
            ..Default::default()
        };
        let (kind, record) = match edge {
            Edge::Begin(record) => (SLICE_BEGIN, record),
            Edge::Mark(record) => (INSTANT, record),
            Edge::End => {
                let event = packet.track_event.insert(TrackEvent::default());
                (event.track_uuid, event.kind) = (track_uuid, SLICE_END);
                return self.packets.add(&mut packet);
            }
        };
        let (process, tables) = (records.process, records.tables);
        let look = self.looks.entry(record.sort(process)).or_insert_with(|| {
            let (name, known) = (record.name(process, tables), self.names.len());
            let iid = self.names.text(&name).index() as u64 + 1;
            if self.names.len() > known {
                let name = name.into_owned();
                let event_names = vec![EventName { iid, name }];
                packet.interned_data = Some(InternedData { event_names });
            }
            TrackEvent {
                name_iid: iid,
                categories: vec![record.domain(process, tables).key()],
                debug_annotations: shared_notes(record.sort(process), tables),
                ..Default::default()
            }
        });
        // The packet borrows the look, which spares a copy of its texts.
        let shared = look.debug_annotations.len();
        let event = packet.track_event.insert(std::mem::take(look));
        (event.track_uuid, event.kind) = (track_uuid, kind);
        records.describe(record, event);
        self.packets.add(&mut packet);
        *look = packet.track_event.unwrap_or_default();
        look.debug_annotations.truncate(shared);
    }
}

impl<'a, C: Fn(usize) -> Vec<(&'a str, f64)>> Records<'a, C> {
    /// Sets all that a record does not share with the others of its sort.
    fn describe(&mut self, record: Record, event: &mut TrackEvent) {
        let (process, tables) = (self.process, self.tables);
        let notes = &mut event.debug_annotations;
        match record {
            Record::Region(index) => {
                self.cursor = search_near(&self.launched, self.cursor, |it| it.0 < index);
                let own = (self.launched[self.cursor..].iter()).take_while(|it| it.0 == index);
                event.flow_ids.clear();
                event.flow_ids.extend(own.map(|it| it.1));
                if let Some(note) = notes.iter_mut().find(|it| it.name == "message") {
                    note.string_value = tables.message(&process.regions[index]).into();
                }
            }
            Record::Work(index) => {
                let (work, flow) = (&process.work[index], self.first_flow + index as u64);
                event.terminating_flow_ids.clear();
                event.terminating_flow_ids.extend(work.launch.map(|_| flow));
                notes.extend(work_notes(process, work, (self.counters)(index), tables));
            }
        }
    }
}

fn note(name: &str, value: impl ToString) -> DebugAnnotation {
    DebugAnnotation {
        name: name.to_owned(),
        string_value: value.to_string(),
    }
}

/// A region's `extdata`, with a place for a range's marker, or the size of work.
fn shared_notes(sort: Sort, tables: &Tables) -> Vec<DebugAnnotation> {
    match sort {
        Sort::Region(label) => {
            let label = &tables.labels[label];
            let mut extdata = Extdata::new(&label.details, &tables.texts);
            extdata.message = (label.kind.is_range()).then(|| Borrowed("".into()));
            notes_of(json!(extdata))
        }
        Sort::Work(activity) => match &tables.activities[activity] {
            kernel if kernel.kind == WorkKind::Kernel => vec![
                note("grid", format!("{:?}", kernel.shape.grid)),
                note("workgroup", format!("{:?}", kernel.shape.workgroup)),
            ],
            other => vec![note("bytes", other.bytes)],
        },
    }
}

fn notes_of(extdata: Value) -> Vec<DebugAnnotation> {
    let fields = extdata.as_object().into_iter().flatten();
    let notes = fields.map(|(name, value)| match value.as_str() {
        Some(text) => note(name, text),
        None => note(name, value),
    });
    notes.collect()
}

fn work_notes(
    process: &Process,
    work: &Work,
    counters: Vec<(&str, f64)>,
    tables: &Tables,
) -> Vec<DebugAnnotation> {
    let mut extdata = json!(process.work_extdata(work, tables));
    // A timeline shows no ids.
    if let Some(range) = work.replayed_in {
        extdata["replayed_in"] = tables.message(process.region(range)).into();
    }
    let mut notes = notes_of(extdata);
    notes.extend((counters.iter()).map(|&(name, value)| note(name, value)));
    notes
}
