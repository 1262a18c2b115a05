//! Imports run one way: down each crate's list of folders, and never in a circle inside one.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Each crate's root, and its top modules. A module imports only those after it.
const CRATES: [(&str, &str); 3] = [
    (
        "src/lib.rs",
        "cli foreign doctor record formats analyze trace protocol support",
    ),
    (
        "src/agent/lib.rs",
        "ffi late torch window memory cuda python termination spool emit cpython sys protocol",
    ),
    (
        "harness/main.rs",
        "cli self_test sweep report gate judge evidence run plan model",
    ),
];
/// All that the harness may use of the profiler.
const SHARED: [&str; 2] = ["support", "foreign"];
/// The agent is a crate of its own, and compiles the protocol too.
const MOUNTED: [&str; 1] = ["src/agent/lib.rs"];

type Module = Vec<String>;

/// The file of each module below the one in `file`, with its source.
fn modules(file: &Path, module: Module, found: &mut BTreeMap<Module, String>) {
    let source = fs::read_to_string(file).unwrap();
    let is_mounted = MOUNTED.iter().any(|it| file.ends_with(it));
    assert!(
        is_mounted || !source.contains("#[path"),
        "{file:?} moves a module"
    );
    for line in source.lines().filter(|line| !line.starts_with("//")) {
        let Some((_, name)) = line.strip_suffix(';').and_then(|it| it.split_once("mod ")) else {
            continue;
        };
        let places = [format!("{name}.rs"), format!("{name}/mod.rs")];
        let child = places
            .iter()
            .map(|it| file.with_file_name(it))
            .find(|it| it.exists());
        assert!(
            child.is_some() || is_mounted,
            "{file:?}: {name} needs a folder's mod.rs"
        );
        if let Some(child) = child {
            modules(&child, [&module[..], &[name.to_owned()]].concat(), found);
        }
    }
    found.insert(module, source);
}

/// The paths in `source` that begin with one of `starts`, with their braces multiplied out.
fn paths(source: &str, starts: &[&str]) -> Vec<Module> {
    let code: Vec<_> = source
        .lines()
        .filter(|line| !line.trim().starts_with("//"))
        .collect();
    let spaced = [
        "::", "{", "}", ",", ";", "(", ")", "<", ">", "&", "[", "]", "|", "!", "*",
    ]
    .iter()
    .fold(code.join(" "), |code, mark| {
        code.replace(mark, &format!(" {mark} "))
    });
    let words: Vec<_> = spaced.split_whitespace().collect();
    let (mut found, mut path, mut prefixes) = (Vec::new(), Module::new(), Vec::new());
    for (&before, &word) in words.iter().zip(&words[1..]) {
        match word {
            "::" => {}
            "{" if before == "::" => prefixes.push(path.clone()),
            "," | "}" if !prefixes.is_empty() => {
                found.push(path);
                path = prefixes.last().unwrap().clone();
                if word == "}" {
                    prefixes.pop();
                }
            }
            _ if before == "::" || !prefixes.is_empty() => path.push(word.to_owned()),
            _ => found.push(std::mem::replace(&mut path, vec![word.to_owned()])),
        }
    }
    found.retain(|path| path.len() > 1 && starts.contains(&&*path[0]));
    found
}

/// Which module imports which. Both are children of one module; a folder stands for all its files.
fn imports(all: &BTreeMap<Module, String>) -> BTreeSet<(Module, Module)> {
    let mut edges = BTreeSet::new();
    for (from, source) in all
        .iter()
        .filter(|(it, _)| !it.contains(&"tests".to_owned()))
    {
        let product = source.split("\nmod tests {").next().unwrap();
        for path in paths(product, &["crate", "super"]) {
            let ups = path.iter().take_while(|word| *word == "super").count();
            let base = if ups == 0 { 0 } else { from.len() - ups };
            let to = [&from[..base], &path[ups.max(1)..]].concat();
            let common = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            let ends = from.get(..=common).zip(to.get(..=common));
            // A folder's mod.rs may hold what its files share, but a crate's root may not.
            if let Some((from, to)) = ends.filter(|(_, to)| common == 0 || all.contains_key(*to)) {
                edges.insert((from.to_vec(), to.to_vec()));
            }
        }
    }
    edges
}

fn faults(all: &BTreeMap<Module, String>, order: &str) -> Vec<String> {
    let mut edges = imports(all);
    let place = |module: &Module| order.split(' ').position(|it| it == module[0]);
    let tell = |(from, to): &(Module, Module)| format!("{} -> {}", from.join("::"), to.join("::"));
    let is_down =
        |(from, to): &(Module, Module)| place(from).zip(place(to)).is_some_and(|(a, b)| a < b);
    let upward = edges
        .iter()
        .filter(|edge| edge.0.len() == 1 && !is_down(edge));
    let mut faults: Vec<_> = upward
        .map(|edge| format!("out of order: {}", tell(edge)))
        .collect();
    // What is left after peeling off both kinds of loose ends is in a circle.
    loop {
        let before = edges.clone();
        edges.retain(|(from, to)| {
            before.iter().any(|it| it.0 == *to) && before.iter().any(|it| it.1 == *from)
        });
        if edges.len() == before.len() {
            break;
        }
    }
    faults.extend(
        edges
            .iter()
            .map(|edge| format!("in a circle: {}", tell(edge))),
    );
    faults
}

fn crate_at(root: &str) -> BTreeMap<Module, String> {
    let mut all = BTreeMap::new();
    modules(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join(root),
        Vec::new(),
        &mut all,
    );
    all
}

#[test]
fn imports_run_one_way() {
    let of_crate = |(root, order)| {
        faults(&crate_at(root), order)
            .into_iter()
            .map(move |it| format!("{root}: {it}"))
    };
    let faults: Vec<_> = CRATES.into_iter().flat_map(of_crate).collect();
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn the_harness_sees_little_of_the_profiler() {
    let all = crate_at("harness/main.rs");
    let used = all.values().flat_map(|source| paths(source, &["optrace"]));
    let used: BTreeSet<_> = used.map(|path| path[1].clone()).collect();
    assert_eq!(used, SHARED.map(str::to_owned).into());
}

#[test]
fn a_circle_and_an_upward_import_are_found() {
    let sources = [
        ("top", "use crate::low::{a::A, b};"),
        ("low", "fn f() { crate::top::g() }"),
        ("low a", "use super::{Shared, b::{self, B}};"),
        ("low b", "use crate::low::a::A;"),
        ("low c", "use super::a;\n// use super::c;"),
    ];
    let module = |path: &str| path.split(' ').map(str::to_owned).collect();
    let all = sources.map(|(path, source)| (module(path), format!("\n; {source} ;")));
    assert_eq!(
        faults(&all.into(), "top low"),
        [
            "out of order: low -> top",
            "in a circle: low -> top",
            "in a circle: low::a -> low::b",
            "in a circle: low::b -> low::a",
            "in a circle: top -> low",
        ]
    );
}
