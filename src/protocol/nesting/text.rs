//! A text that many ranges share. It takes one word, and neither hashing it nor comparing it with a
//! copy reads its characters.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::rc::Rc;

use super::hash::WordHasher;

#[derive(Clone, Eq)]
pub struct Text(Rc<(u64, Box<str>)>);

impl<T: AsRef<str> + Into<Box<str>>> From<T> for Text {
    fn from(text: T) -> Self {
        let mut hasher = WordHasher::default();
        hasher.write(text.as_ref().as_bytes());
        Self(Rc::new((hasher.finish(), text.into())))
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0.1
    }
}

impl PartialEq for Text {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0) || *self.0 == *other.0
    }
}

impl Hash for Text {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.0.0);
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        (**self).fmt(formatter)
    }
}

#[cfg(not(agent))]
mod saved {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Text;

    impl Serialize for Text {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.serialize_str(self)
        }
    }

    impl<'a> Deserialize<'a> for Text {
        fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
            String::deserialize(deserializer).map(Self::from)
        }
    }
}
