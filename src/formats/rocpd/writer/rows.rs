//! What the writer is given.

use std::rc::Rc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::protocol::nesting::Range;
use crate::protocol::nesting::names::KernelName;
use crate::protocol::records::{Allocation, Execution, Geometry, Place};

pub struct Identity {
    pub pid: u64,
    pub parent_pid: u64,
    pub start: u64,
    pub run: String,
}

pub enum Row {
    Range(Range),
    Dispatch(Dispatch),
    ApiCall(ApiCall),
    /// The last two fields are as in [`Dispatch`].
    Allocation {
        memory: Allocation,
        stack_id: u64,
        thread: Option<u64>,
    },
    Device {
        index: u32,
        name: String,
    },
    Note {
        key: String,
        value: String,
    },
}

impl Range {
    pub(super) fn write_extdata(&self, json: &mut Vec<u8>) -> Result<()> {
        let details = &self.details;
        json.extend(br#"{"message":"#);
        write_string(json, &self.message)?;
        for (key, text) in [
            (r#","overload":"#, &details.overload),
            (r#","layer":"#, &details.layer),
            (r#","shapes":"#, &details.shapes),
            (r#","dtypes":"#, &details.dtypes),
            (r#","source":"#, &details.source),
        ] {
            if let Some(text) = text {
                json.extend(key.as_bytes());
                write_string(json, text)?;
            }
        }
        for (entry, is_set) in [
            (r#","unfinished":true"#, self.unfinished),
            (r#","unpaired":true"#, details.unpaired),
            (r#","autotuning":true"#, details.autotuning),
        ] {
            json.extend(if is_set { entry } else { "" }.as_bytes());
        }
        json.push(b'}');
        Ok(())
    }
}

/// Few texts need escapes, and a test of all bytes at once is far quicker than serde's loop.
fn write_string(json: &mut Vec<u8>, text: &str) -> serde_json::Result<()> {
    let is_special = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    if text.bytes().fold(false, |any, byte| any | is_special(byte)) {
        return serde_json::to_writer(json, text);
    }
    json.push(b'"');
    json.extend(text.as_bytes());
    json.push(b'"');
    Ok(())
}

/// A call of the CUDA runtime. Its id comes from the same series as those of ranges.
#[derive(Serialize, Deserialize)]
pub struct ApiCall {
    pub id: u64,
    pub parent: u64,
    pub thread: u64,
    pub start: u64,
    pub end: u64,
    pub name: Rc<str>,
}

pub struct Dispatch {
    pub run: Execution,
    pub activity: Activity,
    /// The id of the range that launched it; 0 if its launch is unknown.
    pub stack_id: u64,
    pub thread: Option<u64>,
}

pub enum Activity {
    Kernel(Rc<KernelName>, Geometry),
    Copy { bytes: u64, from: Place, to: Place },
    Fill { bytes: u64 },
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_character_is_written_as_serde_writes_it() {
        for character in ('\0'..='\u{ff}').chain(['\u{2028}', '\u{1f600}']) {
            let (text, mut json) = (format!("{:40}{character}", "op"), Vec::new());
            super::write_string(&mut json, &text).unwrap();
            assert_eq!(json, serde_json::to_vec(&text).unwrap());
        }
    }
}
