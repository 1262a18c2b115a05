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
        node: u64::MAX,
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
        token: u64::MAX >> 8,
        backward: true,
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
        layer: 7,
        autotuning: true,
        user_file: 8,
        user_line: 9,
        annotation: false,
        is_loose: true,
    };
    let plain = Operator {
        name: 1,
        token: 2,
        sequence: -1,
        ..Default::default()
    };
    let memory = Allocation {
        correlation: 1,
        place: HOST,
        freed: true,
        time: 2,
        address: 3,
        bytes: 4,
    };
    let block = |reserved| Memory {
        fact: 1,
        place: 2,
        number: 3,
        address: 4,
        bytes: 5,
        allocated: reserved / 2,
        reserved,
        label: 6,
    };
    let records: [(Record, &[u8]); _] = [
        (Record::Memory(block(0)), b""),
        (Record::Memory(block(1 << 40)), b""),
        (Record::Name(1), b"aten::mm"),
        (Record::Demangled(2), b"nine bytes"),
        (Record::Device(3), b""),
        (Record::Note, b"a=b"),
        (Record::Begin(operator), b""),
        (Record::Begin(plain), b""),
        (
            Record::End {
                token: 5,
                made_node: false,
            },
            b"",
        ),
        (
            Record::End {
                token: u64::MAX >> 8,
                made_node: true,
            },
            b"",
        ),
        (Record::Attribute(Attribute::Shapes, 1), b""),
        (Record::Attribute(Attribute::Dtypes, 2), b""),
        (Record::Attribute(Attribute::Source, 3), b""),
        (Record::Attribute(Attribute::Reason, 3), b""),
        (
            Record::Collective(Collective {
                group: 1,
                group_size: 2,
                bytes: Some(0),
            }),
            b"",
        ),
        (Record::Collective(Collective::default()), b""),
        (
            Record::Wait {
                name: 1,
                if_pageable: true,
            },
            b"",
        ),
        (Record::PopAnnotation, b""),
        (Record::Enter(4), b""),
        (Record::Leave, b""),
        (Record::Node(5), b""),
        (
            Record::NodeCopy {
                node: 6,
                original: 5,
            },
            b"",
        ),
        (Record::Allocation(memory), b""),
        (Record::Push(frame), b""),
        (Record::Pop, b""),
        (
            Record::Turn(Turn {
                kind: 5,
                is_passed_over: false,
            }),
            b"",
        ),
        (
            Record::Turn(Turn {
                kind: 6,
                is_passed_over: true,
            }),
            b"",
        ),
        (Record::Switch { keys: 1 }, b"one word"),
        (Record::Suspend { token: 1 << 40 }, b""),
        (Record::HandOver(3), b""),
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
        (Record::Work(run, Work::Kernel(10, shape)), b""),
        (
            Record::Work(
                run,
                Work::Copy(Transfer {
                    bytes: 6,
                    from: HOST,
                    to: 1,
                    pageable: true,
                }),
            ),
            b"",
        ),
        (Record::Work(run, Work::Fill { bytes: 6 }), b""),
    ];
    for (record, text) in records {
        let words = words_of(record, text);
        assert_eq!(record_words(words[0]), words.len());
        assert_eq!(decode(&words), Some((record, text.to_vec())));
    }
}

#[test]
fn cut_records_are_refused() {
    for words in [
        words_of(Record::Name(1), b"aten::mm"),
        words_of(Record::Node(1), b""),
    ] {
        assert_eq!(decode(&words[..words.len() - 1]), None);
    }
    assert_eq!(decode(&[0, 0]), None);
}

fn decode(words: &[u64]) -> Option<(Record, Vec<u8>)> {
    let words: Vec<_> = words.iter().map(|&word| word.into()).collect();
    let (mut record, mut text) = (Record::Pop, Vec::new());
    record.decode(&words, &mut text).map(|()| (record, text))
}
