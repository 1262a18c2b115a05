//! Tells from a header what a table holds, and reads a row's cells by their meaning.

use anyhow::{Context, Result, bail, ensure};
use csv::StringRecord;

use super::numbers;
use crate::formats::input::NotATrace;

macro_rules! columns {
    ($($column:ident: $($name:literal)|+,)+) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Column { $($column),+ }

        /// In the order of the enum. Case and punctuation do not count.
        const NAMES: &[&[&str]] = &[$(&[$($name),+]),+];
    };
}

columns! {
    Guid: "Guid",
    Pid: "Process_Id" | "PID",
    Thread: "Thread_Id" | "TID",
    Correlation: "Correlation_Id",
    Start: "Start_Timestamp",
    End: "End_Timestamp",
    Domain: "Domain",
    Function: "Function",
    Backend: "Backend",
    Kind: "Kind",
    KernelName: "Kernel_Name",
    Dispatch: "Dispatch_Id",
    Agent: "Agent_Id" | "Destination_Agent_Id",
    Gpu: "GPU_ID",
    SourceAgent: "Source_Agent_Id",
    Queue: "Queue_Id",
    Stream: "Stream_Id",
    Lds: "LDS_Block_Size" | "Group_Segment_Size" | "LDS_Per_Workgroup",
    Scratch: "Scratch_Size" | "Private_Segment_Size" | "Scratch_Per_Workitem",
    Vgpr: "VGPR_Count" | "Arch_VGPR",
    AccumVgpr: "Accum_VGPR_Count" | "Accum_VGPR",
    Sgpr: "SGPR_Count" | "SGPR",
    WorkgroupX: "Workgroup_Size_X" | "Workgroup_Size",
    WorkgroupY: "Workgroup_Size_Y",
    WorkgroupZ: "Workgroup_Size_Z",
    GridX: "Grid_Size_X" | "Grid_Size",
    GridY: "Grid_Size_Y",
    GridZ: "Grid_Size_Z",
    CounterName: "Counter_Name",
    CounterValue: "Counter_Value",
    Direction: "Direction",
    Operation: "Operation",
    Bytes: "Allocation_Size",
    Address: "Address",
    Tag: "Optrace_Tag",
    Value: "Optrace_Value",
    OperatorName: "Operator_Name",
    Native: "Counter_Id" | "Kernel_Short_Name",
    Statistic: "TotalDurationNs" | "AverageNs" | "StdDev",
}

/// What a table holds, in the order in which a run's tables are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Notes,
    Regions,
    Kernels,
    Counters,
    Copies,
    Allocations,
}

pub struct Columns {
    pub kind: Kind,
    /// By column.
    places: Vec<Option<usize>>,
    headers: Vec<String>,
    delimiter: u8,
}

fn known(header: &str) -> Option<usize> {
    let letters = |text: &str| -> Vec<u8> {
        text.bytes()
            .filter(u8::is_ascii_alphanumeric)
            .map(|byte| byte.to_ascii_lowercase())
            .collect()
    };
    let header = letters(header);
    NAMES
        .iter()
        .position(|names| names.iter().any(|name| letters(name) == header))
}

fn name(column: Column) -> &'static str {
    NAMES[column as usize][0]
}

impl Columns {
    pub fn count_known(headers: &[String]) -> usize {
        headers
            .iter()
            .filter(|header| header.len() < 64 && known(header).is_some())
            .count()
    }

    pub fn new(headers: &[String], delimiter: u8) -> Result<Self> {
        use Column::*;
        let mut places: Vec<Option<usize>> = vec![None; NAMES.len()];
        for (place, header) in headers.iter().enumerate() {
            let Some(column) = known(header) else {
                continue;
            };
            match places[column] {
                Some(first) => ensure!(
                    !headers[first].eq_ignore_ascii_case(header),
                    "it has two columns named {header}"
                ),
                None => places[column] = Some(place),
            }
        }
        let has = |column: Column| places[column as usize].is_some();
        let look_alike = |what| Err(NotATrace::look_alike(what).into());
        let (kind, needed): (_, &[Column]) = if has(OperatorName) {
            return look_alike("rows joined from a marker file and a counter file");
        } else if has(Statistic) {
            return look_alike("rocprofv3's statistics");
        } else if !has(Correlation) && (has(Native) || (has(Gpu) && !has(Guid))) {
            return look_alike(
                "one of the tables from which rocprof-compute makes its counter file",
            );
        } else if has(Tag) {
            (self::Kind::Notes, &[Correlation, Value])
        } else if has(CounterName) || has(CounterValue) {
            (
                self::Kind::Counters,
                &[Correlation, KernelName, CounterName, CounterValue],
            )
        } else if has(Gpu) {
            return look_alike("a table that rocprof-compute made from its counter files");
        } else if has(KernelName) || has(WorkgroupX) {
            (self::Kind::Kernels, &[Correlation, KernelName, Start, End])
        } else if has(Function) || has(Domain) {
            (self::Kind::Regions, &[Correlation, Function, Start, End])
        } else if has(Direction) {
            (self::Kind::Copies, &[Correlation, Start, End])
        } else if has(Operation) && has(Kind) {
            (self::Kind::Allocations, &[Start, End])
        } else {
            let lack = "it has no column Function, Kernel_Name, Direction or Operation";
            bail!(match has(Start) && has(End) {
                true => NotATrace::Unread(format!("its records are of an unknown kind: {lack}")),
                false => NotATrace::Other(lack.to_owned()),
            });
        };
        let times = [Start, End].iter().filter(|_| has(Start) || has(End));
        if let Some(&column) = needed.iter().chain(times).find(|&&column| !has(column)) {
            bail!("it has no column {}", name(column));
        }
        Ok(Self {
            kind,
            places,
            headers: headers.to_vec(),
            delimiter,
        })
    }

    /// The place of the one column that may hold anything.
    pub fn free_text(&self) -> Option<usize> {
        self.places[Column::Function as usize].or(self.places[Column::KernelName as usize])
    }

    pub fn has(&self, column: Column) -> bool {
        self.places[column as usize].is_some()
    }
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub columns: &'a Columns,
    pub cells: &'a StringRecord,
}

impl<'a> Row<'a> {
    /// As the file spells it.
    fn name(self, column: Column) -> &'a str {
        self.columns.places[column as usize]
            .map_or(name(column), |place| &self.columns.headers[place])
    }

    /// Empty where there is no such column.
    #[inline]
    pub fn text(self, column: Column) -> &'a str {
        self.columns.places[column as usize].map_or("", |place| &self.cells[place])
    }

    pub fn required_text(self, column: Column) -> Result<&'a str> {
        ensure!(
            !self.text(column).trim().is_empty(),
            "its {} is empty",
            self.name(column)
        );
        Ok(self.text(column))
    }

    pub fn optional(self, column: Column) -> Result<Option<u64>> {
        let text = self.text(column).trim();
        if text.is_empty() {
            return Ok(None);
        }
        let number = numbers::whole(text, self.columns.delimiter);
        number
            .map(Some)
            .with_context(|| format!("its {} is `{}`", self.name(column), cut(text)))
    }

    /// 0 where there is no such column, or no value.
    pub fn number(self, column: Column) -> Result<u64> {
        Ok(self.optional(column)?.unwrap_or(0))
    }

    /// 0 where there is no such column.
    pub fn required(self, column: Column) -> Result<u64> {
        match self.optional(column)? {
            None if self.columns.has(column) => bail!("its {} is empty", self.name(column)),
            number => Ok(number.unwrap_or(0)),
        }
    }

    pub fn small(self, column: Column) -> Result<u32> {
        u32::try_from(self.number(column)?)
            .with_context(|| format!("its {} is too large", self.name(column)))
    }

    /// `Agent 4` or a bare number. Where each type counts for itself, as in `CPU 0` and `GPU 0`, the
    /// host is agent 0 and GPU N is agent N+1.
    pub fn agent(self, column: Column) -> Result<u32> {
        let text = self.text(column).trim();
        let numbered = (text.rsplit_once(char::is_whitespace))
            .and_then(|(kind, number)| Some((kind.trim(), number.parse::<u32>().ok()?)));
        match numbered {
            Some((kind, _)) if kind.eq_ignore_ascii_case("CPU") => Ok(0),
            Some((kind, number)) if kind.eq_ignore_ascii_case("GPU") => {
                Ok(number.saturating_add(1))
            }
            Some((_, number)) => Ok(number),
            // A free has no agent, for which `rocpd convert` writes a lone quote.
            None if text == "\"" => Ok(0),
            None => self.small(column),
        }
    }

    pub fn real(self, column: Column) -> Result<f64> {
        let text = self.required_text(column)?.trim();
        numbers::real(text, self.columns.delimiter)
            .with_context(|| format!("its {} is `{}`", self.name(column), cut(text)))
    }
}

fn cut(text: &str) -> String {
    text.chars().take(60).flat_map(char::escape_debug).collect()
}
