//! What the `extdata` of a record says, in the model and as it is stored.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{Text, Texts};

/// What a range's `extdata` adds to its marker, or a call's to its name.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Details {
    pub overload: Option<Text>,
    pub layer: Option<Text>,
    pub shapes: Option<Text>,
    pub dtypes: Option<Text>,
    /// `file:line`. The file has its folders, where it lies below the script's or a library's.
    pub source: Option<Text>,
    /// The innermost line of the user's own code, in the form of `source`.
    pub user_source: Option<Text>,
    /// The line at which the thread spent a long time outside any operator, since the start or end
    /// of the last range.
    pub stalled_at: Option<Text>,
    /// The name of a collective's process group.
    pub group: Option<Text>,
    /// The function that is being compiled: `forward (model.py:12)`.
    pub compiled: Option<Text>,
    /// Why it is compiled again.
    pub reason: Option<Text>,
    /// A collective's payload: the larger of its inputs and its outputs.
    pub bytes: Option<u64>,
    /// How many ranks the process group has.
    pub group_size: Option<u32>,
    /// A program's own NVTX or ROCTX range.
    pub annotation: bool,
    /// The process ended inside this range.
    pub unfinished: bool,
    /// A backward node whose forward operator is not known.
    pub unpaired: bool,
    pub autotuning: bool,
    /// rocprof-compute's `Backend` column said so.
    pub unknown_backend: bool,
}

/// A region's `extdata`, as it is stored.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Extdata<'a> {
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub message: Option<Borrowed<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub overload: Option<Borrowed<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub layer: Option<Borrowed<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub shapes: Option<Borrowed<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub dtypes: Option<Borrowed<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub source: Option<Borrowed<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub user_source: Option<Borrowed<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub stalled_at: Option<Borrowed<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub group: Option<Borrowed<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub compiled: Option<Borrowed<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Borrowed<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group_size: Option<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub annotation: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unfinished: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unpaired: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub autotuning: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unknown_backend: bool,
}

/// The `extdata` of a kernel or a copy, as it is stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkExtdata {
    /// The id of the range in which its graph was launched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replayed_in: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pageable: bool,
}

/// serde borrows a `Cow` only if it is a field itself, not inside an `Option`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Borrowed<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl<'a> Extdata<'a> {
    pub fn new(details: &Details, texts: &'a Texts) -> Self {
        let text = |text: Option<Text>| text.map(|text| Borrowed(Cow::Borrowed(&texts[text])));
        Self {
            message: None,
            overload: text(details.overload),
            layer: text(details.layer),
            shapes: text(details.shapes),
            dtypes: text(details.dtypes),
            source: text(details.source),
            user_source: text(details.user_source),
            stalled_at: text(details.stalled_at),
            group: text(details.group),
            compiled: text(details.compiled),
            reason: text(details.reason),
            bytes: details.bytes,
            group_size: details.group_size,
            annotation: details.annotation,
            unfinished: details.unfinished,
            unpaired: details.unpaired,
            autotuning: details.autotuning,
            unknown_backend: details.unknown_backend,
        }
    }

    pub fn details(&self, texts: &mut Texts) -> Details {
        let mut text = |text: &Option<Borrowed>| text.as_ref().map(|text| texts.text(&text.0));
        Details {
            overload: text(&self.overload),
            layer: text(&self.layer),
            shapes: text(&self.shapes),
            dtypes: text(&self.dtypes),
            source: text(&self.source),
            user_source: text(&self.user_source),
            stalled_at: text(&self.stalled_at),
            group: text(&self.group),
            compiled: text(&self.compiled),
            reason: text(&self.reason),
            bytes: self.bytes,
            group_size: self.group_size,
            annotation: self.annotation,
            unfinished: self.unfinished,
            unpaired: self.unpaired,
            autotuning: self.autotuning,
            unknown_backend: self.unknown_backend,
        }
    }
}
