//! ncu says nothing of the calls that it passed over. Each is taken to have launched what the last
//! measured call of its kind did.

use foldhash::HashMap;

use crate::formats::ncu::Kernel;
use crate::record::tracers::join::{Ours, Place};
use crate::support::terminal::count;
use crate::trace::{Id, Region};

/// A kernel, and where it was launched.
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub kernel: &'a Kernel,
    pub place: Place,
    /// `kernel` is that of another call.
    pub is_inferred: bool,
}

#[derive(Default)]
struct Kind<'a> {
    /// The kernels of each call that was measured.
    measured: Vec<Vec<&'a Kernel>>,
    passed_over: u64,
}

impl Kind<'_> {
    /// The first call may differ, if two later ones agree.
    fn is_irregular(&self) -> bool {
        fn look<'a>(kernel: &&'a Kernel) -> (&'a str, u32, [u64; 3]) {
            (&kernel.symbol, kernel.device, kernel.grid)
        }
        let calls = self
            .measured
            .windows(2)
            .skip(usize::from(self.measured.len() > 2));
        { calls }.any(|pair| pair[0].iter().map(look).ne(pair[1].iter().map(look)))
    }
}

/// Puts the inferred launches among the `measured` ones, which are in order, and gives warnings.
pub fn fill_in<'a>(ours: &Ours, measured: Vec<Launch<'a>>) -> (Vec<Launch<'a>>, Vec<String>) {
    let mut by_range: HashMap<Id<Region>, Vec<&Kernel>> = HashMap::default();
    for launch in &measured {
        if let Place::In(range) = launch.place {
            by_range.entry(range).or_default().push(launch.kernel);
        }
    }
    let details = |id| &ours.tables.label(ours.process.region(id)).details;
    let start = |id| ours.process.region(id).time.start;
    let ranges = (0..ours.process.regions.len()).map(Id::new);
    let mut calls = Vec::from_iter(ranges.filter_map(|id| Some((id, details(id).call_kind?))));
    calls.sort_by_key(|&(id, _)| start(id));

    let (mut kinds, mut inferred) = (HashMap::<u32, Kind>::default(), Vec::new());
    for (range, kind) in calls {
        let (kind, own) = (kinds.entry(kind).or_default(), by_range.remove(&range));
        if own.is_some() || !details(range).passed_over {
            kind.measured.push(own.unwrap_or_default());
            continue;
        }
        kind.passed_over += 1;
        for &kernel in kind.measured.last().into_iter().flatten() {
            let launch = Launch {
                kernel,
                place: Place::In(range),
                is_inferred: true,
            };
            inferred.push((start(range), launch));
        }
    }

    let mut warnings = Vec::new();
    if !inferred.is_empty() {
        warnings.push(format!(
            "ncu measured {} of {}; the others and their times are estimates, from calls with the same path and inputs",
            measured.len(),
            count(measured.len() + inferred.len(), "kernel")
        ));
        if measured
            .iter()
            .any(|it| it.kernel.device != measured[0].kernel.device)
        {
            warnings.push(
                "an estimated kernel may have run on another of the process's GPUs".to_owned(),
            );
        }
    }
    let irregular = kinds.values().filter(|kind| kind.is_irregular());
    let doubtful: u64 = irregular.map(|kind| kind.passed_over).sum();
    if doubtful > 0 {
        warnings.push(format!(
            "the estimates are doubtful for {}, as the measured ones with the same path and inputs launched different kernels",
            count(doubtful, "call")
        ));
    }
    let (mut all, mut inferred) = (Vec::new(), inferred.into_iter().peekable());
    for launch in measured {
        while let Place::In(range) = launch.place
            && let Some((_, earlier)) = inferred.next_if(|it| it.0 < start(range))
        {
            all.push(earlier);
        }
        all.push(launch);
    }
    all.extend(inferred.map(|it| it.1));
    (all, warnings)
}
