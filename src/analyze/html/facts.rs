//! A timeline as the page's data, with what a click on each item shows.

use std::sync::Arc;

use bytesize::ByteSize;
use foldhash::HashMap;
use serde_json::{Value, json};

use super::embed::Words;
use super::lanes::{Item, thin};
use super::timeline::{Holds, Timeline, What};
use crate::analyze::Analysis;
use crate::analyze::places::{Home, Place, Places};
use crate::analyze::steps::{Cause, Gap, is_collective_kernel};
use crate::support::terminal::count;
use crate::trace::{Id, Interner, Region, Text, Trace, Work, WorkKind, kernel_name};

/// Of a path, counted from its end.
const MOST_FRAMES: usize = 10;

/// Lines of a label and its values, all indices of [`Words`].
pub type Facts = Vec<Vec<usize>>;

/// An item's kind, which gives its colour; its name; and its facts.
type Description = (&'static str, String, Facts);

pub struct Describer<'a> {
    trace: &'a Trace,
    analysis: &'a Analysis,
    places: Places,
    short_names: HashMap<Text, String>,
    pub words: Words,
    pub facts: Interner<Facts>,
}

impl<'a> Describer<'a> {
    pub fn new(trace: &'a Trace, analysis: &'a Analysis) -> Self {
        Self {
            trace,
            analysis,
            places: Places::new(trace, false),
            short_names: HashMap::default(),
            words: Words::default(),
            facts: Interner::default(),
        }
    }

    /// With about `most` items. A kernel must not lose its place to the longer ranges, so each kind of
    /// lane has a share of its own.
    pub fn timeline(&mut self, timeline: &Timeline, most: usize) -> Value {
        let (process, tables) = (
            &self.trace.processes[timeline.track.process],
            &self.trace.tables,
        );
        let place_of = self.places.of(process, tables);
        let mut homes = self.places.homes(process, tables, &place_of);
        let (mut lanes, mut merged) = (Vec::new(), 0);
        for group in timeline.lanes.chunk_by(|a, b| a.holds == b.holds) {
            let share = match group[0].holds {
                Holds::Phases => most / 20,
                Holds::Gaps => most / 5,
                Holds::Work => most / 4,
                Holds::Ranges => most / 2,
            };
            let rows: Vec<_> = group.iter().flat_map(|lane| &lane.rows).collect();
            let rows = thin(&rows, timeline.time, share);
            merged += (rows.iter().flatten())
                .filter(|it| it.count > 1)
                .map(|it| u64::from(it.count))
                .sum::<u64>();
            let mut describe = |item: &Item<What>| {
                let (description, launch) = match item.what {
                    What::Phase(phase) => {
                        ((phase.name(), phase.name().to_owned(), Facts::new()), None)
                    }
                    What::Gap(index) => (self.gap(timeline, timeline.gaps[index as usize]), None),
                    What::Region(index) => (
                        self.region(timeline, index as usize, place_of(index as usize)),
                        None,
                    ),
                    What::Work(index) => {
                        let work = &process.work[index as usize];
                        let home = homes.of(&mut self.places, work);
                        (self.work(work, home), work.replayed_in.or(work.launch))
                    }
                };
                self.pack(
                    timeline,
                    item,
                    description,
                    launch.map(|id| process.region(id)),
                )
            };
            let mut rows = rows
                .iter()
                .map(|row| row.iter().map(&mut describe).collect::<Value>());
            lanes.extend(group.iter().map(|lane| {
                let rows: Value = rows.by_ref().take(lane.rows.len()).collect();
                json!({"name": lane.name, "holds": lane.holds, "rows": rows})
            }));
        }
        json!({
            "name": timeline.name,
            "rank": timeline.track.rank,
            "ns": timeline.time.ns(),
            "lanes": lanes,
            "note": note(merged, timeline.left_out),
        })
    }

    /// A launch is its lane, and its time in the step.
    fn pack(
        &mut self,
        timeline: &Timeline,
        item: &Item<What>,
        (kind, name, facts): Description,
        launch: Option<&Region>,
    ) -> Value {
        let launch = launch.and_then(|region| {
            let lane = timeline
                .lanes
                .iter()
                .position(|it| it.thread == Some(region.thread))?;
            Some((lane, region.time.start.checked_sub(timeline.time.start)?))
        });
        let [kind, name] = [kind, &name].map(|text| self.words.add(text));
        let (start, facts) = (
            item.time.start - timeline.time.start,
            self.facts.add(facts).index(),
        );
        match (launch, item.count) {
            (None, 1) => json!([start, item.ns(), kind, name, facts]),
            (Some(launch), 1) => json!([start, item.ns(), kind, name, facts, launch]),
            (_, count) => json!([start, item.ns(), kind, name, facts, 0, count, item.filled]),
        }
    }

    fn lines<const N: usize>(&mut self, lines: [(&str, Option<&str>); N]) -> Facts {
        let known = lines
            .into_iter()
            .filter_map(|(label, value)| Some([label, value?]));
        known
            .map(|line| line.map(|text| self.words.add(text)).into())
            .collect()
    }

    fn gap(&mut self, timeline: &Timeline, gap: Gap) -> Description {
        let site = gap.site.map(|site| &timeline.track.sites[site as usize]);
        let location = site.and_then(|site| site.location.as_deref());
        let findings = self
            .analysis
            .findings
            .iter()
            .filter(|it| it.cause == gap.cause && !gap.was_queued);
        let finding = findings.min_by_key(|it| it.location.as_deref() != location);
        let is_collective = site.is_some_and(|site| site.cause.is_none());
        let (name, cause) = match gap.cause {
            _ if is_collective => ("Waiting for a collective", site.map(|site| &*site.what)),
            _ if gap.was_queued => (
                "Between queued work",
                Some("the next work had been launched, and the GPU had not begun it"),
            ),
            Cause::LaunchBound => (
                gap.cause.title(),
                Some("the next work had not reached the GPU, though the host was in no long stall"),
            ),
            cause => (cause.title(), site.map(|site| &*site.what)),
        };
        let facts = self.lines([
            ("Cause", cause),
            ("Layer", site.and_then(|site| site.layer.as_deref())),
            ("Line", location),
            (
                "Library",
                site.and_then(|it| it.library_location.as_deref())
                    .filter(|&it| Some(it) != location),
            ),
            ("Try", finding.map(|finding| &*finding.advice)),
        ]);
        (gap.cause.name(), name.to_owned(), facts)
    }

    fn region(
        &mut self,
        timeline: &Timeline,
        index: usize,
        place: Option<Id<Place>>,
    ) -> Description {
        let (tables, process) = (&self.trace.tables, timeline.track.process);
        let label = tables.label(&self.trace.processes[process].regions[index]);
        let phase = self.analysis.steps.phases(process)[index].name();
        match place.filter(|_| label.kind.is_range()) {
            Some(place) => (
                phase,
                self.places.all[place].operator.name.to_string(),
                self.place(place, None),
            ),
            None => {
                let name = tables.messages.text(label.pattern);
                let kind = if name.contains("Synchronize") {
                    "host_sync"
                } else {
                    "other"
                };
                (
                    kind,
                    name.to_owned(),
                    place.map_or_else(Facts::new, |it| self.place(it, Some("Called by"))),
                )
            }
        }
    }

    fn work(&mut self, work: &Work, home: Home) -> Description {
        let activity = self.trace.tables.activity(work);
        let whole = &*self.trace.tables.texts[activity.name];
        let mut facts = match home {
            Home::Place(place) => self.place(place, Some("Operator")),
            Home::OutsideAnyRange => {
                self.lines([("Operator", Some("none: it was launched outside any range"))])
            }
            Home::NoLaunchRecord => self.lines([(
                "Operator",
                Some("not known: the trace has no record of its launch"),
            )]),
        };
        if activity.kind != WorkKind::Kernel {
            let pageable = if activity.pageable {
                ", with pageable memory"
            } else {
                ""
            };
            let size =
                (activity.bytes > 0).then(|| format!("{}{pageable}", ByteSize(activity.bytes)));
            facts.extend(self.lines([("Size", size.as_deref())]));
            let name = whole
                .trim_start_matches("MEMORY_")
                .to_lowercase()
                .replace('_', " ");
            return ("copy", name, facts);
        }
        let short = self
            .short_names
            .entry(activity.name)
            .or_insert_with(|| kernel_name::short(whole))
            .clone();
        facts.extend(self.lines([("Kernel", Some(whole).filter(|&whole| whole != short))]));
        (
            if is_collective_kernel(whole) {
                "communication"
            } else {
                "compute"
            },
            short,
            facts,
        )
    }

    /// `role` is the label for its operator, if that is not the item itself.
    fn place(&mut self, id: Id<Place>, role: Option<&str>) -> Facts {
        let place = self.places.all[id].clone();
        let library = place
            .line
            .as_deref()
            .filter(|&line| Some(line) != place.best_line().map(|it| &**it));
        let mut facts = self.lines([
            (
                role.unwrap_or_default(),
                role.map(|_| &*place.operator.name),
            ),
            ("Shapes", place.operator.shapes.as_deref()),
            (
                "Layer",
                place.layer.as_deref().filter(|layer| !layer.is_empty()),
            ),
            ("Line", place.best_line().map(|line| &**line)),
            ("Library", library),
        ]);
        let path: Vec<Arc<str>> = self
            .places
            .path(&place)
            .iter()
            .map(|it| it.name.clone())
            .collect();
        let (hidden, shown) = path.split_at(path.len().saturating_sub(MOST_FRAMES));
        let start = ["Path"]
            .into_iter()
            .chain(hidden.first().map(|_| "\u{2026}"));
        facts.push(
            start
                .chain(shown.iter().map(|name| &**name))
                .map(|it| self.words.add(it))
                .collect(),
        );
        facts
    }
}

fn note(merged: u64, left_out: usize) -> String {
    let mut sentences = Vec::new();
    if merged > 0 {
        let merged = count(merged, "short item");
        sentences.push(format!(
            "To keep this page small, {merged} are merged into the pale blocks."
        ));
    }
    if left_out > 0 {
        let items = count(left_out, "item");
        sentences.push(format!(
            "The deepest rows and the least busy threads and streams are not drawn: {items}."
        ));
    }
    if !sentences.is_empty() {
        sentences.push("An export to Perfetto has them all.".to_owned());
    }
    sentences.join(" ")
}
