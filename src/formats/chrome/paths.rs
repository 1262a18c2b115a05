//! Gives torch.profiler's nested operators their stacked markers and their layers.

use anyhow::{Result, anyhow};
use foldhash::{HashMap, HashSet};

use super::{MODULE_PREFIX, Point};
use crate::protocol::marker::{self, Sentinel};
use crate::trace::marker::is_engine_step;
use crate::trace::{Details, Found, Id, MOST_DEPTH, Region, Tables, Text, descend, hang};

/// A frame with all those around it.
struct Path {
    parent: Option<Id<Path>>,
    encoded: String,
    location: &'static str,
    layer: Option<Text>,
    message: String,
}

/// On a GPU, autograd runs its nodes on threads of its own while the caller waits. The caller is
/// taken to be the thread that ran the forward operators, if `flows` leave only one.
pub fn hang_backward(
    regions: &mut [Region],
    names: &[Text],
    flows: &[(Point, Point)],
    tables: &Tables,
) {
    let is_step = |index: usize| is_engine_step(&tables.texts[names[index]]);
    let roots = (regions.iter().enumerate()).filter(|(_, region)| region.parent.is_none());
    let workers: HashSet<u32> = roots
        .clone()
        .filter(|&(index, _)| is_step(index))
        .map(|(_, region)| region.thread)
        .collect();
    let mut callers: HashSet<u32> = flows.iter().map(|(forward, _)| forward.0).collect();
    if flows.is_empty() {
        let ranges = roots.filter(|(_, region)| tables.label(region).kind.is_range());
        callers.extend(ranges.map(|(_, region)| region.thread));
    }
    // A worker runs forward operators too, to recompute a checkpoint.
    if let [&caller] = callers.difference(&workers).collect::<Vec<_>>()[..] {
        hang(regions, tables, |index, _| is_step(index).then_some(caller));
    }
}

/// `flows` pairs the start of a forward operator with that of its backward node.
pub fn stack(
    regions: &mut [Region],
    names: &[Text],
    flows: impl Iterator<Item = (Point, Point)>,
    tables: &mut Tables,
) -> Result<()> {
    let mut paths: Vec<Path> = Vec::new();
    let mut known = HashMap::default();
    let path_of = descend(regions, |outer: Option<Option<Id<Path>>>, index| {
        let parent = outer.flatten();
        if !tables.label(&regions[index]).kind.is_range() {
            return parent;
        }
        Some(*known.entry((parent, names[index])).or_insert_with(|| {
            paths.push(extend(&paths, parent, names[index], tables));
            Id::new(paths.len() - 1)
        }))
    })
    .map_err(|_| anyhow!("its operators are nested more than {MOST_DEPTH} deep"))?;
    let path = |index: usize| path_of[index].flatten().map(|id| &paths[id.index()]);

    // Where several start at one moment, the node is the innermost.
    let mut starts = HashMap::default();
    for (index, region) in regions
        .iter()
        .enumerate()
        .filter(|(_, region)| tables.label(region).kind.is_range())
    {
        let first = starts
            .entry((region.thread, region.time.start))
            .or_insert(index);
        if region.parent == Some(Id::new(*first)) && is_engine_step(&tables.texts[names[*first]]) {
            *first = index;
        }
    }
    let backward_layers: HashMap<usize, Text> = flows
        .filter_map(|(forward, backward)| {
            Some((
                *starts.get(&backward)?,
                path(*starts.get(&forward)?)?.layer?,
            ))
        })
        .collect();

    for (index, region) in regions.iter_mut().enumerate() {
        let label = *tables.label(region);
        let Some(path) = path(index).filter(|_| label.kind.is_range()) else {
            continue;
        };
        let is_module = tables.texts[names[index]].starts_with(MODULE_PREFIX);
        let layer = if is_module {
            path.layer
        } else {
            backward_layers.get(&index).copied()
        };
        let parent = region.parent;
        let message = tables.messages.add(&path.message);
        *region = tables.region(Found {
            kind: label.kind,
            category: label.category,
            message,
            details: Details {
                layer,
                ..label.details
            },
            id: region.id,
            thread: region.thread,
            time: region.time,
        });
        region.parent = parent;
    }
    Ok(())
}

fn extend(paths: &[Path], parent: Option<Id<Path>>, name: Text, tables: &mut Tables) -> Path {
    let mut name = tables.texts[name].clone();
    let outer = parent.map(|id| &paths[id.index()]);
    let mut layer = outer.and_then(|outer| outer.layer);
    let location = if let Some(module) = name.strip_prefix(MODULE_PREFIX) {
        let prefix = layer.map_or(String::new(), |outer| format!("{}.", tables.texts[outer]));
        layer = Some(tables.texts.text(&(prefix + module)));
        // As we name it. The layer keeps the instance's number.
        let class = module.rsplit_once('_').map_or(module, |(class, _)| class);
        name = format!("nn.Module.{class}.forward").into();
        "python.dispatch:0"
    } else {
        match outer {
            None => Sentinel::Top,
            Some(outer) if is_engine_step(&outer.encoded) && outer.encoded.ends_with(&*name) => {
                Sentinel::Backward
            }
            Some(_) => Sentinel::Nested,
        }
        .location()
    };
    let encoded = marker::encode(&name);
    let outer_frames =
        std::iter::successors(outer, |path| path.parent.map(|id| &paths[id.index()]));
    let mut frames = vec![(&*encoded, 1, location)];
    frames.extend(
        outer_frames
            .take(MOST_DEPTH)
            .map(|path| (&*path.encoded, 1, path.location)),
    );
    let message = marker::join(frames.into_iter().rev(), "torch");
    Path {
        parent,
        encoded,
        location,
        layer,
        message,
    }
}
