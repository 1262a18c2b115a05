//! Stores each distinct value once, and hands out four-byte ids for them.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::ops::Index;
use std::sync::Arc;

use indexmap::{Equivalent, IndexSet};

/// The position of a `T` in its list. An `Option` of one takes no more room.
pub struct Id<T>(NonZeroU32, PhantomData<fn() -> T>);

impl<T> Id<T> {
    pub fn new(index: usize) -> Self {
        let number = u32::try_from(index + 1).ok().and_then(NonZeroU32::new);
        Self(
            number.expect("memory ends before four billion entries"),
            PhantomData,
        )
    }

    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

// Derives would demand these traits of `T` too.
impl<T> Clone for Id<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Id<T> {}

impl<T> PartialEq for Id<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Id<T> {}

impl<T> Hash for Id<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<T> fmt::Debug for Id<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "#{}", self.index())
    }
}

pub struct Interner<T>(IndexSet<T, foldhash::fast::RandomState>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(IndexSet::default())
    }
}

impl<T: Hash + Eq> Interner<T> {
    pub fn add(&mut self, value: T) -> Id<T> {
        Id::new(self.0.insert_full(value).0)
    }

    pub fn find(&self, value: &(impl Hash + Equivalent<T> + ?Sized)) -> Option<Id<T>> {
        self.0.get_index_of(value).map(Id::new)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// In the order in which they were first added.
    pub fn iter(&self) -> impl Iterator<Item = (Id<T>, &T)> {
        let numbered = self.0.iter().enumerate();
        numbered.map(|(index, value)| (Id::new(index), value))
    }
}

impl<T: Hash + Eq> FromIterator<T> for Interner<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        let mut all = Self::default();
        values.into_iter().for_each(|value| _ = all.add(value));
        all
    }
}

impl<T> Index<Id<T>> for Interner<T> {
    type Output = T;

    fn index(&self, id: Id<T>) -> &T {
        &self.0[id.index()]
    }
}

pub type Text = Id<Arc<str>>;
pub type Texts = Interner<Arc<str>>;

impl Texts {
    /// Allocates only for a text that is new.
    pub fn text(&mut self, text: &str) -> Text {
        self.find(text).unwrap_or_else(|| self.add(text.into()))
    }
}
