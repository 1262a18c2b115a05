//! Takes out the operators that torch.profiler itself caused.
//!
//! To record a call's shapes, it asks each input for its device and layout. A tensor subclass
//! answers in Python, and can run operators there, as dynamo's fake tensors do under DDP. A call gets
//! its id before that, and its start after it. So those operators have later ids than a call that
//! starts after them, which no others on a thread have.

use std::collections::HashMap;

use crate::model::{Event, EventKind};

/// The events come in the order of their starts.
pub fn programs_own(events: &[Event]) -> Vec<Event> {
    let mut kept = Vec::<Event>::new();
    // By thread, the index in `kept` of the operator that starts next.
    let mut next = HashMap::<u64, usize>::new();
    for event in events.iter().rev() {
        if event.kind == EventKind::Operator && !event.asynchronous {
            let asking = next.get(&event.thread).map(|&index| &mut kept[index]);
            let is_caused = |call: &&mut Event| {
                call.shapes.is_some() && call.id < event.id && event.end <= call.start
            };
            if let Some(call) = asking.filter(is_caused) {
                call.has_wrong_inputs = true;
                continue;
            }
            next.insert(event.thread, kept.len());
        }
        kept.push(event.clone());
    }
    kept.reverse();
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_ran_between_a_calls_id_and_its_start_is_taken_out() {
        // Each is an id, a thread and a start.
        let calls = [
            (1, 1, 0),
            (3, 1, 2),
            (9, 2, 3),
            (4, 1, 4),
            (2, 1, 6),
            (5, 1, 8),
        ];
        for (shapes, expected) in [(Some([[4]].into()), "1 9 2! 5"), (None, "1 3 9 4 2 5")] {
            let events = calls.map(|(id, thread, start)| Event {
                id,
                thread,
                start,
                end: start + 1,
                shapes: shapes.clone(),
                ..Event::default()
            });
            let word = |it: &Event| format!("{}{}", it.id, "!".repeat(it.has_wrong_inputs.into()));
            let words: Vec<_> = programs_own(&events).iter().map(word).collect();
            assert_eq!(words.join(" "), expected);
        }
    }
}
