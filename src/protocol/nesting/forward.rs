//! Remembers where each autograd node was made, for its backward run.
//!
//! Nothing tells when a graph is freed, or whether it will run again. So the latest nodes are kept,
//! used or not, and packed to a few bytes each, in blocks of consecutive sequence numbers.

use std::collections::BTreeMap;
use std::iter;

use super::hash::Map;
use super::path::{Context, Frame, Path};
use super::recent::Recent;
use super::text::Text;

/// A backward node finds its forward operator if at most this many nodes were made in between.
pub const MOST_NODES: usize = 2_000_000;
const BLOCK_NODES: i64 = 256;
/// A block counts as at least this many nodes, which bounds the number of blocks.
const LEAST_WEIGHT: usize = 16;
const UNPACKED_BLOCKS: usize = 64;

/// PyTorch's thread id, and a sequence number on that thread.
pub type Link = (u32, i64);
/// The same with a block's number.
type Address = (u32, i64);
/// By the sequence number's place in the block.
type Block = BTreeMap<u32, Context>;

#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
pub struct Forward {
    unpacked: Recent<Address, Block>,
    packed: Recent<Address, Packed>,
    weight: usize,
    most_weight: usize,
    /// The last block of each thread that was forgotten.
    forgotten: Map<u32, i64>,
    /// How many times a block has become the newest.
    #[cfg_attr(not(agent), serde(skip))]
    pub blocks: usize,
}

impl Default for Forward {
    fn default() -> Self {
        Self::new(MOST_NODES)
    }
}

fn locate((thread, sequence): Link) -> (Address, u32) {
    (
        (thread, sequence / BLOCK_NODES),
        (sequence % BLOCK_NODES) as u32,
    )
}

impl Forward {
    pub fn new(most_nodes: usize) -> Self {
        Self {
            unpacked: Recent::default(),
            packed: Recent::default(),
            weight: 0,
            most_weight: most_nodes,
            forgotten: Map::default(),
            blocks: 0,
        }
    }

    /// The first context that is given for a link stays.
    pub fn insert(&mut self, link: Link, context: &Context) {
        let (address, place) = locate(link);
        if self.unpacked.newest() != Some(address) {
            self.block(address);
            let block = self.unpacked.remove(&address).unwrap_or_default();
            self.admit(address, block);
        }
        if let Some(block) = self.unpacked.get_mut(&address) {
            block.entry(place).or_insert_with(|| context.clone());
        }
    }

    pub fn get(&mut self, link: Link) -> Option<&Context> {
        let (address, place) = locate(link);
        self.block(address)?.get(&place)
    }

    /// Whether a link that is missing may have been known once.
    pub fn has_forgotten(&self, link: Link) -> bool {
        let ((thread, block), _) = locate(link);
        (self.forgotten.get(&thread)).is_some_and(|&last| block <= last)
    }

    pub fn paths(&mut self) -> impl Iterator<Item = &mut Path> {
        let contexts = self.unpacked.values_mut().flat_map(Block::values_mut);
        contexts.map(|context| &mut context.path)
    }

    fn block(&mut self, address: Address) -> Option<&Block> {
        if self.unpacked.get(&address).is_none() {
            let packed = self.packed.remove(&address)?;
            self.weight -= packed.weight;
            self.admit(address, packed.unpack());
        }
        self.unpacked.get(&address)
    }

    fn admit(&mut self, address: Address, block: Block) {
        self.unpacked.insert(address, block);
        self.blocks += 1;
        if self.unpacked.count() > UNPACKED_BLOCKS
            && let Some((address, block)) = self.unpacked.remove_oldest()
        {
            let packed = Packed::of(&block);
            self.weight += packed.weight;
            self.packed.insert(address, packed);
        }
        while self.weight > self.most_weight {
            self.forget_oldest();
        }
    }

    /// Forgets the nodes that were made before [`Self::blocks`] had this value.
    #[allow(dead_code, reason = "only the collector keeps a size limit")]
    pub fn forget_before(&mut self, blocks: usize) {
        // The block that was open then has later nodes too.
        let kept = self.blocks - blocks + 1;
        for _ in kept..self.packed.count() + self.unpacked.count() {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        let packed = self.packed.remove_oldest().map(|(address, lost)| {
            self.weight -= lost.weight;
            address
        });
        let unpacked = || Some(self.unpacked.remove_oldest()?.0);
        if let Some((thread, number)) = packed.or_else(unpacked) {
            let last = self.forgotten.entry(thread).or_default();
            *last = number.max(*last);
        }
    }
}

/// A block in which each node has only the frames that the one before it lacks.
#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
struct Packed {
    weight: usize,
    texts: Vec<Text>,
    /// Five bits to a character, lowest first, so that a checkpoint holds them as they are.
    numbers: String,
    /// Those in a checkpoint of format 2 have none.
    #[cfg_attr(not(agent), serde(default))]
    has_user_sources: bool,
}

/// The characters for a number's last five bits, and for its others.
const LAST_DIGITS: u8 = b'#';
const OTHER_DIGITS: u8 = b']';

impl Packed {
    fn of(block: &Block) -> Self {
        let (mut texts, mut numbers) = (Vec::new(), String::new());
        let mut known: Map<Text, u64> = Map::default();
        // 0 stands for no text.
        let mut number_of = |text: Option<&Text>| {
            text.map_or(0, |text| {
                *known.entry(text.clone()).or_insert_with(|| {
                    texts.push(text.clone());
                    texts.len() as u64
                })
            })
        };
        let mut put = |mut number: u64| {
            while number >= 32 {
                numbers.push(char::from(OTHER_DIGITS + (number % 32) as u8));
                number /= 32;
            }
            numbers.push(char::from(LAST_DIGITS + number as u8));
        };
        let (mut last_place, mut last_path) = (0, &Path::default());
        for (&place, context) in block {
            let shared = context.path.common(last_path);
            put(u64::from(place - last_place) << 1 | u64::from(context.autotuning));
            put(number_of(context.layer.as_ref()));
            put(number_of(context.source.as_ref()));
            put(number_of(context.user_source.as_ref()));
            put(shared as u64);
            put((context.path.depth() - shared) as u64);
            context.path.each_beyond(shared, |frame| {
                put(number_of(Some(&frame.name)));
                put(frame.call);
                put(number_of(Some(&frame.location)));
            });
            (last_place, last_path) = (place, &context.path);
        }
        texts.shrink_to_fit();
        numbers.shrink_to_fit();
        Self {
            weight: block.len().max(LEAST_WEIGHT),
            texts,
            numbers,
            has_user_sources: true,
        }
    }

    fn unpack(&self) -> Block {
        let mut digits = self.numbers.bytes();
        let mut take = || {
            let mut number = 0;
            for shift in (0..u64::BITS).step_by(5) {
                let digit = digits.next()?;
                let Some(bits) = digit.checked_sub(OTHER_DIGITS) else {
                    return Some(number | u64::from(digit.checked_sub(LAST_DIGITS)?) << shift);
                };
                number |= u64::from(bits) << shift;
            }
            None
        };
        let text = |number: u64| self.texts.get((number as usize).checked_sub(1)?).cloned();
        let (mut place, mut path) = (0, Path::default());
        let next = || {
            let (first, layer, source) = (take()?, text(take()?), text(take()?));
            let user_source = if self.has_user_sources {
                text(take()?)
            } else {
                None
            };
            place += (first >> 1) as u32;
            path = path.outermost(take()? as usize).clone();
            for _ in 0..take()? {
                path = path.with(Frame {
                    name: text(take()?)?,
                    call: take()?,
                    location: text(take()?)?,
                });
            }
            let context = Context {
                path: path.clone(),
                layer,
                source,
                user_source,
                autotuning: first & 1 != 0,
            };
            Some((place, context))
        };
        iter::from_fn(next).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Seven operators to a module's call, as a model would make them.
    fn context(sequence: i64) -> Context {
        let frame = |name: String, call| Frame {
            name: name.into(),
            call,
            location: "t.py:3".into(),
        };
        let (call, layer) = (sequence as u64 / 7, sequence / 7 % 3);
        let path = Path::default()
            .with(frame("Net".into(), call / 3))
            .with(frame(format!("Layer{layer}"), call))
            .with(frame(format!("op{}", sequence % 7), 1));
        Context {
            path,
            layer: (layer != 0).then(|| layer.to_string().into()),
            source: Some("t.py:4".into()),
            user_source: (layer != 1).then(|| "main.py:5".into()),
            autotuning: sequence % 5 == 0,
        }
    }

    fn seen(context: &Context) -> impl PartialEq + std::fmt::Debug + use<> {
        let (layer, source) = (
            context.layer.clone(),
            [context.source.clone(), context.user_source.clone()],
        );
        (context.path.marker(""), layer, source, context.autotuning)
    }

    #[test]
    fn packed_nodes_come_back_whole_and_again() {
        let (mut forward, nodes) = (Forward::default(), 20_000);
        // An outer operator ends after those inside it, long after its block was packed.
        for sequence in (1..nodes).filter(|sequence| sequence % 100 != 0).chain([0]) {
            forward.insert((1, sequence), &context(sequence));
        }
        forward.insert((1, 1), &context(2));
        for sequence in (0..nodes).rev().chain(0..nodes) {
            let is_known = sequence % 100 != 0 || sequence == 0;
            assert_eq!(
                forward.get((1, sequence)).map(seen),
                is_known.then(|| seen(&context(sequence)))
            );
        }
        assert!(forward.get((2, 1)).is_none() && !forward.has_forgotten((1, 100)));
    }

    #[test]
    fn only_the_nodes_from_before_a_moment_are_forgotten() {
        let (mut forward, mut then) = (Forward::default(), 0);
        // Another thread makes few nodes, so its block is old.
        forward.insert((2, 0), &context(0));
        for sequence in 0..20_000 {
            forward.insert((1, sequence), &context(sequence));
            then = if sequence < 19_000 {
                forward.blocks
            } else {
                then
            };
        }
        forward.insert((2, 1), &context(1));
        forward.forget_before(then);
        assert!(forward.get((2, 1)).is_some() && forward.get((2, 0)).is_some());
        assert!((19_000..20_000).all(|it| forward.get((1, it)).is_some()));
        assert!((0..18_000).all(|it| forward.get((1, it)).is_none()));
        assert!(forward.has_forgotten((1, 17_999)) && !forward.has_forgotten((1, 19_000)));
    }

    #[test]
    fn a_block_without_user_sources_is_still_read() {
        let old = Packed {
            weight: 1,
            texts: vec!["t.py:4".into(), "op".into()],
            numbers: "##$#$%&$".to_owned(),
            has_user_sources: false,
        };
        let context = &old.unpack()[&0];
        assert_eq!(context.path.marker(""), "op:#3@t.py:4");
        assert_eq!(
            (context.source.as_deref(), &context.user_source),
            (Some("t.py:4"), &None)
        );
    }

    #[test]
    fn memory_stays_flat_and_what_is_forgotten_is_known_to_be() {
        let (mut forward, nodes) = (Forward::new(2_000), 40_000);
        for sequence in 0..nodes {
            forward.insert((1, sequence), &context(sequence));
        }
        let bytes: usize = (forward.packed.values_mut())
            .map(|packed| packed.numbers.len())
            .sum();
        assert!((2_000..13 * 2_000).contains(&bytes), "{bytes}");
        assert_eq!(forward.unpacked.count(), UNPACKED_BLOCKS);
        for sequence in 0..nodes {
            let is_lost = forward.get((1, sequence)).is_none();
            assert!(!is_lost || forward.has_forgotten((1, sequence)));
            assert!(!is_lost || sequence < nodes - 2_000);
        }
        assert!(forward.get((1, 0)).is_none());
    }
}
