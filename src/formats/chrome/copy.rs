//! Where a copy in torch.profiler's trace came from, and where it went.

use super::event::Event;
use super::number::number;
use crate::formats::device::{End, Operation};

pub fn operation(event: &Event) -> Operation<'static> {
    let kinds = [&event.args.source_kind, &event.args.destination_kind];
    Operation::Copy {
        ends: ends(event),
        has_pageable_end: event.name.contains("Pageable")
            || kinds.iter().any(|&it| it == "Pageable"),
    }
}

/// The source and the destination. Each version and back end of Kineto has its own way to tell them.
fn ends(event: &Event) -> Option<[End; 2]> {
    let arguments = &event.args;
    let devices = [&arguments.from_device, &arguments.to_device].map(number);
    let direction = |text: &str| {
        let text = text.trim_start_matches("Copy");
        let (from, to) = ["To", "to", "2"]
            .iter()
            .find_map(|word| text.split_once(word))?;
        Some([is_host(from)?, is_host(to)?])
    };
    let memories = || {
        let kinds = arguments
            .source_kind
            .as_str()
            .zip(arguments.destination_kind.as_str());
        let named = || {
            event
                .name
                .split_once('(')?
                .1
                .trim_end_matches(')')
                .split_once(" -> ")
        };
        let (from, to) = kinds.or_else(named)?;
        Some([is_host(from)?, is_host(to)?])
    };
    let mut words = arguments
        .copy_kind
        .as_str()
        .into_iter()
        .chain(event.name.split(' '));
    let hosts = (words.find_map(direction).or_else(memories))
        .or(devices[0].and(devices[1]).map(|_| [false; 2]))?;
    Some([0, 1].map(|end| {
        if hosts[end] {
            End::Host
        } else {
            End::Device(devices[end])
        }
    }))
}

/// `A` is an array, `P` a peer, and `M` what Intel's runtime calls memory from `malloc`.
fn is_host(memory: &str) -> Option<bool> {
    match memory {
        "H" | "M" | "Host" | "Pageable" | "Pinned" => Some(true),
        "D" | "A" | "P" | "Device" | "Array" | "Device Static" => Some(false),
        _ => None,
    }
}
