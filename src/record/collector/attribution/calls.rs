//! The calls of the CUDA runtime that are under way, and those that may yet turn out to have waited.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::formats::rocpd::writer::ApiCall;
use crate::protocol::nesting::recent::Recent;

/// A copy's record finds its call while at most this many other calls wait for theirs.
const UNDECIDED: usize = 1 << 16;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// What it launches has its id.
    #[default]
    Owner,
    Wait,
    /// It is kept only if its copy, which has this correlation id, is pageable.
    Copy(Option<u32>),
}

#[derive(Serialize, Deserialize)]
struct Open {
    #[serde(flatten)]
    call: ApiCall,
    #[serde(default)]
    role: Role,
}

/// By stream.
#[derive(Default, Serialize, Deserialize)]
pub struct OpenCalls(HashMap<u32, Open>);

/// By the correlation id of the call's copy.
pub type Undecided = Recent<u32, ApiCall, UNDECIDED>;

impl Open {
    fn certain(self) -> Option<ApiCall> {
        (!matches!(self.role, Role::Copy(_))).then_some(self.call)
    }
}

impl OpenCalls {
    /// Gives the stream's earlier call, if its end was never seen.
    pub fn enter(&mut self, stream: u32, call: ApiCall, role: Role) -> Option<ApiCall> {
        self.0.insert(stream, Open { call, role })?.certain()
    }

    /// A window can close during a call, whose end is then never seen.
    pub fn abandon(&mut self, stream: u32) -> Option<ApiCall> {
        self.0.remove(&stream)?.certain()
    }

    pub fn abandon_all(&mut self) -> impl Iterator<Item = ApiCall> {
        self.0.drain().filter_map(|(_, open)| open.certain())
    }

    pub fn leave(&mut self, stream: u32, end: u64, undecided: &mut Undecided) -> Option<ApiCall> {
        let mut open = self.0.remove(&stream)?;
        open.call.end = end;
        if let Role::Copy(Some(correlation)) = open.role {
            undecided.insert(correlation, open.call);
            return None;
        }
        open.certain()
    }

    /// Gives the id of the call that owns this launch, if one does.
    pub fn launch(&mut self, stream: u32, correlation: u32) -> Option<u64> {
        let open = self.0.get_mut(&stream)?;
        if let Role::Copy(copy) = &mut open.role {
            *copy = Some(correlation);
        }
        (open.role == Role::Owner).then_some(open.call.id)
    }

    /// Takes a copy's record, which can come before its call returns. Gives a call that has waited for it.
    pub fn copied(
        &mut self,
        correlation: u32,
        pageable: bool,
        undecided: &mut Undecided,
    ) -> Option<ApiCall> {
        for open in self
            .0
            .values_mut()
            .filter(|open| open.role == Role::Copy(Some(correlation)))
        {
            open.role = if pageable {
                Role::Wait
            } else {
                Role::Copy(None)
            };
        }
        undecided.remove(&correlation).filter(|_| pageable)
    }
}
