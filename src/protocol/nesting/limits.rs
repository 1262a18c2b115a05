//! How deep and how long a recording may be. Each limit keeps it well inside those of the readers:
//! 1,024 levels, and 4 MiB for a cell in which JSON can spend six bytes on one.

use std::borrow::Cow;
use std::hash::Hasher;

use super::hash::WordHasher;

/// Each marker repeats its whole path, so this also bounds what ranges that never close can cost.
pub const MOST_FRAMES: usize = 256;
pub const MOST_PATH_BYTES: usize = 256 << 10;
/// The longest chain of parents. Ranges that cross can make one without a long path.
pub const MOST_ANCESTORS: u32 = 1000;
/// For the name of a frame, a file or a layer.
pub const MOST_NAME_BYTES: usize = 4 << 10;
/// For any other text: a kernel's name, an operator's shapes, or a note.
pub const MOST_TEXT_BYTES: usize = 512 << 10;

/// What the limits have cost one process.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
pub struct Cuts {
    /// Ranges that lack some of their frames, or the link to their parent.
    pub paths: u64,
    pub texts: u64,
    /// Backward nodes whose forward operator was forgotten.
    pub links: u64,
}

/// The text itself if it has at most `most` bytes. Otherwise its beginning, and a hash of all of
/// it, so that texts which differ only further on stay apart.
pub fn shorten(text: &str, most: usize) -> Cow<'_, str> {
    if text.len() <= most {
        return text.into();
    }
    let mut hasher = WordHasher::default();
    hasher.write(text.as_bytes());
    let ending = format!("<cut {:016x}>", hasher.finish());
    let kept = (0..=most - ending.len())
        .rev()
        .find_map(|end| text.get(..end));
    format!("{}{ending}", kept.unwrap_or_default()).into()
}

#[cfg(test)]
mod tests {
    use super::shorten;

    #[test]
    fn long_texts_are_cut_between_characters_and_stay_apart() {
        let [a, b] = ["a", "b"].map(|last| "é".repeat(20) + last);
        assert_eq!(shorten(&a, 41), a);
        let [a, b] = [&a, &b].map(|text| shorten(text, 27));
        assert!(a.starts_with("éé<cut ") && a.len() == 26, "{a}");
        assert_ne!(a, b);
    }
}
