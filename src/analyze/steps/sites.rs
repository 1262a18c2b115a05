//! Says where in the program a region is: its lines and its layer.

use foldhash::HashMap;

use super::kinds::Cause;
use super::roles::{Classes, is_line};
use crate::trace::{Id, Label, Process, Region, Tables, Text};

/// So many ranges after a stall may lend it their line.
const NEAR: usize = 16;

/// A place in the program that holds up the host.
#[derive(Debug, Clone, Default)]
pub struct Site {
    /// `None` where the host waits for a collective.
    pub cause: Option<Cause>,
    /// An operator's name, or words for Python code.
    pub what: String,
    /// Why the compiler ran again.
    pub reason: Option<String>,
    pub layer: Option<String>,
    /// The user's own line, or else the library's.
    pub location: Option<String>,
    /// Only if it is another.
    pub library_location: Option<String>,
}

/// All that a site follows from. A region that lacks one of these has its nearest ancestor's.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Spot {
    line: Option<Id<Label>>,
    user: Option<Text>,
    layer: Option<Text>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum What {
    Region(Id<Label>),
    /// The line that the recorder saw.
    PythonAt(Text),
    /// The lines of the ranges before and after it.
    PythonBetween(Spot, Spot),
}

pub struct Sites<'a> {
    process: &'a Process,
    tables: &'a Tables,
    classes: &'a Classes,
    known: HashMap<(Option<Cause>, What, Spot), u32>,
    pub all: Vec<Site>,
}

impl<'a> Sites<'a> {
    pub fn new(process: &'a Process, tables: &'a Tables, classes: &'a Classes) -> Self {
        Self {
            process,
            tables,
            classes,
            known: HashMap::default(),
            all: Vec::new(),
        }
    }

    /// `line` has the best line, and is `region` or inside it. The site has the name of the outermost
    /// operator around the region.
    pub fn of_region(&mut self, cause: Option<Cause>, region: Id<Region>, line: Id<Region>) -> u32 {
        let operators = self.outward(Some(region));
        let operators = operators.take_while(|it| self.classes.role(it).is_operator());
        let named = operators.last().unwrap_or(self.process.region(region));
        self.add(cause, What::Region(named.label), self.spot(Some(line)))
    }

    /// For Python code inside `around`, between the ranges `before` and `after`. All of `rest` start
    /// after it.
    pub fn of_python(
        &mut self,
        [around, before, after]: [Option<Id<Region>>; 3],
        rest: &[Id<Region>],
    ) -> u32 {
        let next = rest
            .iter()
            .map(|&id| self.tables.label(self.process.region(id)));
        let stall = next.take(1).find_map(|label| label.details.stalled_at);
        let own = |id: Option<Id<Region>>| {
            let id = id.filter(|&id| self.classes.get(self.process.region(id)).has_line);
            Spot {
                layer: None,
                ..self.spot(id)
            }
        };
        let (around, before, mut after) = (self.spot(around), own(before), own(after));
        if around.line.or(after.line).is_none() {
            let mut near = rest.iter().take(NEAR).map(|&id| own(Some(id)));
            after = near.find(|spot| spot.line.is_some()).unwrap_or(after);
        }
        let best = [after, before].into_iter().find(|it| it.line.is_some());
        let spot = Spot {
            layer: around.layer,
            ..best.unwrap_or(around)
        };
        let what = stall.map_or(What::PythonBetween(before, after), What::PythonAt);
        self.add(Some(Cause::HostCode), what, spot)
    }

    fn outward(&self, from: Option<Id<Region>>) -> impl Iterator<Item = &'a Region> + use<'a> {
        let process = self.process;
        let region = move |id| process.region(id);
        std::iter::successors(from.map(region), move |it| it.parent.map(region))
    }

    fn spot(&self, region: Option<Id<Region>>) -> Spot {
        let mut spot = Spot::default();
        for region in self.outward(region) {
            let details = &self.tables.label(region).details;
            spot.line = (spot.line).or(self.classes.get(region).has_line.then_some(region.label));
            spot.user = spot.user.or(details.user_source);
            spot.layer = spot.layer.or(details.layer);
        }
        spot
    }

    fn text(&self, text: Option<Text>) -> Option<String> {
        text.map(|text| self.tables.texts[text].to_string())
    }

    /// The user's line if there is one, and the other.
    fn lines(&self, spot: Spot) -> (Option<String>, Option<String>) {
        let line = spot.line.and_then(|label| {
            let label = &self.tables.labels[label];
            let written = Some(self.tables.marker(label).innermost().location);
            (self.text(label.details.source))
                .or(written.filter(|it| is_line(it)).map(str::to_owned))
        });
        match self.text(spot.user) {
            Some(user) => (Some(user.clone()), line.filter(|line| *line != user)),
            None => (line, None),
        }
    }

    fn add(&mut self, cause: Option<Cause>, what: What, spot: Spot) -> u32 {
        if let Some(&known) = self.known.get(&(cause, what, spot)) {
            return known;
        }
        let (location, library_location) = self.lines(spot);
        let mut site = Site {
            cause,
            layer: self.text(spot.layer).filter(|layer| !layer.is_empty()),
            location,
            library_location,
            ..Site::default()
        };
        site.what = match what {
            What::Region(label) => {
                let label = &self.tables.labels[label];
                site.reason = self.text(label.details.reason);
                let name = || self.tables.marker(label).name().to_owned();
                self.text(label.details.compiled).unwrap_or_else(name)
            }
            What::PythonAt(line) => {
                (site.location, site.library_location) = (self.text(Some(line)), None);
                "Python".to_owned()
            }
            What::PythonBetween(before, after) => match (self.lines(before).0, self.lines(after).0)
            {
                (Some(before), Some(after)) => format!("Python between {before} and {after}"),
                (Some(before), None) => format!("Python after {before}"),
                (None, Some(after)) => format!("Python before {after}"),
                (None, None) => "Python".to_owned(),
            },
        };
        let index = self.all.len() as u32;
        self.all.push(site);
        self.known.insert((cause, what, spot), index);
        index
    }
}
