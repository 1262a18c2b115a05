//! Writes a range's marker in rocprof-compute's flat form, which names only the range's own frame.

use foldhash::HashMap;

use crate::analyze::roofline::{Inputs, Tensor};
use crate::protocol::marker::{Sentinel, encode};
use crate::trace::marker::{BACKENDS, Form, Marker};
use crate::trace::{Id, Label, Region, Tables};

const MISSING: &str = "n/a";
/// rocprof-compute cuts the arguments here too.
const MOST_ARGUMENT_BYTES: usize = 512;

pub struct Flattener<'a> {
    tables: &'a Tables,
    arguments: HashMap<Id<Label>, Option<String>>,
}

impl<'a> Flattener<'a> {
    pub fn new(tables: &'a Tables) -> Self {
        Self {
            tables,
            arguments: HashMap::default(),
        }
    }

    /// `caller` is the thread that the range works for, if that is another than its own.
    pub fn marker(&mut self, range: &Region, caller: Option<u32>) -> String {
        let (label, message) = (self.tables.label(range), self.tables.message(range));
        let marker = Marker::parse(&message);
        // rocprof-compute refuses an empty cell, and all that looks stacked.
        let can_stay = !message.is_empty() && !message.contains(":#") && caller.is_none();
        if marker.form == Form::Plain && can_stay {
            return message.into_owned();
        }
        let frame = marker.innermost();
        let (location, scope) = match frame.sentinel() {
            Some(Sentinel::Top | Sentinel::Nested) => (None, "FUNCTION"),
            Some(Sentinel::Backward | Sentinel::Engine) => (None, "BACKWARD_FUNCTION"),
            None => (line(frame.location), MISSING),
        };
        let known = self.arguments.entry(range.label);
        let shapes = known.or_insert_with(|| arguments(label, self.tables));
        let field = |key| marker.field(key).unwrap_or(MISSING);
        let mut text = format!(
            "{}:{}|seqNr={}|tid={}|ftid={}|ltid={}|scope={}|args={}",
            encode(&frame.name),
            location.as_deref().unwrap_or(MISSING),
            field("seqNr"),
            field("tid"),
            field("ftid"),
            caller.map_or(MISSING.to_owned(), |thread| thread.to_string()),
            marker.field("scope").unwrap_or(scope),
            shapes.as_deref().unwrap_or(field("args")),
        );
        let backend = self.tables.backend(label);
        if BACKENDS.contains(&backend) {
            text.extend(["|", backend]);
        }
        text
    }
}

/// The form has no escapes for a file's name, so `_` stands for each sign that would end it.
fn line(location: &str) -> Option<String> {
    let (file, line) = location.rsplit_once(':')?;
    let line: u64 = line.parse().ok()?;
    Some(format!("{}:{line}", file.replace([':', '|', '#'], "_")))
}

/// `(float32[2x3], ?)`, where `?` is an input that is no tensor.
fn arguments(label: &Label, tables: &Tables) -> Option<String> {
    let [shapes, dtypes] = [label.details.shapes, label.details.dtypes];
    let texts = [shapes, dtypes, None, None].map(|text| Some(&*tables.texts[text?]));
    let inputs = Inputs::parse(texts)?;
    let spell = |tensor: &Tensor| {
        let sizes = Vec::from_iter(tensor.sizes.iter().map(f64::to_string));
        format!("{}[{}]", tensor.dtype.name, sizes.join("x"))
    };
    let each = (0..inputs.count()).map(|at| match (inputs.tensor(at), inputs.tensors(at)) {
        (Some(tensor), _) => spell(tensor),
        (None, []) => "?".to_owned(),
        (None, list) => format!("[{}]", Vec::from_iter(list.iter().map(spell)).join(", ")),
    });
    let text = format!("({})", Vec::from_iter(each).join(", "));
    Some(match text.len() > MOST_ARGUMENT_BYTES {
        true => format!("{}...)", &text[..MOST_ARGUMENT_BYTES]),
        false => text,
    })
}
