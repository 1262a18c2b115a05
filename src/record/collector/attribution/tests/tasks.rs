use super::*;
use crate::protocol::records::Switch;

impl Script {
    fn switch(&mut self, keys: &[u64], coroutines: &[u64]) {
        let to = Switch {
            keys: keys.to_vec(),
            coroutines: coroutines.to_vec(),
        };
        let (keys, text) = (keys.len() as u32, String::from_utf8(to.text()).unwrap());
        self.feed(1, Record::Switch { keys }, &text);
    }

    fn operator(&mut self, name: &str) {
        self.begin(1, name, 99);
        self.end(1, 99);
    }
}

#[test]
fn a_task_has_its_own_stack_on_top_of_its_loops() {
    let mut script = Script::default();
    script.begin(1, "loop", 1);
    for (task, name) in [(10, "a"), (11, "b")] {
        script.switch(&[0, task], &[task]);
        script.begin(1, name, task);
    }
    for (correlation, keys) in (0..).zip([&[0, 10][..], &[0, 11], &[0, 12], &[0], &[5]]) {
        script.switch(keys, &keys[1..]);
        script.launch(1, correlation);
        script.kernel(correlation);
    }
    assert_eq!(script.owners(), [2, 3, 1, 1, 4]);

    script.end(1, 10);
    script.switch(&[0, 10], &[10]);
    script.operator("op");
    assert_eq!(script.paths(), ["loop/a", "loop/op"]);
}

#[test]
fn a_pop_closes_the_scope_of_its_own_greenlet() {
    let mut script = Script::default();
    script.push(1, "First", 0);
    script.switch(&[7], &[]);
    script.push(1, "Second", 0);
    for greenlet in [0, 7] {
        script.switch(&[greenlet], &[]);
        script.operator("op");
        script.feed(1, Record::Pop, "");
    }
    assert_eq!(script.paths(), ["First/op", "First", "Second/op", "Second"]);
}

#[test]
fn tasks_in_one_context_are_told_apart_by_their_coroutines() {
    let mut script = Script::default();
    // The first starts eagerly, inside the coroutine that made it.
    for (name, token, coroutines) in [("a", 1, &[20, 30][..]), ("b", 2, &[21])] {
        script.switch(&[0, 10], coroutines);
        script.begin(1, name, token);
    }
    for coroutine in [20, 21, 22] {
        script.switch(&[0, 10], &[40, coroutine]);
        script.operator("op");
    }
    assert_eq!(script.paths(), ["a/op", "b/op", "op"]);
}

#[test]
fn a_suspended_range_leaves_with_those_inside_and_ends_elsewhere() {
    let mut script = Script::default();
    for (name, token) in [("outer", 1), ("forward", 2), ("inner", 3)] {
        script.begin(1, name, token);
    }
    script.begin(2, "other", 4);
    for token in [4, 2, 2] {
        script.feed(1, Record::Suspend { token }, "");
    }
    script.operator("op");
    script.begin(2, "op", 5);
    for token in [5, 3, 2] {
        script.end(2, token);
    }
    let paths = [
        "outer/op",
        "other/op",
        "outer/forward/inner",
        "outer/forward",
    ];
    assert_eq!(script.paths(), paths);
}

#[test]
fn tasks_that_have_ended_leave_nothing_behind() {
    let mut script = Script::default();
    let mut sizes = Vec::new();
    for _ in 0..2 {
        for task in 10..110 {
            script.switch(&[0, task], &[task]);
            script.feed(
                1,
                Record::Begin(Operator {
                    token: task,
                    sequence: -1,
                    ..Default::default()
                }),
                "",
            );
        }
        (10..110).for_each(|token| script.end(1, token));
        sizes.push(serde_json::to_string(&script.attribution).unwrap().len());
    }
    assert!(sizes[0] == sizes[1] && sizes[0] < 1500, "{sizes:?}");
}
