//! Gives nested operators their stacked markers and their layers.

use anyhow::{Result, anyhow, ensure};
use foldhash::HashMap;

use super::{Link, Operators};
use crate::protocol::marker::{self, Sentinel};
use crate::trace::{
    Details, Found, Id, MOST_DEPTH, Message, Process, Region, Tables, Text, descend,
};

/// How torch.profiler's `with_stack=True` names a module's call.
pub const MODULE_PREFIX: &str = "nn.Module: ";
/// The location of a call from Python whose line is not known.
const NO_LINE: &str = "python.dispatch:0";

/// What a backward node's path holds between the engine's step and the node.
#[derive(Clone, Copy, PartialEq)]
pub enum BackwardPath {
    /// Nothing: the node's layer and lines tell where it was made.
    Plain,
    /// The path of its forward operator, as in our own recordings.
    WithForward,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Frame {
    name: Text,
    place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    /// With its sentinel.
    Operator(&'static str),
    /// With its line, if that is known.
    Python(Option<Text>),
}

/// A frame with all those around it.
struct Path {
    outer: Option<Id<Path>>,
    frame: Frame,
    depth: usize,
    layer: Option<Text>,
    /// Once a range has needed it.
    message: Option<Message>,
}

#[derive(Default)]
struct Paths {
    all: Vec<Path>,
    known: HashMap<(Option<Id<Path>>, Frame), Id<Path>>,
}

impl Operators {
    /// The regions must have their parents. `is_python` tells a call from Python by its name.
    pub fn stack(
        &self,
        process: &mut Process,
        links: &[Link],
        backward: BackwardPath,
        is_python: fn(&str) -> bool,
        tables: &mut Tables,
    ) -> Result<()> {
        let too_deep = || anyhow!("its operators are nested more than {MOST_DEPTH} deep");
        let mut paths = Paths::default();
        let mut walk = |paths: &mut Paths, spliced: &HashMap<Id<Region>, Id<Path>>| {
            let found = descend(&process.regions, |outer: Option<Option<_>>, index| {
                let (id, mut outer) = (Id::new(index), outer.flatten());
                let label = *tables.label(process.region(id));
                if !label.kind.is_range() {
                    return outer;
                }
                let place = match outer {
                    _ if is_python(self.name(id, tables)) => Place::Python(label.details.source),
                    None => Place::Operator(Sentinel::Top.location()),
                    Some(_) if self.is_node(id, process, tables) => {
                        Place::Operator(Sentinel::Backward.location())
                    }
                    Some(_) => Place::Operator(Sentinel::Nested.location()),
                };
                if let Some(&forward) = spliced.get(&id) {
                    outer = paths.splice(outer, forward, tables);
                }
                let name = self.names[index];
                Some(paths.extend(outer, Frame { name, place }, tables))
            });
            found.map_err(|_| too_deep())
        };
        let forwards = walk(&mut paths, &HashMap::default())?;
        let made_in = |link: &Link| Some((link.node, forwards[link.forward.index()]??));
        let made_in: HashMap<_, _> = links.iter().filter_map(made_in).collect();
        let path_of = match backward {
            BackwardPath::WithForward if !links.is_empty() => walk(&mut paths, &made_in)?,
            _ => forwards,
        };
        ensure!(
            paths.all.iter().all(|path| path.depth <= MOST_DEPTH),
            too_deep()
        );

        for (region, path) in process.regions.iter_mut().zip(path_of) {
            if let Some(path) = path
                .flatten()
                .filter(|_| tables.label(region).kind.is_range())
            {
                paths.relabel(region, path, tables);
            }
        }
        for link in links {
            let layer = made_in
                .get(&link.node)
                .and_then(|id| paths.all[id.index()].layer);
            adopt(process, link, layer, tables);
        }
        Ok(())
    }
}

/// Gives a node the layer and the lines of its forward operator.
fn adopt(process: &mut Process, link: &Link, layer: Option<Text>, tables: &mut Tables) {
    let around = process.outwards(Some(link.forward));
    let around = around.map(|id| tables.label(process.region(id)).details);
    let lines = { around }
        .find(|it| it.source.is_some())
        .unwrap_or_default();
    tables.edit_details(&mut process.regions[link.node.index()], |details| {
        details.layer = layer;
        (details.source, details.user_source) = (lines.source, lines.user_source);
    });
}

impl Paths {
    /// From the innermost outwards.
    fn outwards(&self, from: Option<Id<Path>>) -> impl Iterator<Item = Id<Path>> {
        std::iter::successors(from, |id| self.all[id.index()].outer)
    }

    fn extend(&mut self, outer: Option<Id<Path>>, frame: Frame, tables: &mut Tables) -> Id<Path> {
        *self.known.entry((outer, frame)).or_insert_with(|| {
            let around = outer.map(|id| &self.all[id.index()]);
            let (mut layer, depth) = around.map_or((None, 1), |it| (it.layer, it.depth + 1));
            if let Some(module) = tables.texts[frame.name].strip_prefix(MODULE_PREFIX) {
                let prefix = layer.map_or(String::new(), |it| format!("{}.", tables.texts[it]));
                layer = Some(tables.texts.text(&(prefix + module)));
            }
            let message = None;
            self.all.push(Path {
                outer,
                frame,
                depth,
                layer,
                message,
            });
            Id::new(self.all.len() - 1)
        })
    }

    /// `outer`, and then the frames of `forward` that the two do not share.
    fn splice(
        &mut self,
        outer: Option<Id<Path>>,
        forward: Id<Path>,
        tables: &mut Tables,
    ) -> Option<Id<Path>> {
        let shared: Vec<_> = self.outwards(outer).collect();
        let own = self
            .outwards(Some(forward))
            .take_while(|id| !shared.contains(id));
        let frames: Vec<_> = own.map(|id| self.all[id.index()].frame).collect();
        frames.into_iter().rfold(outer, |outer, mut frame| {
            if frame.place == Place::Operator(Sentinel::Top.location()) {
                frame.place = Place::Operator(Sentinel::Nested.location());
            }
            Some(self.extend(outer, frame, tables))
        })
    }

    fn relabel(&mut self, region: &mut Region, id: Id<Path>, tables: &mut Tables) {
        let message = (self.all[id.index()].message).unwrap_or_else(|| {
            let text = self.marker(id, tables);
            tables.messages.add(&text)
        });
        let (path, label) = (&mut self.all[id.index()], *tables.label(region));
        path.message = Some(message);
        let is_module = tables.texts[path.frame.name].starts_with(MODULE_PREFIX);
        let parent = region.parent;
        *region = tables.region(Found {
            kind: label.kind,
            category: label.category,
            message,
            details: Details {
                layer: path.layer.filter(|_| is_module),
                ..label.details
            },
            id: region.id,
            thread: region.thread,
            time: region.time,
        });
        region.parent = parent;
    }

    fn marker(&self, id: Id<Path>, tables: &Tables) -> String {
        let frames = self.outwards(Some(id)).map(|id| {
            let Frame { name, place } = self.all[id.index()].frame;
            let name = match tables.texts[name].strip_prefix(MODULE_PREFIX) {
                // As we name it. The layer keeps the instance's number.
                Some(module) => {
                    let class = module.rsplit_once('_').map_or(module, |(class, _)| class);
                    marker::encode(&format!("nn.Module.{class}.forward"))
                }
                None => marker::encode(&tables.texts[name]),
            };
            let location = match place {
                Place::Operator(sentinel) => Some(sentinel),
                // A marker has no room for a file's folders.
                Place::Python(line) => line.and_then(|line| tables.texts[line].rsplit('/').next()),
            };
            (name, location.unwrap_or(NO_LINE))
        });
        let frames: Vec<_> = frames.collect();
        let outermost_first = frames.iter().rev().map(|(name, at)| (&**name, 1, *at));
        marker::join(outermost_first, "torch")
    }
}
