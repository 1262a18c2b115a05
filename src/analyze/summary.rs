//! rocprofv3's summary tables: the calls and times of each name.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::{Context, Result};
use regex::Regex;

use crate::support::terminal::printable;
use crate::trace::marker::Marker;
use crate::trace::rename::Renamer;
use crate::trace::{Domain, Process, Tables, Time, kernel_name};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Unit {
    Sec,
    Msec,
    Usec,
    #[default]
    Nsec,
}

impl Unit {
    /// Its name, and its number of decimals down to a nanosecond.
    pub fn name_and_decimals(self) -> (&'static str, usize) {
        match self {
            Self::Sec => ("sec", 9),
            Self::Msec => ("msec", 6),
            Self::Usec => ("usec", 3),
            Self::Nsec => ("nsec", 0),
        }
    }
}

/// Which tables to write, and how.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub total: bool,
    pub per_domain: bool,
    /// Regular expressions, each of which must match a domain's whole name.
    pub groups: Vec<String>,
    pub unit: Unit,
    pub file: Option<String>,
    pub kernel_rename: bool,
}

impl Settings {
    pub fn asks_for_tables(&self) -> bool {
        self.total || self.per_domain || !self.groups.is_empty()
    }
}

pub fn whole_name(pattern: &str) -> Result<Regex> {
    Regex::new(&format!("^(?:{pattern})$"))
        .with_context(|| format!("`{pattern}` is no regular expression"))
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Statistics {
    pub count: u64,
    pub sum: u64,
    pub squares: u128,
    pub min: u64,
    pub max: u64,
}

impl Statistics {
    pub fn merge(&mut self, other: &Self) {
        self.min = if self.count == 0 {
            other.min
        } else {
            self.min.min(other.min)
        };
        self.max = self.max.max(other.max);
        self.count += other.count;
        self.sum = self.sum.saturating_add(other.sum);
        self.squares = self.squares.saturating_add(other.squares);
    }

    pub fn mean(&self) -> f64 {
        self.sum as f64 / self.count as f64
    }

    /// Of a sample: over n - 1, and 0 for a single call.
    pub fn variance(&self) -> f64 {
        if self.count < 2 {
            return 0.0;
        }
        // Whole numbers as far as they go, as the two terms nearly cancel.
        let (count, sum_squared) = (u128::from(self.count), u128::from(self.sum).pow(2));
        let spread = self.squares.saturating_sub(sum_squared / count) as f64
            - (sum_squared % count) as f64 / count as f64;
        spread.max(0.0) / (self.count - 1) as f64
    }
}

/// By domain and name. A domain without records has no entry.
#[derive(Default)]
pub struct Summary(pub BTreeMap<Domain, BTreeMap<String, Statistics>>);

impl Summary {
    /// A record that ends before it starts is left out.
    pub fn of<'a>(
        processes: impl IntoIterator<Item = &'a Process>,
        tables: &Tables,
        kernel_rename: bool,
    ) -> Self {
        let mut summary = Self::default();
        for process in processes {
            for region in &process.regions {
                summary.add(
                    tables.label(region).kind.domain(),
                    &tables.message(region),
                    region.time,
                );
            }
            let renamer = kernel_rename.then(|| Renamer::new(process, tables));
            for work in &process.work {
                let (activity, renamed) = (
                    tables.activity(work),
                    renamer.as_ref().and_then(|renamer| renamer.name(work)),
                );
                summary.add(
                    activity.kind.domain(),
                    renamed.as_deref().unwrap_or(&tables.texts[activity.name]),
                    work.time,
                );
            }
        }
        summary
    }

    fn add(&mut self, domain: Domain, name: &str, time: Time) {
        let Some(ns) = time.ns() else { return };
        let one = Statistics {
            count: 1,
            sum: ns,
            squares: u128::from(ns).pow(2),
            min: ns,
            max: ns,
        };
        let names = self.0.entry(domain).or_default();
        match names.get_mut(name) {
            Some(statistics) => statistics.merge(&one),
            None => drop(names.insert(name.to_owned(), one)),
        }
    }

    /// Names each marker by its own frame alone, and shortens the names that are still long.
    pub fn shortened(self) -> Self {
        let shorten = |(domain, whole): (Domain, BTreeMap<String, Statistics>)| {
            let mut merged: BTreeMap<String, Statistics> = BTreeMap::new();
            for (name, statistics) in &whole {
                let name = Marker::parse(name).name().to_owned();
                merged.entry(name).or_default().merge(statistics);
            }
            let is_long = |name: &&String| name.chars().count() > kernel_name::MOST_CHARACTERS;
            let forms = merged.keys().map(|name| match domain {
                Domain::Kernel if is_long(&name) => (&**name, kernel_name::brief(name)),
                _ => (&**name, kernel_name::cut(name.clone())),
            });
            let forms = kernel_name::told_apart(forms);
            let rows = merged
                .iter()
                .map(|(name, &it)| (forms[&**name].clone(), it));
            (domain, rows.collect())
        };
        Self(self.0.into_iter().map(shorten).collect())
    }

    /// Those of a group.
    pub fn domains(&self, pattern: &str) -> Result<Vec<Domain>> {
        let pattern = whole_name(pattern)?;
        Ok(self
            .0
            .keys()
            .copied()
            .filter(|domain| pattern.is_match(domain.name()))
            .collect())
    }

    /// Each domain's table, then each group's, then the total. If none is asked for, the total.
    pub fn render(&self, settings: &Settings) -> Result<String> {
        let all: Vec<Domain> = self.0.keys().copied().collect();
        let mut groups: Vec<Vec<Domain>> = all
            .iter()
            .filter(|_| settings.per_domain)
            .map(|&domain| vec![domain])
            .collect();
        for pattern in &settings.groups {
            groups.push(self.domains(pattern)?);
        }
        let mut text = String::new();
        for group in groups.iter().filter(|group| !group.is_empty()) {
            let names: Vec<_> = group.iter().map(|domain| domain.name()).collect();
            text += &self.table(
                &format!("ROCPROFV3 {} SUMMARY:", names.join(" + ")),
                group,
                settings.unit,
            );
        }
        if settings.total || !settings.asks_for_tables() {
            text += &self.table("ROCPROFV3 SUMMARY:", &all, settings.unit);
        }
        Ok(text)
    }

    /// Rows go by name alone: one that is in two domains is shown under the earlier.
    fn table(&self, title: &str, domains: &[Domain], unit: Unit) -> String {
        let mut by_name: BTreeMap<&str, (Domain, Statistics)> = BTreeMap::new();
        for domain in domains {
            for (name, statistics) in &self.0[domain] {
                by_name
                    .entry(name)
                    .or_insert((*domain, Statistics::default()))
                    .1
                    .merge(statistics);
            }
        }
        let mut rows: Vec<_> = by_name.into_iter().collect();
        rows.sort_by_key(|(_, (_, statistics))| std::cmp::Reverse(statistics.sum));
        let total: f64 = rows
            .iter()
            .map(|(_, (_, statistics))| statistics.sum as f64)
            .sum();

        let (unit, decimals) = unit.name_and_decimals();
        let scale = 10_f64.powi(decimals as i32);
        let time = |ns: u64| {
            if decimals == 0 {
                ns.to_string()
            } else {
                format!("{:.decimals$}", ns as f64 / scale)
            }
        };
        let cells = rows.iter().map(|(name, (domain, statistics))| {
            [
                printable(name),
                domain.name().to_owned(),
                statistics.count.to_string(),
                time(statistics.sum),
                scientific(statistics.mean() / scale),
                format!("{:.6}", 100.0 * statistics.sum as f64 / total.max(1.0)),
                time(statistics.min),
                time(statistics.max),
                scientific(statistics.variance().sqrt() / scale),
            ]
        });
        let headings = [
            "NAME",
            "DOMAIN",
            "CALLS",
            "DURATION (?)",
            "AVERAGE (?)",
            "PERCENT (INC)",
            "MIN (?)",
            "MAX (?)",
            "STDDEV",
        ];
        format!(
            "\n{title}\n\n{}\n",
            pipes(
                &headings.map(|heading| heading.replace('?', unit)),
                &cells.collect::<Vec<_>>()
            )
        )
    }
}

fn pipes(headings: &[String; 9], rows: &[[String; 9]]) -> String {
    let mut widths = [40, 12, 15, 15, 15, 13, 15, 15, 15];
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    // `format!` pads to at most 65,535, and names can be longer.
    let line = |cells: &[String; 9], left_share: &dyn Fn(usize, usize) -> usize| {
        let mut line = String::new();
        for (column, (cell, width)) in cells.iter().zip(widths).enumerate() {
            let room = width - cell.chars().count();
            let left = left_share(column, room);
            let _ = write!(
                line,
                "| {}{cell}{} ",
                " ".repeat(left),
                " ".repeat(room - left)
            );
        }
        line + "|\n"
    };
    let mut text = line(headings, &|_, room| room / 2);
    text.extend(
        widths
            .iter()
            .map(|width| format!("|{}", "-".repeat(width + 2))),
    );
    text += "|\n";
    text.extend(
        rows.iter()
            .map(|row| line(row, &|column, room| if column < 2 { 0 } else { room })),
    );
    text
}

/// As C writes it: `7.002e+07`.
fn scientific(value: f64) -> String {
    let text = format!("{value:.3e}");
    match text
        .split_once('e')
        .map(|(digits, exponent)| (digits, exponent.parse::<i32>()))
    {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}
