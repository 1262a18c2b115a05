//! Where the nodes of executable graphs came from, as updates and edits change that.
//!
//! A record names a node of the executable, long after the launch. So each change is kept with its
//! place among the launches. It does no I/O.

use std::collections::VecDeque;

use super::cupti::data::Handle;
use super::symbols::{Symbol, UNKNOWN};
use crate::protocol::nesting::hash::Map;
use crate::protocol::nesting::recent::Recent;

/// Of nodes that have been changed, and of graphs whose records' names cannot be trusted.
const MOST: usize = 1 << 22;
/// A record can come after those of this many later changes, as each thread has its own buffer.
const LATE_CHANGES: usize = 64;
/// A node that nothing captured, so that its work belongs to the replay.
pub const UNCAPTURED: u64 = u64::MAX;

/// A node's id holds its graph's id above its place in that graph.
pub fn graph_of(node: u64) -> u32 {
    (node >> 32) as u32
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// With its name, if that was asked for and the driver could tell.
    Kernel(Option<Symbol>),
    Transfer,
    /// `is_first` if it waits for no other node.
    Conditional {
        is_first: bool,
    },
    Other,
}

/// One node of a graph. In a list of them, the nodes inside a node follow it.
#[derive(Debug, Clone, Copy)]
pub struct Node {
    pub id: u64,
    pub kind: Kind,
    pub depth: usize,
    pub is_in_body: bool,
}

/// What a node runs from some change on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Content {
    /// The node whose capture owns the work.
    pub source: u64,
    /// `None` where the record's own name is right.
    pub symbol: Option<Symbol>,
}

#[derive(Clone, Copy)]
struct Slot {
    /// In the graph that was instantiated. Edits name this node.
    original: u64,
    /// The id in the records, or 0 if it is unknown.
    running: u64,
    depth: usize,
}

struct Executable {
    slots: Vec<Slot>,
    /// The index of each original, made at the first edit.
    places: Map<u64, usize>,
    /// The number of its latest launch that we saw.
    launched: Option<i64>,
}

#[derive(Default)]
pub struct Executables {
    all: Map<Handle, Executable>,
    calls: Calls,
    /// By running node: each content, with the number of the call that gave it.
    changes: Recent<u64, VecDeque<(i64, Content)>, MOST>,
    /// Graphs that were made after an unload, when a record may have an unloaded kernel's name.
    doubted: Recent<u32, (), MOST>,
}

/// Numbers calls in their order. Correlation ids wrap around, and a change can outlast that.
#[derive(Default)]
struct Calls {
    latest: i64,
}

impl Calls {
    /// How many ids other threads can take before a call is noted.
    const OVERTAKEN: i64 = 1 << 20;

    /// For a call that is being made, however many have gone unseen before it.
    fn note(&mut self, correlation: u32) -> i64 {
        let earliest = self.latest - Self::OVERTAKEN;
        let number = earliest + i64::from(correlation.wrapping_sub(earliest as u32));
        self.latest = self.latest.max(number);
        number
    }

    /// For the launch that a record names.
    fn find(&self, correlation: u32) -> i64 {
        self.latest + i64::from(correlation.wrapping_sub(self.latest as u32) as i32)
    }
}

fn content(node: &Node, after_unload: bool) -> Content {
    let symbol = match node.kind {
        Kind::Kernel(symbol) => symbol.or(after_unload.then_some(UNKNOWN)),
        _ => None,
    };
    Content {
        source: node.id,
        symbol,
    }
}

/// The call that makes a change.
#[derive(Clone, Copy)]
pub struct Change {
    pub executable: Handle,
    pub correlation: u32,
    /// A module has been unloaded.
    pub after_unload: bool,
}

impl Executables {
    /// `running` gives the executable's node for each of the graph's.
    pub fn instantiate(&mut self, change: Change, nodes: &[Node], running: &Map<u64, u64>) {
        let slot = |node: &Node| Slot {
            original: node.id,
            running: running.get(&node.id).copied().unwrap_or(0),
            depth: node.depth,
        };
        let executable = Executable {
            slots: nodes.iter().map(slot).collect(),
            places: Map::default(),
            launched: None,
        };
        self.all.insert(change.executable, executable);
        if change.after_unload {
            for &node in running.values() {
                self.doubted.insert(graph_of(node), ());
            }
            self.update(change, None, nodes);
        }
    }

    pub fn destroy(&mut self, executable: Handle) {
        self.all.remove(&executable);
    }

    pub fn launch(&mut self, executable: Handle, correlation: u32) {
        let call = self.calls.note(correlation);
        if let Some(executable) = self.all.get_mut(&executable) {
            executable.launched = Some(call);
        }
    }

    /// The executable, or what is inside its node `parent`, now runs these nodes.
    pub fn update(&mut self, change: Change, parent: Option<u64>, nodes: &[Node]) {
        let Some(executable) = self.all.get_mut(&change.executable) else {
            return;
        };
        let slots = match parent {
            Some(parent) => executable.inside(parent),
            None => &executable.slots,
        };
        let slots = slots.to_vec();
        let lost = Content {
            source: UNCAPTURED,
            symbol: change.after_unload.then_some(UNKNOWN),
        };
        for (index, slot) in slots.iter().enumerate() {
            let node = nodes.get(index).filter(|_| nodes.len() == slots.len());
            let new = node.map_or(lost, |node| content(node, change.after_unload));
            self.change(change, slot.running, new);
        }
    }

    /// The node `original` now runs the kernel `new`. Its graph has the kernel `first` there.
    pub fn edit(&mut self, change: Change, original: u64, [first, new]: [Option<Symbol>; 2]) {
        let executable = self.all.get_mut(&change.executable);
        let Some(slot) = executable.and_then(|it| it.place(original).map(|at| it.slots[at])) else {
            return;
        };
        let latest = (self.changes.get(&slot.running)).and_then(|changes| changes.back());
        let (source, old) = latest.map_or((slot.running, first), |(_, it)| (it.source, it.symbol));
        // New arguments leave it the same operator's work.
        let is_same = old == new || old.is_none() || new.is_none();
        let content = Content {
            source: if is_same { source } else { UNCAPTURED },
            symbol: new.or(change.after_unload.then_some(UNKNOWN)),
        };
        self.change(change, slot.running, content);
    }

    fn change(&mut self, change: Change, running: u64, content: Content) {
        if running == 0 {
            return;
        }
        if self.changes.get(&running).is_none() {
            self.changes.insert(running, VecDeque::with_capacity(1));
        }
        let call = self.calls.note(change.correlation);
        let launched = (self.all.get(&change.executable)).and_then(|it| it.launched);
        let Some(changes) = self.changes.get_mut(&running) else {
            return;
        };
        match changes.back_mut() {
            Some((_, latest)) if *latest == content => {}
            // No record can name the content that this one replaces.
            Some((since, latest)) if launched.is_none_or(|launch| launch <= *since) => {
                (*since, *latest) = (call, content);
            }
            _ => changes.push_back((call, content)),
        }
    }

    /// What the node ran in the launch with this correlation id.
    pub fn content(&mut self, running: u64, correlation: u32) -> Content {
        let launch = self.calls.find(correlation);
        let changed = self.changes.get_mut(&running).and_then(|changes| {
            let count = changes.partition_point(|&(since, _)| since < launch);
            let content = changes.get(count.checked_sub(1)?)?.1;
            changes.drain(..count.saturating_sub(LATE_CHANGES));
            Some(content)
        });
        changed.unwrap_or_else(|| Content {
            source: running,
            symbol: self.doubted.get(&graph_of(running)).map(|()| UNKNOWN),
        })
    }
}

impl Executable {
    fn place(&mut self, original: u64) -> Option<usize> {
        if self.places.is_empty() {
            (self.places).extend(self.slots.iter().map(|slot| slot.original).zip(0..));
        }
        self.places.get(&original).copied()
    }

    fn inside(&mut self, parent: u64) -> &[Slot] {
        let Some((parent, rest)) =
            (self.place(parent)).and_then(|at| self.slots[at..].split_first())
        else {
            return &[];
        };
        &rest[..rest.iter().take_while(|it| it.depth > parent.depth).count()]
    }
}

/// A copy that the driver made of a node while it instantiated a graph.
#[derive(Clone, Copy)]
pub struct Copied {
    pub original: u64,
    pub id: u64,
    /// Its id once the executable was ready.
    pub last_id: u64,
}

/// The id that records will have for each original node.
///
/// The driver moves the copies from child graphs and conditional bodies into the executable's own
/// graph, in order and with no callback. In a body it leaves a fill or a copy behind, and puts a
/// kernel of its own in that place.
pub fn running_ids(mut copies: Vec<Copied>) -> Map<u64, u64> {
    copies.sort_by_key(|copy| copy.id);
    let taken: Map<u64, ()> = copies.iter().map(|copy| (copy.last_id, ())).collect();
    let mut running = Map::default();
    for siblings in copies.chunk_by(|left, right| graph_of(left.id) == graph_of(right.id)) {
        let has_moved = |copy: &&Copied| graph_of(copy.last_id) != graph_of(copy.id);
        let mut neighbour = siblings.iter().find(has_moved);
        for copy in siblings {
            neighbour = Some(copy).filter(has_moved).or(neighbour);
            let beside = neighbour.map(|it| it.last_id.wrapping_add(copy.id.wrapping_sub(it.id)));
            let id = beside.filter(|id| !taken.contains_key(id));
            running.insert(copy.original, id.unwrap_or(copy.last_id));
        }
    }
    running
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(graph: u64, place: u64) -> u64 {
        graph << 32 | place
    }

    fn kernel(id: u64, name: &'static str, depth: usize) -> Node {
        Node {
            id,
            kind: Kind::Kernel(Some(name.as_bytes()).filter(|name| !name.is_empty())),
            depth,
            is_in_body: false,
        }
    }

    fn at(correlation: u32, after_unload: bool) -> Change {
        Change {
            executable: 1,
            correlation,
            after_unload,
        }
    }

    /// Nodes 1, 2 and 4 are at the top, and 3 is inside 2. They run as 11 to 14.
    fn instantiated(names: [&'static str; 4], after_unload: bool) -> Executables {
        let nodes = [0, 1, 2, 3].map(|at| kernel(at as u64 + 1, names[at], usize::from(at == 2)));
        let mut executables = Executables::default();
        let running = (1..=4).map(|node| (node, node + 10)).collect();
        executables.instantiate(at(1, after_unload), &nodes, &running);
        executables
    }

    #[test]
    fn a_late_record_has_the_owner_that_its_launch_had() {
        let mut executables = instantiated([""; 4], false);
        for round in 0..3 {
            executables.launch(1, 10 * round + 5);
            let nodes = [1, 2, 3, 4].map(|node| kernel(100 * u64::from(round + 1) + node, "", 0));
            executables.update(at(10 * round + 10, false), None, &nodes);
        }
        let sources = [25, 5, 15, 35].map(|launch| executables.content(14, launch).source);
        assert_eq!(sources, [204, 14, 104, 304]);
    }

    #[test]
    fn a_change_holds_for_any_number_of_later_calls() {
        for gap in [1 << 29, (1 << 31) + 9, 15 << 28] {
            let mut executables = instantiated(["a"; 4], true);
            let (mut correlation, mut source) = (1_u32, 3);
            for round in 1..40 {
                correlation = correlation.wrapping_add(gap);
                executables.launch(1, correlation);
                let expected = Content {
                    source,
                    symbol: Some(b"a"),
                };
                if round % 10 == 0 {
                    source = 100 + round;
                    let nodes = [kernel(source, "a", 0)];
                    executables.update(at(correlation + 1, false), Some(2), &nodes);
                }
                assert_eq!(executables.content(13, correlation), expected);
            }
        }
    }

    #[test]
    fn a_launch_that_is_noted_after_a_later_change_keeps_its_owner() {
        let mut executables = instantiated([""; 4], false);
        executables.update(at(9, false), Some(2), &[kernel(100, "", 0)]);
        executables.launch(1, 8);
        assert_eq!(executables.content(13, 8).source, 13);
    }

    #[test]
    fn changes_without_a_launch_between_them_take_no_room() {
        let mut executables = instantiated([""; 4], false);
        for round in 2..1000 {
            executables.update(at(round, false), Some(2), &[kernel(round.into(), "", 0)]);
        }
        assert_eq!(executables.changes.get(&13).unwrap().len(), 1);
        let sources = [12, 13, 14].map(|node| executables.content(node, 1000).source);
        assert_eq!(sources, [12, 999, 14]);
    }

    #[test]
    fn only_another_kernel_takes_a_node_from_its_operator() {
        let mut executables = instantiated([""; 4], false);
        executables.edit(at(2, false), 1, [Some(b"a"), Some(b"a")]);
        executables.edit(at(3, false), 4, [Some(b"a"), Some(b"b")]);
        let sources = [11, 14].map(|node| executables.content(node, 4).source);
        assert_eq!(sources, [11, UNCAPTURED]);
    }

    #[test]
    fn after_an_unload_a_name_is_the_drivers_or_unknown() {
        let mut executables = instantiated(["a", "", "c", "d"], true);
        let names = [11, 12, 19, id(5, 0)].map(|node| executables.content(node, 2).symbol);
        assert_eq!(names, [Some(&b"a"[..]), Some(UNKNOWN), Some(UNKNOWN), None]);
    }

    #[test]
    fn a_node_that_stays_behind_has_the_place_between_its_neighbours() {
        let copy = |original, id, last_id| Copied {
            original,
            id,
            last_id,
        };
        let running = running_ids(vec![
            copy(1, id(9, 0), id(8, 2)),
            copy(2, id(9, 1), id(9, 1)),
            copy(3, id(9, 2), id(8, 4)),
            copy(4, id(8, 0), id(8, 0)),
        ]);
        assert_eq!(
            [1, 2, 3, 4].map(|node| running[&node]),
            [2, 3, 4, 0].map(|it| id(8, it))
        );
    }
}
