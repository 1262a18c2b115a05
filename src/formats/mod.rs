//! Reads and writes traces, with a folder for each format.

mod analysis_db;
mod chrome;
pub mod csv;
mod device;
pub mod export;
mod folded;
pub mod identity;
mod input;
mod json;
pub mod load;
pub mod ncu;
mod nsys;
mod operators;
mod otf2;
pub mod parquet;
mod perfetto;
pub mod rocpd;
mod rocprofv3_json;
mod source;
mod timeline;
