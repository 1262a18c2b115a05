//! Marks a call of a known module without running any Python, which would cost more than the scope.
//!
//! Whatever is not known here goes on to the ordinary hook of `Module.__call__`.

use std::cell::RefCell;
use std::ptr;

use super::functions;
use super::scope::{Caller, Label, Opened, Sink};
use crate::cpython::calls::{Arguments, Count, Values, Vectorcall};
use crate::cpython::{Gil, Guarded, Object, Owned, WeakReference};
use crate::protocol::nesting::hash::Map;
use crate::spool;

struct Shortcut {
    /// CPython's way to call a Python function.
    interpret: Vectorcall,
    /// The dict `known` of `per_instance` in `_optrace/backends/torch/labels.py`.
    known: Owned,
    sink: Sink,
    /// What has been read from `known`, by the instance's address.
    read: RefCell<Map<usize, Instance>>,
}

/// An `_Instance` of `labels.py`.
#[repr(C)]
struct Instance {
    /// The address of its class when it was labelled.
    kind: usize,
    /// If its callback failed, another instance may have the address by now.
    reference: WeakReference,
    label: Label,
    /// It holds all these.
    tuple: Owned,
}

static SHORTCUT: Guarded<Shortcut> = Guarded::new();

/// Takes a hooked function. Only the first call does anything.
pub fn add(gil: &Gil, function: &Object, known: &Object, sink: Sink) {
    if let (None, Some((interpret, _))) = (SHORTCUT.get(gil), functions::look_up(function)) {
        let shortcut = Shortcut {
            interpret,
            known: gil.retain(known),
            sink,
            read: RefCell::default(),
        };
        SHORTCUT.set(gil, shortcut);
        gil.redirect(function, call);
    }
}

/// The vectorcall of `Module.__call__`.
extern "C" fn call(
    function: &Object,
    values: Values,
    count: Count,
    keywords: Option<&Object>,
) -> Option<Owned> {
    let arguments = Arguments(values, count, keywords);
    let gil = arguments.gil();
    let Some(shortcut) = SHORTCUT.get(gil) else {
        unreachable!("it is set first");
    };
    let run = || arguments.pass(shortcut.interpret, function);
    if !spool::is_recording() {
        return run();
    }
    match (arguments.split_first()).and_then(|(instance, _)| shortcut.open(gil, instance)) {
        Some(opened) => opened.around(shortcut.sink.pop, run),
        None => arguments.pass(functions::call, function),
    }
}

/// Takes an instance's id, and must follow each change of its entry in `known`.
pub extern "C" fn forget(
    none: &Object,
    values: Values,
    count: Count,
    keywords: Option<&Object>,
) -> Option<Owned> {
    let arguments = Arguments(values, count, keywords);
    let gil = arguments.gil();
    if let Some((shortcut, (id, _))) = SHORTCUT.get(gil).zip(arguments.split_first()) {
        let address = gil.integer(Some(id)) as usize;
        let removed = shortcut.read.borrow_mut().remove(&address);
        if let Some(instance) = removed {
            instance.label.discard(gil);
            gil.release(instance.reference.0);
            gil.release(instance.tuple);
        }
    }
    Some(gil.retain(none))
}

impl Shortcut {
    /// Opens the instance's scope, unless it is new or has changed its class.
    #[inline(always)]
    fn open(&self, gil: &Gil, instance: &Object) -> Option<Opened> {
        let caller = Caller::find(gil);
        // No Python code runs from here on, so none calls `forget`.
        let mut read = self.read.borrow_mut();
        let known = match read.get(&instance.address()) {
            Some(known) => known,
            None => {
                let known = self.look_up(gil, instance)?;
                read.entry(instance.address()).or_insert(known)
            }
        };
        let is_current = known.kind == gil.kind(instance).address()
            && ptr::eq(gil.referent(&known.reference), instance);
        is_current.then(|| caller.open(gil, &known.label, self.sink.push))
    }

    #[cold]
    fn look_up(&self, gil: &Gil, instance: &Object) -> Option<Instance> {
        let key = gil.id(instance);
        let tuple = (key.as_ref()).and_then(|key| gil.dict_item(&self.known, key));
        gil.release(key);
        let found = tuple.and_then(|tuple| {
            Some(Instance {
                kind: gil.tuple_item(tuple, 0)?.address(),
                label: Label::read(gil, gil.retain(gil.tuple_item(tuple, 1)?))?,
                reference: gil.as_weak_reference(gil.tuple_item(tuple, 2)?)?,
                tuple: gil.retain(tuple),
            })
        });
        if found.is_none() {
            gil.clear_error();
        }
        found
    }
}
