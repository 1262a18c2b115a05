//! Perfetto's native format: a track for each thread and stream, and a flow from each launch to its work.

mod messages;

use std::io::Write;

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::identity::{counters_by_work, process_numbers, process_title};
use super::timeline::{Edge, Record, Track, lanes};
use crate::trace::{Process, Tables, Text, Texts, Trace, WorkKind};
use messages::*;

pub fn write(trace: &Trace, out: &mut impl Write) -> Result<()> {
    let mut writer = Writer {
        out,
        buffer: Vec::new(),
        names: Texts::default(),
        tracks: 0,
        flows: 0,
        threads: HashSet::default(),
    };
    writer.packet(TracePacket {
        sequence_flags: INCREMENTAL_STATE_CLEARED,
        ..Default::default()
    })?;
    for (process, pid) in trace.processes.iter().zip(process_numbers(trace)) {
        writer.process(process, pid, &trace.tables)?;
    }
    Ok(())
}

struct Writer<W> {
    out: W,
    buffer: Vec<u8>,
    names: Texts,
    tracks: u64,
    /// The flow ids that earlier processes have used.
    flows: u64,
    /// Perfetto knows a thread by its number alone, which other hosts repeat.
    threads: HashSet<u32>,
}

impl<W: Write> Writer<W> {
    fn packet(&mut self, packet: TracePacket) -> Result<()> {
        self.buffer.clear();
        prost::encoding::message::encode(
            PACKET,
            &TracePacket {
                trusted_packet_sequence_id: 1,
                ..packet
            },
            &mut self.buffer,
        );
        Ok(self.out.write_all(&self.buffer)?)
    }

    fn track(&mut self, track: TrackDescriptor) -> Result<u64> {
        self.tracks += 1;
        self.packet(TracePacket {
            track_descriptor: Some(TrackDescriptor {
                uuid: self.tracks,
                ..track
            }),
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
        let counters = counters_by_work(process);

        for lane in lanes(process, tables) {
            let track = match lane.track {
                Track::Thread(tid) if tid.cast_signed() > 0 && self.threads.insert(tid) => {
                    TrackDescriptor {
                        thread: Some(ThreadDescriptor { pid, tid }),
                        ..Default::default()
                    }
                }
                _ => TrackDescriptor {
                    name: lane.name(),
                    parent_uuid,
                    ..Default::default()
                },
            };
            let track_uuid = self.track(track)?;
            for (time, edge) in lane.edges {
                let mut event = TrackEvent {
                    track_uuid,
                    kind: SLICE_END,
                    ..Default::default()
                };
                let mut interned_data = None;
                if let Edge::Begin(record) | Edge::Mark(record) = edge {
                    event.kind = if edge == Edge::Mark(record) {
                        INSTANT
                    } else {
                        SLICE_BEGIN
                    };
                    event.categories.push(record.domain(process, tables).key());
                    let (name, known) = (record.name(process, tables), self.names.len());
                    event.name_iid = self.names.text(&name).index() as u64 + 1;
                    if self.names.len() > known {
                        let event_names = vec![EventName {
                            iid: event.name_iid,
                            name: name.into_owned(),
                        }];
                        interned_data = Some(InternedData { event_names });
                    }
                    let notes = match record {
                        Record::Region(index) => {
                            event.flow_ids = launched.remove(&index).unwrap_or_default();
                            region_notes(process, index, tables)
                        }
                        Record::Work(index) => {
                            event.terminating_flow_ids.extend(
                                process.work[index]
                                    .launch
                                    .map(|_| first_flow + index as u64),
                            );
                            work_notes(process, index, counters(index), tables)
                        }
                    };
                    event.debug_annotations.extend(
                        notes
                            .into_iter()
                            .map(|(name, string_value)| DebugAnnotation { name, string_value }),
                    );
                }
                self.packet(TracePacket {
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

fn region_notes(process: &Process, index: usize, tables: &Tables) -> Vec<(String, String)> {
    let region = &process.regions[index];
    let label = tables.label(region);
    let details = label.details;
    let texts = [
        ("overload", details.overload),
        ("layer", details.layer),
        ("shapes", details.shapes),
        ("dtypes", details.dtypes),
        ("source", details.source),
    ];
    let mut notes: Vec<_> = texts
        .into_iter()
        .filter_map(|(key, text)| Some((key.to_owned(), tables.texts[text?].to_string())))
        .collect();
    notes.extend(
        label
            .kind
            .is_range()
            .then(|| ("message".to_owned(), tables.message(region).into_owned())),
    );
    notes.extend(
        details
            .unfinished
            .then(|| ("unfinished".to_owned(), "true".to_owned())),
    );
    notes
}

fn work_notes(
    process: &Process,
    index: usize,
    counters: Vec<(Text, f64)>,
    tables: &Tables,
) -> Vec<(String, String)> {
    let activity = tables.activity(&process.work[index]);
    let mut notes = match activity.kind {
        WorkKind::Kernel => vec![
            ("grid".to_owned(), format!("{:?}", activity.shape.grid)),
            (
                "workgroup".to_owned(),
                format!("{:?}", activity.shape.workgroup),
            ),
        ],
        _ => vec![("bytes".to_owned(), activity.bytes.to_string())],
    };
    notes.extend(
        counters
            .into_iter()
            .map(|(name, value)| (tables.texts[name].to_string(), value.to_string())),
    );
    notes
}
