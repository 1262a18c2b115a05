//! How each record lies in the spool's words.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{Execution, Geometry, Operator, PythonFrame, Record, Transfer};

/// Every record starts with a tag word (kind, length, a 32-bit value) and a time. An end is no more
/// than that: its tag is a kind and the token.
pub const PREFIX_WORDS: usize = 2;
/// Keeps a record's length inside the tag's 24 bits.
pub const MAX_TEXT_BYTES: usize = 64 << 20;
const END: u8 = 6;
const END_WITH_NODE: u8 = 15;

/// Makes both the encoder and the decoder. An entry has a kind, the tag's value if there is one, and
/// the further words. Its record serves as a pattern for one, and as an expression for the other.
macro_rules! layouts {
    (
        with_text { $($text_kind:literal $($id:ident)? => ($($with_text:tt)*);)* }
        fixed { $($kind:literal $($value:ident)? [$($word:tt),*] => ($($record:tt)*);)* }
    ) => {
        impl Record {
            /// Hands `put` this record's words, less its text. `text_bytes` is that text's length.
            #[inline(always)]
            #[allow(unreachable_patterns, reason = "an old layout is only read")]
            pub fn encode<R>(
                self,
                time: u64,
                text_bytes: usize,
                mut put: impl FnMut([u64; 2], &[u64]) -> R,
            ) -> R {
                use Record::*;
                match self.without_unused_fields() {
                    End { token, made_node } => {
                        let kind = if made_node { END_WITH_NODE } else { END };
                        put([token << 8 | u64::from(kind), time], &[])
                    }
                    $($($with_text)* => {
                        let tag = tag($text_kind, 1 + text_bytes.div_ceil(8), 0 $(| $id)?);
                        put([tag, time], &[text_bytes as u64])
                    })*
                    $($($record)* => {
                        let body: &[u64] = &[$(Word::pack($word)),*];
                        put([tag($kind, body.len(), 0 $(| $value)?), time], body)
                    })*
                }
            }

            /// Reads one whole record in place of this one, and its text if it has one. `None`
            /// if the words are no record. Returning it would cost more than reading it.
            #[allow(irrefutable_let_patterns, reason = "only some layouts have constants")]
            pub fn decode(&mut self, words: &[AtomicU64], text: &mut Vec<u8>) -> Option<()> {
                use Record::*;
                let ([tag, _time], body) = words.split_first_chunk()?;
                let tag = load(tag);
                let (kind, value) = (tag as u8, (tag >> 32) as u32);
                if matches!((kind, body), (END | END_WITH_NODE, [])) {
                    let (token, made_node) = (tag >> 8, kind == END_WITH_NODE);
                    *self = End { token, made_node };
                    return Some(());
                }
                $(if kind == $text_kind $(&& let $id = value)? {
                    *self = $($with_text)*;
                    return read_text(body, text);
                })*
                $(if kind == $kind
                    && let rest = &mut body.iter().map(load)
                    $(&& let $value = value)?
                    $(&& let Some($word) = rest.next().map(Word::unpack))*
                    && rest.next().is_none()
                {
                    *self = $($record)*;
                    return Some(());
                })*
                None
            }
        }
    };
}

// Spools on the disk have these kinds and layouts, so none may change.
layouts! {
    with_text {
        1 id => (Name(id));
        2 id => (Demangled(id));
        3 index => (Device(index));
        4 => (Note);
        40 keys => (Switch { keys });
    }
    fixed {
        5 name [(token, backward, asynchronous)] => (Begin(Operator {
            name, token, backward, asynchronous, sequence: -1, sequence_thread: 0, origin: 0,
        }));
        5 name [(token, backward, asynchronous), sequence, (sequence_thread, origin)]
        => (Begin(Operator {
            name, token, backward, asynchronous, sequence, sequence_thread, origin,
        }));
        7 name [
            (file, line), (backend, layer), (call, hand_off), (autotuning, annotation, is_loose),
            (user_file, user_line)
        ] => (Push(PythonFrame {
            name, file, line, backend, layer, call, hand_off, autotuning, annotation, is_loose,
            user_file, user_line,
        }));
        // Release 0.1.0 wrote no word for the user's line.
        7 name [
            (file, line), (backend, layer), (call, hand_off), (autotuning, annotation, is_loose)
        ] => (Push(PythonFrame {
            name, file, line, backend, layer, call, hand_off, autotuning, annotation, is_loose,
            user_file: 0, user_line: 0,
        }));
        8 [] => (Pop);
        9 correlation [] => (Launch { correlation, due: true });
        10 correlation [] => (Launch { correlation, due: false });
        11 correlation [] => (Cancel { correlation });
        12 correlation [
            (device, stream), start, end, node, (name, registers), (shared_bytes, local_bytes),
            (blocks_x, threads_x), (blocks_y, threads_y), (blocks_z, threads_z)
        ] => (Work(
            Execution { correlation, device, stream, start, end, node },
            super::Work::Kernel(name, Geometry {
                blocks: [blocks_x, blocks_y, blocks_z],
                threads: [threads_x, threads_y, threads_z],
                registers, shared_bytes, local_bytes,
            }),
        ));
        13 correlation [(device, stream), start, end, node, bytes, (from, to)] => (Work(
            Execution { correlation, device, stream, start, end, node },
            super::Work::Copy(Transfer { bytes, from, to, pageable: false }),
        ));
        31 correlation [(device, stream), start, end, node, bytes, (from, to)] => (Work(
            Execution { correlation, device, stream, start, end, node },
            super::Work::Copy(Transfer { bytes, from, to, pageable: true }),
        ));
        14 correlation [(device, stream), start, end, node, bytes] => (Work(
            Execution { correlation, device, stream, start, end, node },
            super::Work::Fill { bytes },
        ));
        16 text [] => (Attribute(super::Attribute::Shapes, text));
        17 text [] => (Attribute(super::Attribute::Dtypes, text));
        18 text [] => (Attribute(super::Attribute::Source, text));
        19 name [] => (Enter(name));
        20 [] => (Leave);
        21 [node] => (Node(node));
        21 [node, original] => (NodeCopy { node, original });
        22 correlation [(place, freed), time, address, bytes]
        => (Allocation(super::Allocation { correlation, place, freed, time, address, bytes }));
        23 name [] => (Wait { name, if_pageable: false });
        24 name [] => (Wait { name, if_pageable: true });
        25 group [(group_size, true), bytes]
        => (Collective(super::Collective { group, group_size, bytes: Some(bytes) }));
        25 group [(group_size, false), 0_u64]
        => (Collective(super::Collective { group, group_size, bytes: None }));
        26 [] => (PopAnnotation);
        27 text [] => (Attribute(super::Attribute::UserSource, text));
        28 text [] => (Attribute(super::Attribute::StalledAt, text));
        29 text [] => (Attribute(super::Attribute::Compiled, text));
        30 text [] => (Attribute(super::Attribute::Reason, text));
        32 text [] => (Attribute(super::Attribute::Strides, text));
        33 text [] => (Attribute(super::Attribute::Scalars, text));
        38 kind [] => (Turn(super::Turn { kind, is_passed_over: false }));
        39 kind [] => (Turn(super::Turn { kind, is_passed_over: true }));
        34 place [(fact, label), number, address, bytes] => (Memory(super::Memory {
            fact, place, number, address, bytes, allocated: 0, reserved: 0, label,
        }));
        34 place [(fact, label), number, address, bytes, allocated, reserved]
        => (Memory(super::Memory { fact, place, number, address, bytes, allocated, reserved, label }));
        41 [token] => (Suspend { token });
        42 name [] => (HandOver(name));
    }
}

impl Record {
    /// Most operators have neither a sequence number nor an origin, and then fit the short layout.
    #[inline(always)]
    fn without_unused_fields(mut self) -> Self {
        if let Self::Begin(operator) = &mut self
            && operator.sequence < 0
            && operator.origin == 0
        {
            (operator.sequence, operator.sequence_thread) = (-1, 0);
        }
        self
    }
}

/// What fills one word.
trait Word {
    fn pack(self) -> u64;
    fn unpack(word: u64) -> Self;
}

macro_rules! words {
    ($($type:ty: |$parts:pat_param| $pack:expr, |$word:ident| $unpack:expr;)*) => {
        $(impl Word for $type {
            #[inline(always)]
            fn pack(self) -> u64 {
                let $parts = self;
                $pack
            }

            fn unpack($word: u64) -> Self {
                $unpack
            }
        })*
    };
}

words! {
    u64: |whole| whole, |word| word;
    i64: |whole| whole as u64, |word| word as i64;
    (u32, u32):
        |(low, high)| u64::from(low) | u64::from(high) << 32,
        |word| (word as u32, (word >> 32) as u32);
    (u32, bool):
        |(low, flag)| u64::from(low) | u64::from(flag) << 32,
        |word| (word as u32, word >> 32 != 0);
    (u64, bool, bool):
        |(token, first, second)| token << 8 | u64::from(first) | u64::from(second) << 1,
        |word| (word >> 8, word & 1 != 0, word & 2 != 0);
    (bool, bool, bool):
        |(first, second, third)| u64::from(first) | u64::from(second) << 1 | u64::from(third) << 2,
        |word| (word & 1 != 0, word & 2 != 0, word & 4 != 0);
}

#[inline(always)]
fn tag(kind: u32, body_words: usize, value: u32) -> u64 {
    (kind | ((PREFIX_WORDS + body_words) as u32) << 8, value).pack()
}

/// The length in words, prefix included, of the record that starts with `tag`.
pub fn record_words(tag: u64) -> usize {
    match tag as u8 {
        END | END_WITH_NODE => PREFIX_WORDS,
        _ => (tag as u32 >> 8) as usize,
    }
}

fn load(word: &AtomicU64) -> u64 {
    word.load(Relaxed)
}

/// Its length in bytes comes first.
fn read_text(body: &[AtomicU64], text: &mut Vec<u8>) -> Option<()> {
    let mut words = body.iter().map(load);
    let length = words.next()?;
    *text = words.flat_map(u64::to_ne_bytes).collect();
    text.truncate(length as usize);
    (text.len() as u64 == length).then_some(())
}

/// Packs text into words, padding the last with zeros.
pub fn text_words(text: &[u8]) -> impl Iterator<Item = u64> {
    text.chunks(8).map(|chunk| {
        let mut word = [0; 8];
        word[..chunk.len()].copy_from_slice(chunk);
        u64::from_ne_bytes(word)
    })
}
