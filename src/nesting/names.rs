//! The names that each stream has defined, in the forms that rows need.

use std::rc::Rc;

use super::hash::Map;
use crate::layout::NameId;
use crate::wire;

#[derive(Debug, PartialEq, Eq)]
#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
pub struct KernelName {
    pub symbol: String,
    pub display: String,
}

#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
pub struct Name {
    pub plain: Rc<str>,
    /// Escaped for the wire.
    pub encoded: Rc<str>,
    /// `default` for an operator's unnamed overload.
    pub overload: Option<Rc<str>>,
    kernel: Option<Rc<KernelName>>,
}

impl Name {
    fn new(text: &str) -> Self {
        let (plain, overload) = match text.split_once('\0') {
            Some((plain, "")) => (plain, Some("default")),
            Some((plain, overload)) => (plain, Some(overload)),
            None => (text, None),
        };
        Self {
            plain: plain.into(),
            encoded: wire::encode(plain).into(),
            overload: overload.map(Into::into),
            kernel: None,
        }
    }

    pub fn kernel(&self) -> Rc<KernelName> {
        self.kernel
            .clone()
            .unwrap_or_else(|| self.shown_as(&self.plain))
    }

    fn shown_as(&self, display: &str) -> Rc<KernelName> {
        Rc::new(KernelName {
            symbol: self.plain.to_string(),
            display: display.to_owned(),
        })
    }
}

#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
pub struct Names {
    streams: Map<u32, Vec<Name>>,
    unknown: Name,
}

impl Default for Names {
    fn default() -> Self {
        Self {
            streams: Map::default(),
            unknown: Name::new("<unknown>"),
        }
    }
}

impl Names {
    pub fn define(&mut self, stream: u32, id: NameId, text: &str) {
        // Ids are handed out in order, and start again from 0 when the agent's table is full.
        let names = self.streams.entry(stream).or_default();
        names.truncate(id as usize);
        names.push(Name::new(text));
    }

    pub fn demangle(&mut self, stream: u32, id: NameId, display: &str) {
        let names = self.streams.get_mut(&stream);
        if let Some(name) = names.and_then(|names| names.get_mut(id as usize)) {
            name.kernel = Some(name.shown_as(display));
        }
    }

    pub fn get(&self, stream: u32, id: NameId) -> &Name {
        self.streams
            .get(&stream)
            .and_then(|names| names.get(id as usize))
            .unwrap_or(&self.unknown)
    }

    pub fn forget(&mut self, stream: u32) {
        self.streams.remove(&stream);
    }
}
