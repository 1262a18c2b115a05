//! Ties autograd's nodes to the operators that made them, and to the range that ran them.

use foldhash::{HashMap, HashSet};

use super::Operators;
use crate::trace::{Id, MOST_DEPTH, Process, Region, Tables, hang};

#[derive(Clone, Copy)]
pub struct Link {
    pub forward: Id<Region>,
    pub node: Id<Region>,
}

impl Operators {
    /// How many of the engine's steps are around a region.
    fn steps_around(&self, id: Id<Region>, process: &Process, tables: &Tables) -> usize {
        let outwards = process.outwards(Some(id)).take(MOST_DEPTH);
        outwards.filter(|&id| self.is_step(id, tables)).count()
    }

    /// An operator shows the number that the next node will get, so a node's maker is the last one that
    /// showed its number. A checkpoint makes nodes inside a step, and runs them inside that step too.
    pub fn links_by_sequence(&self, process: &Process, tables: &Tables) -> Vec<Link> {
        let mut numbered = self.sequences.clone();
        numbered.retain(|&(id, _)| !self.is_step(id, tables));
        numbered.sort_by_key(|&(id, _)| process.region(id).time.start);
        let (mut makers, mut links) = (HashMap::default(), Vec::new());
        for (id, number) in numbered {
            let depth = self.steps_around(id, process, tables);
            if self.is_node(id, process, tables) {
                let maker = makers.get(&(depth.saturating_sub(1), number));
                links.extend(maker.map(|&forward| Link { forward, node: id }));
            } else {
                makers.insert((depth, number), id);
            }
        }
        links
    }

    /// On a GPU, autograd runs its nodes on threads of its own while the caller waits. This puts all
    /// that those threads do under the range in which the caller waits.
    ///
    /// The caller is taken to be the thread that made the node. Where that one is in no range, as
    /// DataParallel's replicas are not by then, it is the thread that usually runs the model.
    pub fn hang_backward(&self, process: &mut Process, links: &[Link], tables: &Tables) {
        let thread = |id| process.region(id).thread;
        let is_forward = |&id: &Id<Region>| self.steps_around(id, process, tables) == 0;
        let numbered = self.sequences.iter().map(|&(id, _)| id);
        let forward = numbered.chain(links.iter().map(|link| link.forward));
        let makers: HashSet<u32> = forward.filter(is_forward).map(thread).collect();
        let all = (0..process.regions.len()).map(Id::new);
        let roots = all.filter(|&id| process.region(id).parent.is_none());
        let steps = roots.clone().filter(|&id| self.is_step(id, tables));
        let mut workers: HashSet<u32> = steps.map(thread).collect();
        workers.extend(&self.workers);
        workers.retain(|worker| !makers.contains(worker));

        let mut callers = makers;
        if callers.is_empty() {
            let ranges = roots.filter(|&id| tables.label(process.region(id)).kind.is_range());
            callers.extend(ranges.map(thread).filter(|it| !workers.contains(it)));
        }
        let main = process.about.pid.map(|pid| pid as u32);
        let usual = (main.filter(|main| callers.contains(main))).or(callers
            .iter()
            .next()
            .copied()
            .filter(|_| callers.len() == 1));

        // Each worker's nodes by their ends. What has no link goes with the next node that has one.
        let ends = links
            .iter()
            .filter(|link| is_forward(&link.forward))
            .map(|link| {
                let node = process.region(link.node);
                ((node.thread, node.time.end), thread(link.forward))
            });
        let mut ends: Vec<_> = ends.collect();
        ends.sort_unstable();
        let maker = |region: &Region| {
            let after = ends.partition_point(|it| it.0 < (region.thread, region.time.start));
            let mut near = [after, after.wrapping_sub(1)]
                .into_iter()
                .filter_map(|at| ends.get(at));
            near.find(|it| it.0.0 == region.thread).map(|it| it.1)
        };
        let is_workers = |region: &Region| workers.contains(&region.thread);
        hang(&mut process.regions, tables, |_, it| {
            is_workers(it).then(|| maker(it))?
        });
        hang(&mut process.regions, tables, |_, it| {
            usual.filter(|_| is_workers(it))
        });
    }
}
