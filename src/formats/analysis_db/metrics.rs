//! Writes the counters as rocprof-compute's metrics: a few figures for each kernel, and for all.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::{Connection, params};

use crate::trace::counter::{is_summable, of_instances, without_instance};

/// rocprof-compute's own tables have lower numbers.
const TABLE: u32 = 100;

/// Of the dispatches that measured a counter.
#[derive(Clone, Copy)]
struct Spread {
    count: u64,
    sum: f64,
    least: f64,
    most: f64,
}

impl Spread {
    const EMPTY: Self = Self {
        count: 0,
        sum: 0.0,
        least: f64::INFINITY,
        most: f64::NEG_INFINITY,
    };

    fn add(&mut self, value: f64) {
        self.count += 1;
        self.sum += value;
        (self.least, self.most) = (self.least.min(value), self.most.max(value));
    }

    /// It has a sum only if it is an amount, and all `dispatches` measured it.
    fn figures(self, counter: &str, dispatches: u64) -> impl Iterator<Item = (&str, f64)> {
        let count = self.count as f64;
        let sum = (is_summable(counter) && self.count == dispatches).then_some(("Sum", self.sum));
        let others = [
            ("Avg", self.sum / count),
            ("Min", self.least),
            ("Max", self.most),
        ];
        others.into_iter().chain([("Count", count)]).chain(sum)
    }
}

#[derive(Default)]
pub struct Metrics<'a> {
    /// By kernel id; `None` stands for all kernels.
    dispatches: BTreeMap<Option<i64>, u64>,
    /// By counter, and then in the same way.
    spreads: BTreeMap<&'a str, BTreeMap<Option<i64>, Spread>>,
}

impl<'a> Metrics<'a> {
    /// Takes one dispatch, with each of its counters' instances.
    pub fn add(&mut self, kernel: i64, counters: &[(&'a str, f64)]) {
        let mut wholes = BTreeMap::<_, (f64, u32)>::new();
        for &(name, value) in counters {
            let (sum, instances) = wholes.entry(without_instance(name)).or_default();
            (*sum, *instances) = (*sum + value, *instances + 1);
        }
        for whose in [Some(kernel), None] {
            *self.dispatches.entry(whose).or_default() += 1;
            for (&name, &(sum, instances)) in &wholes {
                let spread = self.spreads.entry(name).or_default().entry(whose);
                (spread.or_insert(Spread::EMPTY)).add(of_instances(name, sum, instances));
            }
        }
    }

    pub fn write(
        &self,
        database: &Connection,
        unit: impl Fn(&str) -> Option<&'a str>,
    ) -> Result<()> {
        let define = "INSERT INTO compute_metric_definition \
            VALUES (?, 1, ?, ?, 'A hardware counter, for one dispatch.', 'Counters', 'Counters', ?)";
        let mut of_kernel = database
            .prepare("INSERT INTO compute_kernel_metric_value VALUES (NULL, ?, ?, ?, ?)")?;
        let mut of_all = database
            .prepare("INSERT INTO compute_workload_metric_value VALUES (NULL, ?, 1, ?, ?)")?;
        for ((&counter, spreads), id) in self.spreads.iter().zip(1_i64..) {
            let (number, unit) = (format!("{TABLE}.1.{}", id - 1), unit(counter));
            database.execute(
                define,
                params![id, counter, number, unit.unwrap_or_default()],
            )?;
            for (whose, spread) in spreads {
                for (name, value) in spread.figures(counter, self.dispatches[whose]) {
                    match whose {
                        Some(kernel) => of_kernel.execute(params![id, kernel, name, value])?,
                        None => of_all.execute(params![id, name, value])?,
                    };
                }
            }
        }
        Ok(())
    }
}
