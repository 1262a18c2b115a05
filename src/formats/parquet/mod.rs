//! The compact store: a folder of Parquet files for each process. `docs/parquet.md` describes it.

mod calls;
mod cells;
pub mod export;
mod file;
pub mod live;
mod modelled;
pub mod names;
pub mod read;
mod repeats;
mod store;
mod tables;
mod writer;
