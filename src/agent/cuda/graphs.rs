//! Follows CUDA graphs as they are captured, instantiated and changed.
//!
//! The spool gets each captured node, in line with the capturing thread's operators, and each copy
//! of a node. The collector then finds the range that a replayed node belongs to.

use std::cell::{Cell, RefCell};
use std::hash::Hash;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::bodies::{self, Bodies};
use super::cupti::data::{GraphHandle, Handle, NodeData, NodeHandle};
use super::cupti::{self, Cupti};
use super::driver::{self, Driver, NewContent, NodeParameters};
use super::executables::{self, Change, Copied, Executables, Kind, Node, UNCAPTURED, graph_of};
use super::symbols::Symbol;
use crate::protocol::nesting::hash::Map;
use crate::protocol::nesting::recent::Recent;
use crate::protocol::records::Record;
use crate::sys::sync::Dormant;
use crate::{spool, sys};

/// Of conditional nodes.
const MOST: usize = 1 << 20;

/// It is called as a capture begins or ends, inside CUPTI's callback.
pub static ON_CAPTURE: OnceLock<fn()> = OnceLock::new();

thread_local! {
    /// While this thread instantiates a graph: the copies of its nodes so far.
    static COPIES: RefCell<Option<Copies>> = const { RefCell::new(None) };
    /// The kernel that a node had as this thread began to edit it.
    static EDITED: Cell<Option<Symbol>> = const { Cell::new(None) };
}

#[derive(Default)]
struct Copies {
    living: Map<NodeHandle, Copied>,
    destroyed: Vec<Copied>,
}

pub struct Graphs {
    cupti: &'static Cupti,
    pub driver: Driver,
    captures: AtomicU32,
    /// Until a node has an owner, its copies are of no interest.
    has_captured: AtomicBool,
    /// By the id of a conditional node. The driver tells them only as it makes the node.
    body_graphs: Dormant<Recent<u64, Vec<GraphHandle>, MOST>>,
    pub executables: Dormant<Executables>,
    pub bodies: Dormant<Bodies>,
}

impl Graphs {
    pub fn new(cupti: &'static Cupti) -> Self {
        Self {
            cupti,
            driver: Driver::load(),
            captures: AtomicU32::new(0),
            has_captured: AtomicBool::new(false),
            body_graphs: Dormant::default(),
            executables: Dormant::default(),
            bodies: Dormant::default(),
        }
    }

    #[inline]
    pub fn is_capturing(&self) -> bool {
        self.captures.load(Relaxed) > 0
    }

    pub fn count_capture(&self, starts: bool) {
        let change = |open: u32| open.checked_add_signed(if starts { 1 } else { -1 });
        let _ = self.captures.fetch_update(Relaxed, Relaxed, change);
        ON_CAPTURE.get().inspect(|follow| follow());
    }

    pub fn on_replay(&self, executable: Handle, correlation: u32) {
        if let Some(mut executables) = self.executables.get() {
            executables.launch(executable, correlation);
        }
        if let Some(mut bodies) = self.bodies.get() {
            bodies.launch(executable, correlation, sys::now());
        }
    }

    fn note_copy(&self, node: u64, original: u64) {
        if self.has_owners() {
            spool::record(|stream| stream.write(Record::NodeCopy { node, original }));
        }
    }

    /// Takes the resource callback with this id.
    pub fn on_node(&self, id: u32, data: &NodeData) {
        let id_of = |node| self.cupti.node_id(node);
        let while_instantiating = |act: &dyn Fn(&mut Copies)| {
            let _ = COPIES.try_with(|copies| copies.borrow_mut().as_mut().map(act));
        };
        match id {
            cupti::NODE_CREATED if self.is_capturing() && spool::is_recording() => {
                // Another thread may be the one that captures.
                let is_copy = COPIES.try_with(|it| it.borrow().is_some()) == Ok(true);
                if let Some(node) = id_of(data.node).filter(|_| !is_copy) {
                    self.has_captured.store(true, Relaxed);
                    spool::record(|stream| stream.write(Record::Node(node)));
                }
            }
            cupti::NODE_CLONED => {
                let Some((id, original)) = id_of(data.node).zip(id_of(data.original)) else {
                    return;
                };
                self.note_copy(id, original);
                let copy = Copied {
                    original,
                    id,
                    last_id: id,
                };
                while_instantiating(&|copies| {
                    copies.living.insert(data.node, copy);
                });
            }
            cupti::NODE_DESTROYING => while_instantiating(&|copies| {
                if let Some(copy) = copies.living.remove(&data.node) {
                    let last_id = id_of(data.node).unwrap_or(copy.id);
                    copies.destroyed.push(Copied { last_id, ..copy });
                }
            }),
            _ => {}
        }
    }

    pub fn has_owners(&self) -> bool {
        self.has_captured.load(Relaxed)
    }

    pub fn destroy(&self, executable: Handle) {
        self.executables.wake().destroy(executable);
        if let Some(mut bodies) = self.bodies.get() {
            bodies.destroy(executable);
        }
    }

    pub fn begin_edit(&self, node: NodeHandle) {
        EDITED.set(self.kernel_of(node));
    }

    /// A node that has got another kernel is no longer its operator's.
    pub fn end_edit(&self, node: NodeHandle) {
        if EDITED.get() != self.kernel_of(node)
            && let Some(node) = self.cupti.node_id(node)
        {
            self.note_copy(node, UNCAPTURED);
        }
    }

    fn kernel_of(&self, node: NodeHandle) -> Option<Symbol> {
        (self.driver.node_type(node)? == driver::KERNEL_NODE).then_some(())?;
        self.driver.node_kernel(node)
    }

    pub fn added(&self, node: NodeHandle, parameters: &NodeParameters) {
        if let Some(graphs) = parameters.bodies()
            && let Some(id) = self.cupti.node_id(node)
        {
            self.body_graphs.wake().insert(id, graphs.to_vec());
        }
    }

    pub fn begin_instantiation(&self) {
        take_copies(Some(Copies::default()));
    }

    /// Takes the new executable and its graph, unless the call failed.
    pub fn end_instantiation(&self, made: Option<(Change, GraphHandle)>) {
        let Some((copies, (change, graph))) = take_copies(None).zip(made) else {
            return;
        };
        // CUPTI would have told us if one of these had been destroyed.
        let moved = copies.living.into_iter().map(|(node, copy)| Copied {
            last_id: self.cupti.node_id(node).unwrap_or(copy.id),
            ..copy
        });
        let copies: Vec<_> = copies.destroyed.into_iter().chain(moved).collect();
        let running = executables::running_ids(copies.clone());
        for copy in copies.iter().filter(|it| running[&it.original] != it.id) {
            self.note_copy(running[&copy.original], copy.original);
        }
        let nodes = self.outline(graph, change.after_unload);
        (self.executables.wake()).instantiate(change, &nodes, &running);
        let top = nodes.first().and_then(|node| running.get(&node.id));
        if let Some(&top) = top.filter(|_| bodies::has_any(&nodes)) {
            (self.bodies.wake()).instantiate(change.executable, graph_of(top), &nodes);
        }
    }

    /// The executable, or what is inside its node `parent`, now runs this graph.
    pub fn updated(&self, change: Change, parent: Option<u64>, graph: GraphHandle) {
        let nodes = self.outline(graph, true);
        self.executables.wake().update(change, parent, &nodes);
    }

    /// The driver has just given the executable's node this content.
    pub fn edited(&self, change: Change, node: NodeHandle, content: NewContent) {
        match (self.cupti.node_id(node), content) {
            (Some(id), NewContent::Kernel(new)) => {
                let kernels = [self.driver.node_kernel(node), self.driver.kernel(new)];
                self.executables.wake().edit(change, id, kernels);
            }
            (Some(id), NewContent::Child(graph)) => self.updated(change, Some(id), graph),
            _ => {}
        }
    }

    /// The graph's nodes, in an order that any graph of the same shape has too. Empty if the driver
    /// cannot tell.
    fn outline(&self, graph: GraphHandle, with_names: bool) -> Vec<Node> {
        let mut nodes = Vec::new();
        let is_whole = self.describe(graph, (0, false), with_names, &mut nodes);
        is_whole.map_or_else(Vec::new, |()| nodes)
    }

    fn describe(
        &self,
        graph: GraphHandle,
        (depth, is_in_body): (usize, bool),
        with_names: bool,
        nodes: &mut Vec<Node>,
    ) -> Option<()> {
        let mut edges = Vec::new();
        for node in self.driver.nodes(graph)? {
            edges.push((node, self.driver.dependencies(node)?));
        }
        for (node, is_first) in in_pairing_order(edges) {
            let id = self.cupti.node_id(node)?;
            let (kind, inner) = match self.driver.node_type(node)? {
                driver::KERNEL_NODE => {
                    let name = with_names.then(|| self.driver.node_kernel(node));
                    (Kind::Kernel(name.flatten()), Vec::new())
                }
                driver::COPY_NODE | driver::FILL_NODE => (Kind::Transfer, Vec::new()),
                driver::CHILD_NODE => (Kind::Other, vec![self.driver.child(node)?]),
                driver::CONDITIONAL_NODE => {
                    let graphs = self.body_graphs.get()?.get(&id)?.clone();
                    (Kind::Conditional { is_first }, graphs)
                }
                _ => (Kind::Other, Vec::new()),
            };
            nodes.push(Node {
                id,
                kind,
                depth,
                is_in_body,
            });
            let place = (depth + 1, is_in_body || kind != Kind::Other);
            for graph in inner {
                self.describe(graph, place, with_names, nodes)?;
            }
        }
        Some(())
    }
}

fn take_copies(new: Option<Copies>) -> Option<Copies> {
    COPIES.try_with(|copies| copies.replace(new)).ok()?
}

/// An update pairs two graphs' nodes from their last nodes back, along their dependencies in order.
/// Each node comes with whether it has none.
fn in_pairing_order<T: Copy + Eq + Hash>(edges: Vec<(T, Vec<T>)>) -> Vec<(T, bool)> {
    let awaited: Map<_, _> = (edges.iter().flat_map(|(_, before)| before))
        .map(|&node| (node, ()))
        .collect();
    let lasts = edges.iter().map(|edge| edge.0).rev();
    let mut pending: Vec<_> = lasts.filter(|node| !awaited.contains_key(node)).collect();
    let (mut unseen, mut order) = (edges.into_iter().collect::<Map<_, _>>(), Vec::new());
    while let Some(node) = pending.pop() {
        if let Some(before) = unseen.remove(&node) {
            order.push((node, before.is_empty()));
            pending.extend(before.into_iter().rev());
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use super::in_pairing_order;

    #[test]
    fn the_order_follows_the_shape_and_not_the_order_of_making() {
        let diamond = |middle: [usize; 2]| {
            let [first, second] = middle.map(|node| (node, vec![1]));
            in_pairing_order(vec![(1, vec![]), first, second, (4, vec![2, 3])])
        };
        assert_eq!(
            diamond([2, 3]),
            [(4, false), (2, false), (1, true), (3, false)]
        );
        assert_eq!(diamond([3, 2]), diamond([2, 3]));
    }
}
