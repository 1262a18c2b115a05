//! Stored recipes, and the search that makes them.

use std::fs;

use crate::coverage::harness::{ADD, harness, judge};
use crate::support::{Out, PYTHON, assert_has, project, run, script};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing:
        the_shipped_recipes_are_what_the_search_finds,
        a_filter_rewrites_only_its_own_recipes,
        accepted_calls_that_read_out_of_bounds_or_do_nothing_are_refused,
        another_torchs_recipes_are_checked_and_replaced_on_the_spot,
        a_damaged_recipe_file_names_the_file_the_line_and_the_cause,
    ];
    all.extend(tests![Gpu: no_case_makes_later_ones_unload_cufft_modules]);
    all
}

/// One attempt runs them in this order. With a smaller plan cache, the reference has stale names.
fn no_case_makes_later_ones_unload_cufft_modules() {
    let (temporary, kept) = (Out::new(), Out::new());
    let folder = kept.path().to_str().unwrap();
    let flags = ["--device", "cuda", "--jobs", "1", "--keep", folder];
    let judged = judge(
        temporary.path(),
        &[&flags[..], &["--coverage-all", "fft_"]].concat(),
    );
    assert_eq!(judged.status, 0, "{}", judged.text);
    let limits = duct::cmd!(&*PYTHON, script("plan_cache.py"), folder);
    let ran = run(&limits);
    let (before, after) = ran
        .stdout
        .lines()
        .last()
        .and_then(|line| line.split_once(' '))
        .unwrap();
    assert_eq!(before, after, "{ran:#?}");
}

fn table(torch: &str, overloads: &str) -> String {
    format!("schema = 1\ndevice = \"cpu\"\ntorch = \"{torch}\"\n[overloads]\n{overloads}\n")
}

fn recipe(name: &str, input: &str, call: &str) -> String {
    format!(
        "\"{name}\" = {{ inputs = [\"{input}\"], call = \"{call}\", sides = [5], dtypes = [\"float64\"] }}\n"
    )
}

/// The overloads with `dist` in their names have a family, guesses and `out=` forms among them.
fn the_shipped_recipes_are_what_the_search_finds() {
    let folder = Out::new();
    let file = folder.path().join("recipes.toml");
    assert_eq!(
        run(&harness(&[
            "--write-recipes",
            file.to_str().unwrap(),
            "dist"
        ]))
        .status,
        0
    );
    let found = fs::read_to_string(file).unwrap();
    assert_has(&found, "given = families.layers.distance_backward(");
    assert_has(&found, "out = make.like(returned)");
    assert_has(
        &found,
        "sides = [4, 5, 6], dtypes = [\"float32\", \"float64\"]",
    );
    let torch = found
        .lines()
        .find_map(|line| line.strip_prefix("torch = "))
        .unwrap()
        .trim_matches('"');
    let shipped = fs::read_to_string(project(&format!(
        "workloads/recipes/cpu-torch-{torch}.toml"
    )));
    let shipped = shipped
        .unwrap_or_else(|_| panic!("this test needs a torch with shipped recipes, not {torch}"));
    for line in found.lines() {
        assert!(
            shipped.contains(line),
            "regenerate the recipes: they lack {line}"
        );
    }
}

fn accepted_calls_that_read_out_of_bounds_or_do_nothing_are_refused() {
    let script = duct::cmd!(
        &*PYTHON,
        project("tests/integration/coverage/check_validity.py")
    );
    let ran = run(&script.env("PYTHONPATH", project("workloads")));
    assert_eq!(
        ran.stdout, "valid, out of bounds, empty\n",
        "{}",
        ran.stderr
    );
}

fn another_torchs_recipes_are_checked_and_replaced_on_the_spot() {
    let (folder, kept) = (Out::new(), Out::new());
    let file = folder.path().join("recipes.toml");
    let good = recipe(
        "add.Tensor",
        "kept = make.uniform([SIDE], REAL)",
        "kept, kept",
    );
    let fatal = recipe(
        "add.Scalar",
        "fatal = __import__('os').kill(__import__('os').getpid(), 9)",
        "fatal, 1",
    );
    fs::write(&file, table("1.0.0", &(good + &fatal))).unwrap();
    let flags = [
        "--recipes",
        file.to_str().unwrap(),
        "--keep",
        kept.path().to_str().unwrap(),
    ];
    let judged = judge(
        folder.path(),
        &[&flags[..], &["--coverage-all", "torch.ops.aten.add."]].concat(),
    );
    assert_eq!(
        (judged.status, judged.names("PASS").len()),
        (0, 4),
        "{}",
        judged.text
    );
    let workload = fs::read_to_string(kept.path().join("coverage_workload.py")).unwrap();
    assert_has(&workload, "SIDE, REAL = 5, torch.float64");
    assert_has(&workload, &format!("{ADD}(kept, kept)"));
    assert!(!workload.contains("fatal"));

    // The kept scripts run by hand, and no other run may take their folder.
    let by_hand = duct::cmd!(&*PYTHON, kept.path().join("coverage_reference.py"), ADD);
    assert_has(&run(&by_hand).stdout, r#""name":"aten::add""#);
    assert_eq!(run(&harness(&flags)).status, 2);
}

fn a_damaged_recipe_file_names_the_file_the_line_and_the_cause() {
    let folder = Out::new();
    let file = folder.path().join("recipes.toml");
    let good = recipe("add.Tensor", "x = make.uniform([SIDE])", "x, x");
    for (overloads, cause) in [
        (
            good.replace("[5]", "[]"),
            "line 5: `sides` needs at least one number",
        ),
        (good.replace("float64", "float63"), "line 5: `dtypes` needs"),
        (good.replace("call", "cal"), "line 5: unknown field `cal`"),
        (
            good.replace("Tensor", "out") + &good.replace("[5]", "[0]"),
            "line 6: `sides` needs",
        ),
        (good.repeat(2), "line 6: duplicate key"),
        (
            "x = { skip = \"no_work\" }".to_owned(),
            "line 5: an overload needs",
        ),
        (
            good.replace("])\"", "]\""),
            "line 5: `x = make.uniform([SIDE]` is not a line of Python",
        ),
    ] {
        fs::write(&file, table("2.11.0", &overloads)).unwrap();
        let ran = run(&harness(&[
            "--recipes",
            file.to_str().unwrap(),
            "--exact",
            ADD,
        ]));
        assert_eq!(ran.status, 2, "{ran:#?}");
        assert_has(
            &ran.stderr,
            &format!("{} is damaged: {cause}", file.display()),
        );
    }
}

fn a_filter_rewrites_only_its_own_recipes() {
    let folder = Out::new();
    let file = folder.path().join("recipes.toml");
    let old = |name| recipe(name, "old = make.uniform([SIDE])", "old");
    let write = |torch, filter| {
        fs::write(&file, table(torch, &(old("cos") + &old("sin")))).unwrap();
        let flags = ["--write-recipes", file.to_str().unwrap(), "--exact", filter];
        let status = run(&harness(&flags)).status;
        let text = fs::read_to_string(&file).unwrap();
        (status, ["cos", "sin"].map(|name| text.contains(&old(name))))
    };
    assert_eq!(write("2.11.0", "torch.ops.aten.sin"), (0, [true, false]));
    assert_eq!(write("2.11.0", "nothing"), (4, [true, true]));
    assert_eq!(write("1.0.0", "torch.ops.aten.sin"), (2, [true, true]));
}
