//! The spool's layout, compiled into both the agent, which writes it, and the collector.
//!
//! A process owns a folder holding one control file and a stream per thread. A stream is a run of
//! segment files, `<stream>.<segment>`. All files are arrays of native-endian 64-bit words.

// Each side uses its own half.
#![allow(dead_code)]

/// Names the folder under which each process creates its own.
pub const SPOOL_VARIABLE: &str = "OPTRACE_SPOOL";
/// The first word of every file. Its last byte is the layout's version.
pub const MAGIC: u64 = u64::from_be_bytes(*b"optrace1");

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
    pub const WORDS: usize = 8;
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

/// `at::RecordScope::BACKWARD_FUNCTION`.
pub const SCOPE_BACKWARD: u8 = 1;

/// Refers to the latest [`Record::Name`] with that id in the same stream.
pub type NameId = u32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Operator {
    pub name: NameId,
    /// Pairs this record with its end, and is unique among open operators.
    pub token: u64,
    pub scope: u8,
    pub asynchronous: bool,
    /// Autograd's sequence number; negative if there is none.
    pub sequence: i64,
    /// PyTorch's id of the thread that `sequence` counts on.
    pub sequence_thread: u32,
    /// The `hand_off` of the Python frame that this thread is working for, or 0.
    pub origin: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct PythonFrame {
    pub name: NameId,
    pub file: NameId,
    pub line: u32,
    pub backend: NameId,
    pub call: u64,
    /// Nonzero if other threads may name this frame as their origin.
    pub hand_off: u64,
}

/// What kernels, copies and fills have in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Execution {
    pub correlation: u32,
    pub device: u32,
    pub stream: u32,
    pub start: u64,
    pub end: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Geometry {
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    pub registers: u32,
    pub shared_bytes: u32,
    pub local_bytes: u32,
}

/// One end of a copy: a GPU's index, or [`HOST`].
pub type Place = u32;
pub const HOST: Place = u32::MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Record {
    /// Defines a name. Like the next three, it is followed by text.
    Name(NameId),
    /// The demangled form of a name.
    Demangled(NameId),
    /// The product name of the GPU with this index.
    Device(u32),
    /// A fact about the process, as `key=value`.
    Note,
    Begin(Operator),
    End {
        token: u64,
    },
    Push(PythonFrame),
    Pop,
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
    },
    Fill {
        run: Execution,
        bytes: u64,
    },
}

/// Every record starts with a tag word (kind, length, a 32-bit value) and a time.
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
    (low(tag) >> 8) as usize
}

impl Record {
    /// Hands `put` this record's words, less its text. `text_bytes` is that text's length.
    #[inline(always)]
    pub fn encode<R>(
        self,
        time: u64,
        text_bytes: usize,
        put: impl FnOnce([u64; 2], &[u64]) -> R,
    ) -> R {
        let emit = |kind: u32, value: u32, body: &[u64]| {
            let words = PREFIX_WORDS + body.len() + text_bytes.div_ceil(8);
            put([pair(kind | (words as u32) << 8, value), time], body)
        };
        let text = [text_bytes as u64];
        let place = |run: Execution| pair(run.device, run.stream);
        match self {
            Self::Name(id) => emit(1, id, &text),
            Self::Demangled(id) => emit(2, id, &text),
            Self::Device(index) => emit(3, index, &text),
            Self::Note => emit(4, 0, &text),
            Self::Begin(op) => {
                let flags = u32::from(op.scope) | u32::from(op.asynchronous) << 8;
                let thread = pair(flags, op.sequence_thread);
                emit(
                    5,
                    op.name,
                    &[op.token, op.sequence as u64, thread, op.origin],
                )
            }
            Self::End { token } => emit(6, 0, &[token]),
            Self::Push(frame) => {
                let place = pair(frame.file, frame.line);
                emit(
                    7,
                    frame.name,
                    &[place, frame.backend.into(), frame.call, frame.hand_off],
                )
            }
            Self::Pop => emit(8, 0, &[]),
            Self::Launch { correlation, due } => emit(if due { 9 } else { 10 }, correlation, &[]),
            Self::Cancel { correlation } => emit(11, correlation, &[]),
            Self::Kernel(run, name, shape) => {
                let [x, y, z] = [0, 1, 2].map(|i| pair(shape.blocks[i], shape.threads[i]));
                let symbol = pair(name, shape.registers);
                let memory = pair(shape.shared_bytes, shape.local_bytes);
                emit(
                    12,
                    run.correlation,
                    &[place(run), run.start, run.end, symbol, memory, x, y, z],
                )
            }
            Self::Copy {
                run,
                bytes,
                from,
                to,
            } => emit(
                13,
                run.correlation,
                &[place(run), run.start, run.end, bytes, pair(from, to)],
            ),
            Self::Fill { run, bytes } => emit(
                14,
                run.correlation,
                &[place(run), run.start, run.end, bytes],
            ),
        }
    }

    /// Reads one whole record, and its text if it has one. `None` if the words are no record.
    pub fn decode(words: &[u64]) -> Option<(Self, Vec<u8>)> {
        let (&[tag, _time], body) = words.split_first_chunk()?;
        let value = high(tag);
        let execution = |place: u64, start: u64, end: u64| Execution {
            correlation: value,
            device: low(place),
            stream: high(place),
            start,
            end,
        };
        let with_text = |record: Self| {
            let (&length, rest) = body.split_first()?;
            let mut text: Vec<u8> = rest.iter().flat_map(|word| word.to_ne_bytes()).collect();
            text.truncate(length as usize);
            (text.len() as u64 == length).then_some((record, text))
        };
        let record = match (tag as u8, body) {
            (1, _) => return with_text(Self::Name(value)),
            (2, _) => return with_text(Self::Demangled(value)),
            (3, _) => return with_text(Self::Device(value)),
            (4, _) => return with_text(Self::Note),
            (5, &[token, sequence, thread, origin]) => Self::Begin(Operator {
                name: value,
                token,
                scope: thread as u8,
                asynchronous: thread & 0x100 != 0,
                sequence: sequence as i64,
                sequence_thread: high(thread),
                origin,
            }),
            (6, &[token]) => Self::End { token },
            (7, &[place, backend, call, hand_off]) => Self::Push(PythonFrame {
                name: value,
                file: low(place),
                line: high(place),
                backend: low(backend),
                call,
                hand_off,
            }),
            (8, []) => Self::Pop,
            (kind @ (9 | 10), []) => Self::Launch {
                correlation: value,
                due: kind == 9,
            },
            (11, []) => Self::Cancel { correlation: value },
            (12, &[place, start, end, symbol, memory, x, y, z]) => {
                let shape = Geometry {
                    blocks: [x, y, z].map(low),
                    threads: [x, y, z].map(high),
                    registers: high(symbol),
                    shared_bytes: low(memory),
                    local_bytes: high(memory),
                };
                Self::Kernel(execution(place, start, end), low(symbol), shape)
            }
            (13, &[place, start, end, bytes, ends]) => Self::Copy {
                run: execution(place, start, end),
                bytes,
                from: low(ends),
                to: high(ends),
            },
            (14, &[place, start, end, bytes]) => Self::Fill {
                run: execution(place, start, end),
                bytes,
            },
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

#[cfg(test)]
mod tests {
    use super::*;

    fn words_of(record: Record, text: &[u8]) -> Vec<u64> {
        let mut words = record.encode(99, text.len(), |prefix, body| [&prefix, body].concat());
        words.extend(text_words(text));
        words
    }

    #[test]
    fn every_record_comes_back_as_written() {
        let run = Execution {
            correlation: u32::MAX,
            device: 2,
            stream: 3,
            start: 4,
            end: 5,
        };
        let shape = Geometry {
            blocks: [1, 2, 3],
            threads: [4, 5, 6],
            registers: 7,
            shared_bytes: 8,
            local_bytes: 9,
        };
        let operator = Operator {
            name: 1,
            token: u64::MAX,
            scope: 7,
            asynchronous: true,
            sequence: -1,
            sequence_thread: 6,
            origin: 8,
        };
        let frame = PythonFrame {
            name: 1,
            file: 2,
            line: 3,
            backend: 4,
            call: 5,
            hand_off: 6,
        };
        let records: [(Record, &[u8]); 14] = [
            (Record::Name(1), b"aten::mm"),
            (Record::Demangled(2), b"nine bytes"),
            (Record::Device(3), b""),
            (Record::Note, b"a=b"),
            (Record::Begin(operator), b""),
            (Record::End { token: 5 }, b""),
            (Record::Push(frame), b""),
            (Record::Pop, b""),
            (
                Record::Launch {
                    correlation: 1,
                    due: true,
                },
                b"",
            ),
            (
                Record::Launch {
                    correlation: 1,
                    due: false,
                },
                b"",
            ),
            (Record::Cancel { correlation: 1 }, b""),
            (Record::Kernel(run, 10, shape), b""),
            (
                Record::Copy {
                    run,
                    bytes: 6,
                    from: HOST,
                    to: 1,
                },
                b"",
            ),
            (Record::Fill { run, bytes: 6 }, b""),
        ];
        for (record, text) in records {
            let words = words_of(record, text);
            assert_eq!(record_words(words[0]), words.len());
            assert_eq!(Record::decode(&words), Some((record, text.to_vec())));
        }
    }

    #[test]
    fn cut_records_are_refused() {
        for words in [
            words_of(Record::Name(1), b"aten::mm"),
            words_of(Record::End { token: 1 }, b""),
        ] {
            assert_eq!(Record::decode(&words[..words.len() - 1]), None);
        }
        assert_eq!(Record::decode(&[0, 0]), None);
    }
}
