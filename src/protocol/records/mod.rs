//! The spool's layout, compiled into both the agent, which writes it, and the collector.
//!
//! A process owns a folder holding one control file and a stream per thread. A stream is a run of
//! segment files, `<stream>.<segment>`. All files are arrays of native-endian 64-bit words.

#![allow(dead_code, reason = "each side uses its own half")]

mod kind;
mod parts;
mod switch;
#[cfg(test)]
mod tests;

use kind::Kind;
pub use parts::*;
pub use switch::Switch;

/// Names the folder under which each process creates its own.
pub const SPOOL_VARIABLE: &str = "OPTRACE_SPOOL";
/// The first word of every file. Its last byte is the layout's version.
pub const MAGIC: u64 = u64::from_be_bytes(*b"optrace2");

/// Word positions in the control file.
pub mod control {
    pub const FILE: &str = "process";
    pub const PID: usize = 1;
    pub const PARENT_PID: usize = 2;
    pub const STARTED: usize = 3;
    /// Records that could not be written, or that CUPTI lost.
    pub const DROPPED: usize = 4;
    /// When the process reached an orderly exit; 0 until then.
    pub const FINISHED: usize = 5;
    /// 1 once the process holds a POSIX lock on this file.
    pub const LOCKED: usize = 6;
    /// Faults in our hooks that were kept from the program.
    pub const FAULTS: usize = 7;
    /// 1 while the process has a window open.
    pub const WINDOW_OPEN: usize = 8;
    /// 1 in a worker of a pool or of a DataLoader.
    pub const WORKER: usize = 9;
    /// When SIGTERM ended the process, after all its GPU records were written; otherwise 0.
    pub const TERMINATED: usize = 10;
    /// When the process stopped recording because the run reached its size limit; otherwise 0.
    pub const STOPPED: usize = 11;
    pub const WORDS: usize = 16;
}

/// Word positions in a segment's header, and the values of its state.
pub mod segment {
    pub const TID: usize = 1;
    /// The position after the last whole record.
    pub const COMMITTED: usize = 2;
    pub const STATE: usize = 3;
    pub const HEADER_WORDS: usize = 8;

    pub const OPEN: u64 = 0;
    /// The stream goes on in the next segment, which exists.
    pub const CONTINUED: u64 = 1;
    /// The stream ends here.
    pub const CLOSED: u64 = 2;

    pub fn file_name(stream: u32, segment: u32) -> String {
        format!("{stream}.{segment}")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Record {
    /// Defines a name. Like the next three, it is followed by text.
    Name(NameId),
    /// The demangled form of a name.
    Demangled(NameId),
    /// The product name of the GPU with this index.
    Device(u32),
    /// Its text is a [`super::note`].
    Note,
    Attribute(Attribute, NameId),
    /// Describes the stream's innermost range.
    Collective(Collective),
    Begin(Operator),
    End {
        token: u64,
        /// The autograd node with the operator's sequence number was made while it ran.
        made_node: bool,
    },
    Push(PythonFrame),
    Pop,
    PopAnnotation,
    /// The stream's next records come from another task. Its text is a [`Switch`] with so many keys.
    Switch {
        keys: u32,
    },
    /// The thread has left this operator, which ends elsewhere.
    Suspend {
        token: u64,
    },
    /// A future will end the innermost `record_function` range with this name.
    HandOver(NameId),
    /// A call of the CUDA runtime starts.
    Enter(NameId),
    /// Like [`Self::Enter`], for a call that waits for the GPU. It does not own what it launches.
    Wait {
        name: NameId,
        /// It is a copy, which waits only if its host memory is pageable.
        if_pageable: bool,
    },
    Leave,
    /// A graph node is captured from this thread's work.
    Node(u64),
    NodeCopy {
        node: u64,
        original: u64,
    },
    Allocation(Allocation),
    /// The driver was asked for GPU work. If `due`, a missing record of it is lost data.
    Launch {
        correlation: u32,
        due: bool,
    },
    /// No record of that launch will come: it failed, or its loss is already counted.
    Cancel {
        correlation: u32,
    },
    Kernel(Execution, NameId, Geometry),
    Copy {
        run: Execution,
        bytes: u64,
        from: Place,
        to: Place,
        pageable: bool,
    },
    Fill {
        run: Execution,
        bytes: u64,
    },
}

/// A record, with where and when it was written.
pub struct Event {
    pub stream: u32,
    pub thread: u64,
    pub time: u64,
    pub record: Record,
    pub text: Vec<u8>,
}

/// Every record starts with a tag word (kind, length, a 32-bit value) and a time. An end is no more
/// than that: its tag is a kind and the token.
pub const PREFIX_WORDS: usize = 2;
/// Keeps a record's length inside the tag's 24 bits.
pub const MAX_TEXT_BYTES: usize = 64 << 20;

fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

fn low(word: u64) -> u32 {
    word as u32
}

fn high(word: u64) -> u32 {
    (word >> 32) as u32
}

/// The length in words, prefix included, of the record that starts with `tag`.
pub fn record_words(tag: u64) -> usize {
    match Kind::of(tag) {
        Some(Kind::End | Kind::EndWithNode) => PREFIX_WORDS,
        _ => (low(tag) >> 8) as usize,
    }
}

impl Record {
    /// Hands `put` this record's words, less its text. `text_bytes` is that text's length.
    #[inline(always)]
    pub fn encode<R>(
        self,
        time: u64,
        text_bytes: usize,
        mut put: impl FnMut([u64; 2], &[u64]) -> R,
    ) -> R {
        // A macro, as a closure would not be inlined, and the hot path would pay for its loops.
        macro_rules! emit {
            ($kind:expr, $value:expr, $body:expr $(,)?) => {{
                let (kind, body): (Kind, &[u64]) = ($kind, $body);
                let words = PREFIX_WORDS + body.len() + text_bytes.div_ceil(8);
                put(
                    [pair(kind as u32 | (words as u32) << 8, $value), time],
                    body,
                )
            }};
        }
        macro_rules! emit_work {
            ($kind:expr, $run:ident, $($more:expr),+) => {{
                let place = pair($run.device, $run.stream);
                emit!($kind, $run.correlation, &[place, $run.start, $run.end, $run.node, $($more),+])
            }};
        }
        let text = [text_bytes as u64];
        match self {
            Self::Name(id) => emit!(Kind::Name, id, &text),
            Self::Demangled(id) => emit!(Kind::Demangled, id, &text),
            Self::Device(index) => emit!(Kind::Device, index, &text),
            Self::Note => emit!(Kind::Note, 0, &text),
            Self::Attribute(attribute, value) => emit!(Kind::of_attribute(attribute), value, &[]),
            Self::Collective(it) => {
                let size = pair(it.group_size, it.bytes.is_some().into());
                emit!(Kind::Collective, it.group, &[size, it.bytes.unwrap_or(0)])
            }
            Self::Begin(op) => {
                let flags = u64::from(op.backward) | u64::from(op.asynchronous) << 1;
                let token = op.token << 8 | flags;
                if op.sequence < 0 && op.origin == 0 {
                    return emit!(Kind::Begin, op.name, &[token]);
                }
                let threads = pair(op.sequence_thread, op.origin);
                emit!(Kind::Begin, op.name, &[token, op.sequence as u64, threads])
            }
            Self::End { token, made_node } => {
                let kind = if made_node {
                    Kind::EndWithNode
                } else {
                    Kind::End
                };
                put([token << 8 | kind as u64, time], &[])
            }
            Self::Push(frame) => emit!(
                Kind::Push,
                frame.name,
                &[
                    pair(frame.file, frame.line),
                    pair(frame.backend, frame.layer),
                    pair(frame.call, frame.hand_off),
                    u64::from(frame.autotuning)
                        | u64::from(frame.annotation) << 1
                        | u64::from(frame.is_loose) << 2,
                    pair(frame.user_file, frame.user_line),
                ],
            ),
            Self::Enter(name) => emit!(Kind::Enter, name, &[]),
            Self::Wait { name, if_pageable } => {
                let kind = if if_pageable {
                    Kind::WaitIfPageable
                } else {
                    Kind::Wait
                };
                emit!(kind, name, &[])
            }
            Self::Leave => emit!(Kind::Leave, 0, &[]),
            Self::Node(node) => emit!(Kind::Node, 0, &[node]),
            Self::NodeCopy { node, original } => emit!(Kind::Node, 0, &[node, original]),
            Self::Allocation(memory) => {
                let place = pair(memory.place, memory.freed.into());
                emit!(
                    Kind::Allocation,
                    memory.correlation,
                    &[place, memory.time, memory.address, memory.bytes],
                )
            }
            Self::Pop => emit!(Kind::Pop, 0, &[]),
            Self::PopAnnotation => emit!(Kind::PopAnnotation, 0, &[]),
            Self::Switch { keys } => emit!(Kind::Switch, keys, &text),
            Self::Suspend { token } => emit!(Kind::Suspend, 0, &[token]),
            Self::HandOver(name) => emit!(Kind::HandOver, name, &[]),
            Self::Launch { correlation, due } => {
                let kind = if due { Kind::DueLaunch } else { Kind::Launch };
                emit!(kind, correlation, &[])
            }
            Self::Cancel { correlation } => emit!(Kind::Cancel, correlation, &[]),
            Self::Kernel(run, name, shape) => {
                let [x, y, z] = [0, 1, 2].map(|i| pair(shape.blocks[i], shape.threads[i]));
                let symbol = pair(name, shape.registers);
                let memory = pair(shape.shared_bytes, shape.local_bytes);
                emit_work!(Kind::Kernel, run, symbol, memory, x, y, z)
            }
            Self::Copy {
                run,
                bytes,
                from,
                to,
                pageable,
            } => {
                let kind = if pageable {
                    Kind::PageableCopy
                } else {
                    Kind::Copy
                };
                emit_work!(kind, run, bytes, pair(from, to))
            }
            Self::Fill { run, bytes } => emit_work!(Kind::Fill, run, bytes),
        }
    }

    /// Reads one whole record, and its text if it has one. `None` if the words are no record.
    pub fn decode(words: &[u64]) -> Option<(Self, Vec<u8>)> {
        let (&[tag, _time], body) = words.split_first_chunk()?;
        let value = high(tag);
        let execution = |place: u64, start: u64, end: u64, node: u64| Execution {
            correlation: value,
            device: low(place),
            stream: high(place),
            start,
            end,
            node,
        };
        let begin = |token: u64, sequence: i64, threads: u64| {
            Self::Begin(Operator {
                name: value,
                token: token >> 8,
                backward: token & 1 != 0,
                asynchronous: token & 2 != 0,
                sequence,
                sequence_thread: low(threads),
                origin: high(threads),
            })
        };
        let with_text = |record: Self| {
            let (&length, rest) = body.split_first()?;
            let mut text: Vec<u8> = rest.iter().flat_map(|word| word.to_ne_bytes()).collect();
            text.truncate(length as usize);
            (text.len() as u64 == length).then_some((record, text))
        };
        let record = match (Kind::of(tag)?, body) {
            (Kind::Name, _) => return with_text(Self::Name(value)),
            (Kind::Demangled, _) => return with_text(Self::Demangled(value)),
            (Kind::Device, _) => return with_text(Self::Device(value)),
            (Kind::Note, _) => return with_text(Self::Note),
            (Kind::Begin, &[token]) => begin(token, -1, 0),
            (Kind::Begin, &[token, sequence, threads]) => begin(token, sequence as i64, threads),
            (kind @ (Kind::End | Kind::EndWithNode), []) => Self::End {
                token: tag >> 8,
                made_node: kind == Kind::EndWithNode,
            },
            // Release 0.1.0 wrote no word for the user's line.
            (Kind::Push, &[place, names, numbers, flags, ref user @ ..]) => {
                Self::Push(PythonFrame {
                    name: value,
                    file: low(place),
                    line: high(place),
                    backend: low(names),
                    layer: high(names),
                    user_file: user.first().copied().map_or(0, low),
                    user_line: user.first().copied().map_or(0, high),
                    autotuning: flags & 1 != 0,
                    annotation: flags & 2 != 0,
                    is_loose: flags & 4 != 0,
                    call: low(numbers),
                    hand_off: high(numbers),
                })
            }
            (Kind::Pop, []) => Self::Pop,
            (Kind::PopAnnotation, []) => Self::PopAnnotation,
            (Kind::Switch, _) => return with_text(Self::Switch { keys: value }),
            (Kind::Suspend, &[token]) => Self::Suspend { token },
            (Kind::HandOver, []) => Self::HandOver(value),
            (kind @ (Kind::DueLaunch | Kind::Launch), []) => Self::Launch {
                correlation: value,
                due: kind == Kind::DueLaunch,
            },
            (Kind::Cancel, []) => Self::Cancel { correlation: value },
            (Kind::Kernel, &[place, start, end, node, symbol, memory, x, y, z]) => {
                let shape = Geometry {
                    blocks: [x, y, z].map(low),
                    threads: [x, y, z].map(high),
                    registers: high(symbol),
                    shared_bytes: low(memory),
                    local_bytes: high(memory),
                };
                Self::Kernel(execution(place, start, end, node), low(symbol), shape)
            }
            (kind @ (Kind::Copy | Kind::PageableCopy), &[place, start, end, node, bytes, ends]) => {
                Self::Copy {
                    run: execution(place, start, end, node),
                    bytes,
                    from: low(ends),
                    to: high(ends),
                    pageable: kind == Kind::PageableCopy,
                }
            }
            (Kind::Fill, &[place, start, end, node, bytes]) => Self::Fill {
                run: execution(place, start, end, node),
                bytes,
            },
            (Kind::Collective, &[size, bytes]) => Self::Collective(Collective {
                group: value,
                group_size: low(size),
                bytes: (high(size) != 0).then_some(bytes),
            }),
            (kind @ (Kind::Wait | Kind::WaitIfPageable), []) => Self::Wait {
                name: value,
                if_pageable: kind == Kind::WaitIfPageable,
            },
            (Kind::Enter, []) => Self::Enter(value),
            (Kind::Leave, []) => Self::Leave,
            (Kind::Node, &[node]) => Self::Node(node),
            (Kind::Node, &[node, original]) => Self::NodeCopy { node, original },
            (Kind::Allocation, &[place, time, address, bytes]) => Self::Allocation(Allocation {
                correlation: value,
                place: low(place),
                freed: high(place) != 0,
                time,
                address,
                bytes,
            }),
            (kind, []) => Self::Attribute(kind.attribute()?, value),
            _ => return None,
        };
        Some((record, Vec::new()))
    }
}

/// Packs text into words, padding the last with zeros.
pub fn text_words(text: &[u8]) -> impl Iterator<Item = u64> {
    text.chunks(8).map(|chunk| {
        let mut word = [0; 8];
        word[..chunk.len()].copy_from_slice(chunk);
        u64::from_ne_bytes(word)
    })
}
