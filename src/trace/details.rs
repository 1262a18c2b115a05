//! What the `extdata` of a record says, in the model and as it is stored.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{Text, Texts};
use crate::protocol::details::DetailsOf;

/// What a range's `extdata` adds to its marker, or a call's to its name.
pub type Details = DetailsOf<Text>;

/// A region's `extdata`, as it is stored.
pub type Extdata<'a> = DetailsOf<Borrowed<'a>>;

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
        details.map(|&text| Borrowed(Cow::Borrowed(&texts[text])))
    }

    pub fn details(&self, texts: &mut Texts) -> Details {
        self.map(|text| texts.text(&text.0))
    }
}
