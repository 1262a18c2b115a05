use proptest::prelude::*;

use super::*;
use crate::protocol::nesting::forward::Forward;
use crate::protocol::nesting::limits::Cuts;
use crate::protocol::records::Attribute;
use crate::trace::MOST_DEPTH;

impl Script {
    fn cuts(&self) -> Cuts {
        self.attribution.nesting.ranges.cuts
    }

    fn longest_chain_of_parents(&self) -> usize {
        let mut ranges = self.ranges();
        ranges.sort_by_key(|range| range.id);
        let mut depths = vec![0];
        for range in ranges {
            depths.push(depths[range.parent as usize] + 1);
        }
        depths.into_iter().max().unwrap()
    }
}

#[test]
fn a_path_past_the_limit_keeps_both_its_ends() {
    let mut script = Script::default();
    let tokens = 0..=MOST_FRAMES as u64;
    (tokens.clone()).for_each(|token| script.begin(1, &token.to_string(), token));
    tokens.rev().for_each(|token| script.end(1, token));
    let paths = script.paths();
    assert_eq!(paths[0], "0/1/2/3/<cut>/253/254/255/256");
    assert_eq!(paths[1].split('/').count(), MOST_FRAMES);
    assert_eq!(script.cuts().paths, 1);
    assert!(script.attribution.cuts()[0].1.contains(" 1 range,"));
}

#[test]
fn a_relay_of_crossing_ranges_makes_no_endless_chain_of_parents() {
    let mut script = Script::default();
    for token in 1..=2500 {
        script.begin(1, "leg", token);
        script.end(1, token - 1);
    }
    assert!(script.paths()[1..].iter().all(|path| path == "leg/leg"));
    assert!(script.longest_chain_of_parents() < MOST_DEPTH);
    assert_eq!(script.cuts().paths, 2);
}

#[test]
fn long_texts_are_cut_and_counted() {
    let (mut script, long) = (Script::default(), "\u{1}%".repeat(MOST_TEXT_BYTES));
    script.time = 100;
    let shapes = script.name(1, &long);
    script.feed(1, Record::Attribute(Attribute::Shapes, shapes), "");
    script.feed(1, Record::Attribute(Attribute::Source, shapes), "");
    for token in 0..100 {
        let operator = Operator {
            name: shapes,
            token,
            sequence: -1,
            ..Default::default()
        };
        script.feed(1, Record::Begin(operator), "");
    }
    (0..100).for_each(|token| script.end(1, token));
    script.feed(1, Record::Note, &format!("command={long}"));
    script.feed(
        1,
        Record::Work(
            Execution::default(),
            Work::Kernel(shapes, Geometry::default()),
        ),
        "",
    );
    assert_eq!(script.cuts().texts, 104);
    assert_eq!(script.ranges()[0].details.shapes, None);
    for row in &script.rows {
        let text = match row {
            Row::Range(range) => format!("{}{:?}", range.marker(), range.details),
            Row::Note(_, value) => value.clone(),
            Row::Dispatch(Dispatch {
                work: Work::Kernel(name, _),
                ..
            }) => name.display.clone(),
            _ => unreachable!(),
        };
        assert!(text.len() <= MOST_TEXT_BYTES && text.contains("<cut "));
    }
}

#[test]
fn a_node_whose_forward_operator_was_forgotten_is_a_problem() {
    let mut script = Script {
        time: 100,
        ..Script::default()
    };
    script.attribution.nesting.ranges.nodes = Forward::new(0);
    let mut run = |sequence, backward| {
        let operator = Operator {
            sequence,
            backward,
            ..Default::default()
        };
        script.begin_as(1, "op", operator);
        script.end(1, 0);
    };
    (0..100).for_each(|number| run(number * 1000, false));
    // Only the first was made by an operator, and forgotten.
    for sequence in [0, 99_000, 99_001] {
        run(sequence, true);
    }
    let unpaired = script.ranges().split_off(100).into_iter();
    assert!(
        unpaired
            .map(|node| node.details.unpaired)
            .eq([true, false, true])
    );
    let notes = script.attribution.cuts();
    assert!(matches!(&notes[..], [(Topic::Problem, text)] if text.contains(" 1 backward node:")));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 4, ..Default::default() })]

    #[test]
    fn ranges_may_end_in_any_order(order in Just(Vec::from_iter(0..400_u64)).prop_shuffle()) {
        let (mut script, mut open) = (Script::default(), Vec::from_iter(0..400_u64));
        script.time = 100;
        open.iter().for_each(|&token| script.begin(1, &token.to_string(), token));
        for token in order {
            script.end(1, token);
            open.retain(|&other| other != token);
            script.rows.clear();
            script.begin(1, "op", 1000);
            script.end(1, 1000);
            let mut wanted: Vec<_> = open.iter().map(u64::to_string).chain(["op".into()]).collect();
            if wanted.len() > MOST_FRAMES {
                wanted.splice(4..wanted.len() - 4, ["<cut>".into()]);
            }
            prop_assert_eq!(script.paths(), [wanted.join("/")]);
        }
    }
}
