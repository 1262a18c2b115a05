//! Checks a layout against the running torch, before anything depends on it.
//!
//! It compares what the layout leads to with what torch's own functions and Python say. It follows
//! no pointer blindly, and hands torch no value that it has not recognised. It runs no autograd node,
//! and the program's other threads see nothing of it.

use std::cell::RefCell;

use super::cxx::callbacks::{
    BACKWARD_FUNCTION, Callback, FUNCTION, Listener, RecordFunction, TORCHSCRIPT_FUNCTION,
    USER_SCOPE,
};
use super::cxx::records::Blanks;
use super::cxx::values::{Value, Values};
use super::library::Torch;
use super::shapes::Description;
use crate::sys::{self, Library};

const SHAPES: &str = "[[2,3],[[2,3],[2,3]],null,null,null]";
const DTYPES: &str = r#"["int16",["int16","int16"],null,null,null]"#;

/// What Python has made for the probe; see `native.py`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Specimens {
    /// Opens a user's range with the inputs `tensor, [tensor, tensor], 7, True, group`, and in it calls
    /// `aten::transpose.int` with gradients on.
    exercise: extern "C" fn(),
    /// The address of its `TensorImpl`. It has 2 by 3 elements of `int16`.
    tensor: usize,
    tensor_keys: usize,
    /// The address of a process group, or 0 if this torch has none.
    group: usize,
    /// As in the layout.
    masks: [usize; 4],
}

/// What is checked, and whether it held.
type Findings = Vec<(&'static str, bool)>;

struct Trial {
    values: Values,
    specimens: Specimens,
    next_sequence: u64,
    thread: u64,
    begun: usize,
    ended: usize,
    findings: Findings,
}

thread_local! {
    static TRIAL: RefCell<Option<Trial>> = const { RefCell::new(None) };
}

pub(super) fn run(library: &Library, torch: &Torch, specimens: Specimens) -> Result<(), String> {
    let blanks = Blanks::load(library)?;
    verdict(check_blanks(torch, &blanks))?;
    verdict(check_thread_state(torch))?;
    verdict(check_ranges(torch, specimens, (blanks.own_thread)()))
}

fn verdict(findings: Findings) -> Result<(), String> {
    match findings.into_iter().find(|(_, held)| !held) {
        Some((what, _)) => Err(format!(
            "this torch does not match its headers: the probe did not find {what}"
        )),
        None => Ok(()),
    }
}

fn check_blanks(torch: &Torch, blanks: &Blanks) -> Findings {
    let (reader, mut findings) = (torch.reader(), Findings::new());
    let mut check = |scope, record: &RecordFunction| {
        let was_async = reader.is_async(record);
        (blanks.set_async)(record);
        findings.extend([
            ("a range's scope", reader.scope(record) == scope),
            ("a range's sequence number", reader.sequence(record) == -1),
            ("a range's flag", !was_async && reader.is_async(record)),
            ("a node's thread", reader.thread(record, true) == 0),
        ]);
    };
    let scopes = [
        FUNCTION,
        BACKWARD_FUNCTION,
        TORCHSCRIPT_FUNCTION,
        USER_SCOPE,
    ];
    (torch.callbacks).try_out(Callback::of::<Trial>(&scopes), || {
        for scope in scopes {
            blanks.lend(scope, |record| check(scope, record));
        }
    });
    findings
}

fn check_thread_state(torch: &Torch) -> Findings {
    let (reader, callbacks, info) = (torch.reader(), &torch.callbacks, &torch.debug_info);
    let mut follows = reader.layout.state_enabled == 0;
    callbacks.try_out(Callback::of::<Trial>(&[FUNCTION]), || {
        follows |= [false, true].into_iter().all(|on| {
            (callbacks.enable)(on);
            let state = (torch.states.own)();
            reader.is_enabled(state) == on && reader.has_callbacks(state)
        });
    });
    let (before, guard) = (info.get(), info.set(u32::MAX));
    let inside = info.get();
    drop(guard);
    vec![
        ("the thread's callbacks", follows),
        ("the debug info", inside == u32::MAX && info.get() == before),
    ]
}

fn check_ranges(torch: &Torch, specimens: Specimens, thread: u64) -> Findings {
    let layout = &torch.reader().layout;
    let masks = [
        layout.dense_mask,
        layout.nested_mask,
        layout.sparse_mask,
        layout.after_mask,
    ];
    TRIAL.set(Some(Trial {
        values: torch.values.clone(),
        specimens,
        next_sequence: (torch.next_sequence)(),
        thread,
        begun: 0,
        ended: 0,
        findings: vec![("the dispatch keys", masks == specimens.masks)],
    }));
    let callback = Callback::of::<Trial>(&[FUNCTION, USER_SCOPE]);
    let callback = callback.needing_inputs(layout.needs_inputs, true);
    (torch.callbacks).try_out(callback, || (specimens.exercise)());
    TRIAL.take().map_or_else(Vec::new, |mut trial| {
        let is_whole = trial.begun >= 2 && trial.begun == trial.ended;
        trial.findings.push(("both ends of its ranges", is_whole));
        trial.findings
    })
}

impl Trial {
    fn check_users_range(&mut self, record: &RecordFunction) {
        let (reader, specimens) = (&self.values.reader, self.specimens);
        let is_tensor = |value: Value| value.tensor().is_some_and(|it| it.body == specimens.tensor);
        let inputs = self.values.inputs(record);
        let [tensor, list, number, flag, group] = inputs.iter().collect::<Vec<_>>()[..] else {
            return self.findings.push(("a range's inputs", false));
        };
        let items = list.list().map(|list| list.iter().map(is_tensor).collect());

        let keys = tensor.tensor().map(|tensor| tensor.keys());
        let hides_sizes = tensor.tensor().map(|tensor| tensor.hides_sizes());
        self.findings.extend([
            ("a user's range", reader.overload(record).is_none()),
            ("a tensor", is_tensor(tensor) && number.tensor().is_none()),
            (
                "an integer",
                number.int() == Some(7) && flag.int().is_none(),
            ),
            (
                "a boolean",
                flag.bool() == Some(true) && number.bool().is_none(),
            ),
            ("a tensor's keys", keys == Some(specimens.tensor_keys)),
            ("a tensor's flags", hides_sizes == Some(false)),
            ("a list's items", items == Some(vec![true, true])),
            ("a group", group.wrapped().unwrap_or(0) == specimens.group),
        ]);
        if self.findings.iter().all(|(_, held)| *held) {
            let seen = Description::of(inputs);
            let is_right = seen.shapes == SHAPES && seen.dtypes == DTYPES;
            let strides = tensor.tensor().and_then(|tensor| tensor.strides());
            self.findings.push(("shapes and dtypes", is_right));
            self.findings.push(("strides", strides == Some(&[3, 1])));
        }
    }

    fn check_operator(&mut self, record: &RecordFunction) {
        let reader = &self.values.reader;
        let is_next = reader.sequence(record) as u64 == self.next_sequence;
        self.findings.extend([
            ("an overload", sys::bytes(reader.overload(record)) == b"int"),
            ("an operator's sequence number", is_next),
            (
                "a range's thread",
                reader.thread(record, false) == self.thread,
            ),
        ]);
    }
}

impl Listener for Trial {
    fn begin(record: &RecordFunction) {
        TRIAL.with_borrow_mut(|trial| {
            let Some(trial) = trial else { return };
            match trial.begun {
                0 => trial.check_users_range(record),
                1 => trial.check_operator(record),
                _ => {}
            }
            trial.begun += 1;
        });
    }

    fn end(_: &RecordFunction) {
        TRIAL.with_borrow_mut(|trial| trial.iter_mut().for_each(|trial| trial.ended += 1));
    }
}
