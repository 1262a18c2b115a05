//! Perfetto's native format: a track for each thread and stream, and a flow from each launch to its work.

mod messages;
mod packets;

use std::io::Write;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use serde_json::{Value, json};

use super::identity::{counters_by_work, process_numbers, process_title};
use super::timeline::{Edge, Record, Sort, Track, lanes};
use crate::trace::{Borrowed, Extdata, Process, Tables, Texts, Trace, Work, WorkKind};
use messages::*;
use packets::Packets;

pub fn write(trace: &Trace, out: &mut impl Write) -> Result<()> {
    let mut writer = Writer {
        packets: Packets::new(out),
        looks: HashMap::default(),
        names: Texts::default(),
        tracks: 0,
        flows: 0,
        threads: HashSet::default(),
    };
    writer.packets.add(TracePacket {
        sequence_flags: INCREMENTAL_STATE_CLEARED,
        ..Default::default()
    })?;
    for (process, pid) in trace.processes.iter().zip(process_numbers(trace)) {
        writer.process(process, pid, &trace.tables)?;
    }
    Ok(writer.packets.flush()?)
}

/// What the slices of one sort share.
struct Look {
    name_iid: u64,
    category: String,
    notes: Vec<DebugAnnotation>,
}

struct Writer<W> {
    packets: Packets<W>,
    looks: HashMap<Sort, Look>,
    names: Texts,
    tracks: u64,
    /// The flow ids that earlier processes have used.
    flows: u64,
    /// Perfetto knows a thread by its number alone, which other hosts repeat.
    threads: HashSet<u32>,
}

impl<W: Write> Writer<W> {
    fn track(&mut self, mut track: TrackDescriptor) -> Result<u64> {
        self.tracks += 1;
        track.uuid = self.tracks;
        self.packets.add(TracePacket {
            track_descriptor: Some(track),
            ..Default::default()
        })?;
        Ok(self.tracks)
    }

    fn process(&mut self, process: &Process, pid: u32, tables: &Tables) -> Result<()> {
        let described = ProcessDescriptor {
            pid,
            cmdline: process.about.command.clone(),
            process_name: process_title(process),
        };
        let parent_uuid = self.track(TrackDescriptor {
            process: Some(described),
            ..Default::default()
        })?;
        let first_flow = self.flows + 1;
        self.flows += process.work.len() as u64;
        let mut launched: HashMap<usize, Vec<u64>> = HashMap::default();
        for (flow, work) in (first_flow..).zip(&process.work) {
            if let Some(launch) = work.launch {
                launched.entry(launch.index()).or_default().push(flow);
            }
        }
        let counters = counters_by_work(process, tables);

        for lane in lanes(process, tables) {
            let mut track = TrackDescriptor::default();
            match lane.track {
                Track::Thread(tid) if tid.cast_signed() > 0 && self.threads.insert(tid) => {
                    track.thread = Some(ThreadDescriptor { pid, tid });
                }
                _ => (track.name, track.parent_uuid) = (lane.name(), parent_uuid),
            }
            let track_uuid = self.track(track)?;
            for (time, edge) in lane.edges {
                let mut event = TrackEvent {
                    track_uuid,
                    kind: SLICE_END,
                    ..Default::default()
                };
                let mut interned_data = None;
                if let Edge::Begin(record) | Edge::Mark(record) = edge {
                    event.kind = match edge {
                        Edge::Mark(_) => INSTANT,
                        _ => SLICE_BEGIN,
                    };
                    let look = self.looks.entry(record.sort(process)).or_insert_with(|| {
                        let (name, known) = (record.name(process, tables), self.names.len());
                        let iid = self.names.text(&name).index() as u64 + 1;
                        if self.names.len() > known {
                            let name = name.into_owned();
                            let event_names = vec![EventName { iid, name }];
                            interned_data = Some(InternedData { event_names });
                        }
                        Look {
                            name_iid: iid,
                            category: record.domain(process, tables).key(),
                            notes: shared_notes(record.sort(process), tables),
                        }
                    });
                    event.name_iid = look.name_iid;
                    event.categories.push(look.category.clone());
                    let notes = &mut event.debug_annotations;
                    notes.clone_from(&look.notes);
                    match record {
                        Record::Region(index) => {
                            event.flow_ids = launched.remove(&index).unwrap_or_default();
                            if let Some(note) = notes.iter_mut().find(|it| it.name == "message") {
                                note.string_value = tables.message(&process.regions[index]).into();
                            }
                        }
                        Record::Work(index) => {
                            let (work, flow) = (&process.work[index], first_flow + index as u64);
                            event.terminating_flow_ids.extend(work.launch.map(|_| flow));
                            notes.extend(work_notes(process, work, counters(index), tables));
                        }
                    }
                }
                self.packets.add(TracePacket {
                    timestamp: Some(time),
                    track_event: Some(event),
                    interned_data,
                    sequence_flags: NEEDS_INCREMENTAL_STATE,
                    ..Default::default()
                })?;
            }
        }
        Ok(())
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
