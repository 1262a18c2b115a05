//! Chooses the calls whose kernels ncu measures, so that it can pass over their repeats.
//!
//! Calls are of one kind if they have the same path and inputs. Inside such a call, a range's place
//! counts too, as that is all that tells a Triton launch or a nested operator from the next.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::protocol::nesting::hash::Map;
use crate::protocol::nesting::stack::Open;
use crate::protocol::records::Turn;

/// Calls of further kinds are all measured.
const MOST_KINDS: usize = 1 << 20;
const CAPTURE_BEGINS: &str = "CUDAGraph.capture_begin";
const CAPTURE_ENDS: &str = "CUDAGraph.capture_end";

#[derive(Default)]
pub struct Turns {
    /// Each kind's number and its calls so far, by its hash.
    kinds: Map<u64, (u32, u64)>,
    /// The open ranges that have a kind, by id.
    open: Map<u64, Call>,
    /// A captured call runs no kernel, so it is like no other.
    is_capturing: bool,
}

struct Call {
    kind: u64,
    /// How many ranges have begun directly inside it.
    inner: u64,
    is_passed_over: bool,
}

impl Turns {
    /// `None` for a range whose work cannot be told from its path and inputs. It is always measured.
    pub fn begin(&mut self, range: &Open, outer: Option<u64>, is_selected: bool) -> Option<Turn> {
        let frames = range.path().frames();
        let (own, around) = frames.split_last()?;
        self.is_capturing |= own.name.ends_with(CAPTURE_BEGINS);
        self.is_capturing &= !own.name.ends_with(CAPTURE_ENDS);
        if self.is_capturing || !is_selected || self.kinds.len() >= MOST_KINDS {
            return None;
        }
        let (mut hasher, inputs) = (DefaultHasher::new(), range.details().inputs());
        (&own.name, inputs).hash(&mut hasher);
        if let Some(outer) = outer.and_then(|id| self.open.get_mut(&id)) {
            outer.inner += 1;
            (outer.kind, outer.inner).hash(&mut hasher);
        } else if inputs.is_some() {
            // `step 12` is like `step 13`.
            for frame in around {
                (frame.name.replace(|it: char| it.is_ascii_digit(), "")).hash(&mut hasher);
            }
        } else {
            return None;
        }
        let (kind, next) = (hasher.finish(), self.kinds.len() as u32);
        let (number, calls) = self.kinds.entry(kind).or_insert((next, 0));
        *calls += 1;
        let is_passed_over = !is_measured(*calls);
        let call = Call {
            kind,
            inner: 0,
            is_passed_over,
        };
        self.open.insert(range.id, call);
        Some(Turn {
            kind: *number,
            is_passed_over,
        })
    }

    pub fn end(&mut self, id: u64) {
        self.open.remove(&id);
    }

    pub fn is_passed_over(&self, id: u64) -> bool {
        self.open.get(&id).is_some_and(|call| call.is_passed_over)
    }
}

/// The first call may tune or initialise, so the second is measured too, and then each power of 16.
fn is_measured(call: u64) -> bool {
    call == 2 || call.is_power_of_two() && call.trailing_zeros().is_multiple_of(4)
}
