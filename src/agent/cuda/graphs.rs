//! Follows CUDA graphs as they are captured, instantiated and changed.
//!
//! The spool gets each captured node, in line with the capturing thread's operators, and each copy
//! of a node. The collector then finds the range that a replayed node belongs to.

use std::cell::{Cell, RefCell};
use std::slice;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::bodies::{self, Bodies};
use super::calls::{Content, GraphCall};
use super::cupti::data::{CallData, Handle, NodeData};
use super::cupti::{self, Cupti};
use super::driver::{self, Driver};
use super::executables::{self, Change, Copied, Executables, Kind, Node, UNCAPTURED, graph_of};
use super::symbols::Symbol;
use crate::locks::Dormant;
use crate::protocol::nesting::hash::Map;
use crate::protocol::nesting::recent::Recent;
use crate::protocol::records::Record;
use crate::{spool, sys, window};

thread_local! {
    /// While this thread instantiates a graph: the copies of its nodes so far.
    static COPIES: RefCell<Option<Copies>> = const { RefCell::new(None) };
    /// The kernel that a node had as this thread began to edit it.
    static EDITED: Cell<Option<Symbol>> = const { Cell::new(None) };
}

#[derive(Default)]
struct Copies {
    living: Map<Handle, Copied>,
    destroyed: Vec<Copied>,
}

/// By the id of a conditional node. The driver tells them only as it makes the node.
struct BodyGraphs(Recent<u64, Vec<Handle>>);

impl Default for BodyGraphs {
    fn default() -> Self {
        Self(Recent::new(1 << 20))
    }
}

/// `CUgraphNodeParams`: the node's type, and then that type's own parameters.
#[repr(C)]
struct NodeParameters {
    kind: u32,
    _reserved: [u32; 3],
    words: [usize; 9],
}

pub struct Graphs {
    cupti: &'static Cupti,
    pub driver: Driver,
    captures: AtomicU32,
    /// Until a node has an owner, its copies are of no interest.
    has_captured: AtomicBool,
    body_graphs: Dormant<BodyGraphs>,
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
        if self.has_captured.load(Relaxed) {
            spool::record(|stream| stream.write(Record::NodeCopy { node, original }));
        }
    }

    /// # Safety
    /// `data` is CUPTI's, for the resource callback with this id.
    pub unsafe fn on_node(&self, id: u32, data: &NodeData) {
        // SAFETY: the caller's promise.
        let id_of = |node| unsafe { self.cupti.node_id(node) };
        let while_instantiating = |act: &dyn Fn(&mut Copies)| {
            let _ = COPIES.try_with(|copies| copies.borrow_mut().as_mut().map(act));
        };
        match id {
            cupti::NODE_CREATED if self.is_capturing() && window::is_open() => {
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

    /// # Safety
    /// `data` is CUPTI's, for this call.
    pub unsafe fn on_call(&self, call: GraphCall, data: &CallData, after_unload: bool) {
        let change = |executable| Change {
            executable,
            correlation: data.correlation,
            after_unload,
        };
        let has_owners = self.has_captured.load(Relaxed);
        // SAFETY: the caller's promise. The driver has accepted the arguments of a call that
        // succeeded, and it checks a node's handle.
        unsafe {
            let argument = |index| data.argument(index);
            match (call, data.outcome()) {
                (GraphCall::Instantiate, None) => drop(take_copies(Some(Copies::default()))),
                (GraphCall::Instantiate, Some(succeeded)) => {
                    if let Some(copies) = take_copies(None).filter(|_| succeeded) {
                        let executable = *(argument(0) as *const Handle);
                        self.instantiated(change(executable), argument(1), copies);
                    }
                }
                (GraphCall::Destroy, None) => {
                    self.executables.wake().destroy(argument(0));
                    if let Some(mut bodies) = self.bodies.get() {
                        bodies.destroy(argument(0));
                    }
                }
                (GraphCall::AddNode(index), Some(true)) => {
                    let node = *(argument(0) as *const Handle);
                    self.added(node, &*(argument(index) as *const NodeParameters));
                }
                _ if !has_owners && !after_unload => {}
                (GraphCall::Update, Some(true)) => {
                    let nodes = self.outline(argument(1), true);
                    (self.executables.wake()).update(change(argument(0)), None, &nodes);
                }
                (GraphCall::EditExecutable(content), Some(true)) => {
                    self.edited(change(argument(0)), argument(1), content, argument(2));
                }
                (GraphCall::Edit(_), None) => EDITED.set(self.kernel_of(argument(0))),
                (GraphCall::Edit(_), Some(true)) if EDITED.get() != self.kernel_of(argument(0)) => {
                    let node = self.cupti.node_id(argument(0));
                    node.inspect(|&node| self.note_copy(node, UNCAPTURED));
                }
                _ => {}
            }
        }
    }

    /// # Safety
    /// `node` is what the program gave the driver as a node.
    unsafe fn kernel_of(&self, node: Handle) -> Option<Symbol> {
        // SAFETY: the caller's promise.
        unsafe {
            (self.driver.node_type(node)? == driver::KERNEL_NODE).then_some(())?;
            self.driver.node_kernel(node)
        }
    }

    /// # Safety
    /// The driver has just made the node from these parameters.
    unsafe fn added(&self, node: Handle, parameters: &NodeParameters) {
        // `CUDA_CONDITIONAL_NODE_PARAMS`.
        let [_, type_and_count, graphs, ..] = parameters.words;
        // SAFETY: the caller's promise.
        unsafe {
            if parameters.kind == driver::CONDITIONAL_NODE
                && let Some(id) = self.cupti.node_id(node).filter(|_| graphs != 0)
            {
                let graphs = slice::from_raw_parts(graphs as *const Handle, type_and_count >> 32);
                self.body_graphs.wake().0.insert(id, graphs.to_vec());
            }
        }
    }

    /// # Safety
    /// The driver has just instantiated the graph.
    unsafe fn instantiated(&self, change: Change, graph: Handle, copies: Copies) {
        let moved = copies.living.into_iter().map(|(node, copy)| Copied {
            // SAFETY: CUPTI would have told us if the node had been destroyed.
            last_id: unsafe { self.cupti.node_id(node) }.unwrap_or(copy.id),
            ..copy
        });
        let copies: Vec<_> = copies.destroyed.into_iter().chain(moved).collect();
        let running = executables::running_ids(copies.clone());
        for copy in copies.iter().filter(|it| running[&it.original] != it.id) {
            self.note_copy(running[&copy.original], copy.original);
        }
        // SAFETY: the caller's promise.
        let nodes = unsafe { self.outline(graph, change.after_unload) };
        (self.executables.wake()).instantiate(change, &nodes, &running);
        let top = nodes.first().and_then(|node| running.get(&node.id));
        if let Some(&top) = top.filter(|_| bodies::has_any(&nodes)) {
            (self.bodies.wake()).instantiate(change.executable, graph_of(top), &nodes);
        }
    }

    /// # Safety
    /// The driver has just given the executable's node this content.
    unsafe fn edited(&self, change: Change, node: Handle, content: Content, argument: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            let Some(id) = self.cupti.node_id(node) else {
                return;
            };
            let (kind, inner) = match content {
                Content::KernelParameters => (driver::KERNEL_NODE, argument as *const usize),
                Content::ChildGraph => (driver::CHILD_NODE, &raw const argument),
                Content::NodeParameters => {
                    let parameters = &*(argument as *const NodeParameters);
                    (parameters.kind, parameters.words.as_ptr())
                }
            };
            if kind == driver::KERNEL_NODE {
                let kernels = [self.driver.node_kernel(node), self.driver.kernel(inner)];
                self.executables.wake().edit(change, id, kernels);
            } else if kind == driver::CHILD_NODE {
                let nodes = self.outline(*inner, true);
                self.executables.wake().update(change, Some(id), &nodes);
            }
        }
    }

    /// The graph's nodes, in an order that any graph of the same shape has too. Empty if the driver
    /// cannot tell.
    ///
    /// # Safety
    /// The graph exists.
    unsafe fn outline(&self, graph: Handle, with_names: bool) -> Vec<Node> {
        let mut nodes = Vec::new();
        // SAFETY: the caller's promise.
        let is_whole = unsafe { self.describe(graph, (0, false), with_names, &mut nodes) };
        is_whole.map_or_else(Vec::new, |()| nodes)
    }

    /// # Safety
    /// The graph exists.
    unsafe fn describe(
        &self,
        graph: Handle,
        (depth, is_in_body): (usize, bool),
        with_names: bool,
        nodes: &mut Vec<Node>,
    ) -> Option<()> {
        // SAFETY: the caller's promise. The driver gives nodes and graphs that exist.
        unsafe {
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
                        let graphs = self.body_graphs.get()?.0.get(&id)?.clone();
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
        }
        Some(())
    }
}

fn take_copies(new: Option<Copies>) -> Option<Copies> {
    COPIES.try_with(|copies| copies.replace(new)).ok()?
}

/// An update pairs two graphs' nodes from their last nodes back, along their dependencies in order.
/// Each node comes with whether it has none.
fn in_pairing_order(edges: Vec<(Handle, Vec<Handle>)>) -> Vec<(Handle, bool)> {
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
