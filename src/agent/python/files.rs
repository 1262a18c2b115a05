//! Tells whose code a Python file holds, and what to call the file. It needs no GIL.

use crate::sys::sync::Leaked;

/// A file below one of these is a library's, and is named from there on.
const PACKAGE_FOLDERS: [&[u8]; 3] = [
    b"/site-packages/",
    b"/dist-packages/",
    b"/transformers_modules/",
];
/// Inductor writes its code below a folder whose name starts so.
const INDUCTORS_FOLDER: &[u8] = b"/torchinductor_";
/// Of the names in angle brackets, these stand for what the user typed.
const TYPED: [&[u8]; 4] = [b"<string>", b"<stdin>", b"<ipython-input", b"<python-input"];

static ROOTS: Leaked<Vec<Root>> = Leaked::none();

/// `location.py` has the same numbers.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Author {
    /// optrace, or a library whose calls it marks. No range takes its line from there.
    Framework,
    Library,
    User,
}

#[derive(Clone)]
pub struct Root {
    /// The start of the paths below it.
    pub prefix: Vec<u8>,
    pub author: Author,
    /// Their names leave out this many bytes.
    pub hidden: usize,
}

/// Of the roots that a file is below, the first one of the first author counts.
pub fn add_root(root: Root) {
    let known = ROOTS.get();
    let mut roots = known.cloned().unwrap_or_default();
    roots.push(root.clone());
    roots.sort_by_key(|root| root.author);
    if ROOTS.replace(known, roots).is_none() {
        add_root(root);
    }
}

/// It changes whenever an answer of [`identify`] may.
#[inline(always)]
pub fn version() -> usize {
    ROOTS.address()
}

/// The file's author, and the end of the path that names it.
pub fn identify(path: &[u8]) -> (Author, &[u8]) {
    identify_below(ROOTS.get().map_or(&[], Vec::as_slice), path)
}

fn identify_below<'a>(roots: &[Root], path: &'a [u8]) -> (Author, &'a [u8]) {
    let root = roots.iter().find(|root| path.starts_with(&root.prefix));
    let after = |part: &[u8]| {
        let at = path
            .windows(part.len())
            .rposition(|it| it[0] == b'/' && it == part)?;
        Some(&path[at + part.len()..])
    };
    if root.is_some_and(|root| root.author == Author::Framework) || path.starts_with(b"<shim>") {
        (Author::Framework, path)
    } else if let Some(name) = PACKAGE_FOLDERS.into_iter().find_map(after) {
        (Author::Library, name)
    } else if after(INDUCTORS_FOLDER).is_some() {
        (Author::Library, after(b"/").unwrap_or(path))
    } else if let Some(root) = root {
        (root.author, &path[root.hidden.min(root.prefix.len())..])
    } else if path.starts_with(b"<") && !TYPED.iter().any(|name| path.starts_with(name)) {
        (Author::Library, path)
    } else {
        (Author::User, path)
    }
}

#[cfg(test)]
mod tests {
    use super::Author::{Framework, Library, User};
    use super::*;

    #[test]
    fn a_file_is_named_from_its_root_on() {
        let roots = [
            ("/p/.venv/site-packages/torch/", Framework, 0),
            ("/usr/lib/python3/", Library, 17),
            ("/p/scripts/", User, 11),
            ("/p/", User, 1),
        ]
        .map(|(prefix, author, hidden)| Root {
            prefix: prefix.into(),
            author,
            hidden,
        });
        for (path, author, name) in [
            ("/p/scripts/train.py", User, "train.py"),
            ("/p/scripts/a/train.py", User, "a/train.py"),
            ("/p/train.py", User, "p/train.py"),
            ("/other/train.py", User, "/other/train.py"),
            ("<string>", User, "<string>"),
            ("<frozen runpy>", Library, "<frozen runpy>"),
            ("/p/.venv/site-packages/timm/a.py", Library, "timm/a.py"),
            (
                "/usr/lib/python3/asyncio/events.py",
                Library,
                "asyncio/events.py",
            ),
            ("/tmp/torchinductor_me/ab/cab.py", Library, "cab.py"),
        ] {
            assert_eq!(
                identify_below(&roots, path.as_bytes()),
                (author, name.as_bytes())
            );
        }
        assert_eq!(
            identify_below(&roots, b"/p/.venv/site-packages/torch/a.py").0,
            Framework
        );
    }
}
