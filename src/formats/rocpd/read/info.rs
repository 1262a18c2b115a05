//! The tables of a rocpd database that records refer to.

use std::path::Path;

use anyhow::{Context, Error, Result, ensure};
use foldhash::HashMap;

use super::cells::{Cells, missing};
use super::table_set::TableSet;
use crate::formats::input::UNFINISHED;
use crate::formats::rocpd::{TAG_PREFIX, check_format};
use crate::protocol::note::Topic;
use crate::protocol::settings::RANK_VARIABLES;
use crate::support::secrets::mask;
use crate::trace::{About, Agent, Draft, Nesting, Origin, Process, Registers, Tables, Text};

#[derive(Clone, Copy)]
pub struct Symbol {
    pub name: Text,
    pub symbol: Text,
    pub registers: Registers,
}

/// A table's rows by id.
pub struct Referents<T> {
    what: &'static str,
    rows: HashMap<i64, T>,
}

impl<T: Copy> Referents<T> {
    fn read(
        set: &TableSet,
        table: &'static str,
        columns: &str,
        mut value: impl FnMut(Cells) -> Result<T>,
    ) -> Result<Self> {
        let mut rows = HashMap::default();
        set.each(table, columns, |row| {
            rows.insert(row.id(0)?.unwrap_or(0), value(row)?);
            Ok(())
        })?;
        Ok(Self { what: table, rows })
    }

    pub fn optional(&self, row: Cells, column: usize) -> Result<Option<T>> {
        let find = |id| (self.rows.get(&id).copied()).ok_or_else(|| missing(self.what, id));
        row.id(column)?.map(find).transpose()
    }

    pub fn get(&self, row: Cells, column: usize) -> Result<T> {
        self.optional(row, column)?
            .ok_or_else(|| row.fault(column, "empty"))
    }
}

pub struct Info {
    /// Indices into the drafts.
    pub processes: Referents<usize>,
    pub threads: Referents<u32>,
    /// Absolute indices.
    pub agents: Referents<u32>,
    pub symbols: Referents<Symbol>,
    pub counters: Referents<Text>,
}

impl Info {
    /// Also gives a draft of each process, without any records.
    pub fn read(set: &TableSet, path: &Path, tables: &mut Tables) -> Result<(Self, Vec<Draft>)> {
        let mut about = metadata(set)?;
        let mut hosts = HashMap::default();
        set.each("rocpd_info_node", "hostname", |row| {
            hosts.insert(row.id(0)?, row.text(1)?.into_owned());
            Ok(())
        })?;
        hosts.retain(|_, host| !host.is_empty());
        let mut known = std::collections::BTreeMap::new();
        let agents = Referents::read(
            set,
            "rocpd_info_agent",
            "coalesce(absolute_index, id), type, name, product_name",
            |row| {
                let agent = Agent {
                    is_gpu: row.text(2)? == "GPU",
                    name: row.text(3)?.into_owned(),
                    product: row.text(4)?.into_owned(),
                };
                known.insert(row.small(1)?, agent);
                row.small(1)
            },
        )?;

        // rocprofv3 stores the whole environment, secrets included. Only these variables are read.
        let rank = RANK_VARIABLES
            .map(|name| format!("environment ->> '{name}'"))
            .join(", ");
        let columns = format!(
            "guid, pid, nid, command, CASE WHEN json_valid(environment) THEN coalesce({rank}) END"
        );
        let mut origins = match about.note(Topic::Version) {
            Some(_) => origins(set)?,
            None => HashMap::default(),
        };
        let mut drafts = Vec::new();
        let processes = Referents::read(set, "rocpd_info_process", &columns, |row| {
            let command = mask(&row.text(4)?);
            let about = About {
                guid: Some(row.text(1)?.into_owned()),
                pid: Some(row.number(2)?),
                host: hosts.get(&row.id(3)?).cloned(),
                command: command.split_whitespace().map(str::to_owned).collect(),
                rank: about.rank.or(row.text(5)?.parse().ok()),
                // The counts are the table set's, not each process's.
                dropped: std::mem::take(&mut about.dropped),
                unread: std::mem::take(&mut about.unread),
                ..about.clone()
            };
            let (mut process, nesting) = (Process::new(path, about), Nesting::ById(Vec::new()));
            process.agents = known.clone();
            process.about.origin = row.id(0)?.and_then(|id| origins.remove(&id));
            drafts.push(Draft { process, nesting });
            Ok(drafts.len() - 1)
        })?;
        ensure!(!drafts.is_empty(), "it is damaged: it names no process");

        let columns = "display_name, kernel_name, arch_vgpr_count, accum_vgpr_count, sgpr_count";
        let symbols = Referents::read(set, "rocpd_info_kernel_symbol", columns, |row| {
            let (name, symbol) = (row.text(1)?, row.text(2)?);
            Ok(Symbol {
                name: tables
                    .texts
                    .text(if name.is_empty() { &symbol } else { &name }),
                symbol: tables.texts.text(&symbol),
                registers: Registers {
                    vector: row.number(3)?,
                    accumulator: row.number(4)?,
                    scalar: row.number(5)?,
                },
            })
        })?;
        let info = Self {
            processes,
            threads: Referents::read(set, "rocpd_info_thread", "tid", |row| row.small(1))?,
            agents,
            symbols,
            counters: Referents::read(set, "rocpd_info_pmc", "name, units", |row| {
                let (name, unit) = (tables.texts.text(&row.text(1)?), row.text(2)?);
                if !unit.is_empty() {
                    tables.units.insert(name, tables.texts.text(&unit));
                }
                Ok(name)
            })?,
        };
        Ok((info, drafts))
    }
}

/// By the id of each process's row, in a database of ours.
fn origins(set: &TableSet) -> Result<HashMap<i64, Origin>> {
    let (mut nodes, mut origins) = (HashMap::default(), HashMap::default());
    let columns = "machine_id, system_name, release, version, hardware_name, domain_name";
    set.each("rocpd_info_node", columns, |row| {
        let system = [2, 3, 4, 5, 6].map(|at| row.value(at).as_str().ok().map(str::to_owned));
        nodes.insert(row.id(0)?, (row.text(1)?.into_owned(), system));
        Ok(())
    })?;
    set.each("rocpd_info_process", "nid, ppid, start, end", |row| {
        let (machine, system) = nodes.get(&row.id(1)?).cloned().unwrap_or_default();
        let origin = Origin {
            parent_pid: row.bits(2)?,
            start: row.bits(3)?,
            end: row.bits(4)?,
            machine,
            system,
        };
        origins.extend(row.id(0)?.map(|id| (id, origin)));
        Ok(())
    })?;
    Ok(origins)
}

fn metadata(set: &TableSet) -> Result<About> {
    let mut about = About::default();
    let (mut ours, mut finished) = (false, false);
    set.each("rocpd_metadata", "tag, value", |row| {
        let (tag, value) = (row.text(1)?, row.text(2)?.into_owned());
        match (tag.strip_prefix(TAG_PREFIX)).map(|name| Topic::from(name.to_owned())) {
            None if tag == "schema_version" => ensure!(
                value.split('.').next() == Some("3"),
                "its schema is version {value}, and this optrace reads version 3"
            ),
            None => {}
            Some(Topic::Format) => {
                check_format(&value)?;
                ours = true;
            }
            Some(Topic::Run) => about.run = Some(value),
            Some(Topic::Rank) if value.parse::<u64>().is_ok() => about.rank = value.parse().ok(),
            Some(Topic::Problem) => about.problems.push(value),
            Some(Topic::Warning) => about.warnings.push(value),
            Some(Topic::Step) => about.steps.push(value.try_into().map_err(Error::msg)?),
            Some(Topic::Unread) => {
                let counted = value
                    .split_once(' ')
                    .and_then(|(number, kind)| Some((kind.to_owned(), number.parse().ok()?)));
                about.unread.extend(counted);
            }
            Some(Topic::Dropped) => {
                let dropped = value
                    .parse()
                    .with_context(|| format!("{tag} is `{value}`, not a count"))?;
                about.dropped = about.dropped.saturating_add(dropped);
                finished = true;
            }
            Some(topic) => about.notes.push((topic, value)),
        }
        Ok(())
    })?;
    if ours && !finished {
        about.problems.push(UNFINISHED.to_owned());
    }
    Ok(about)
}
