//! The parts of a step, and the reasons why one is slow.

/// What the program was doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Phase {
    Input,
    Forward,
    Backward,
    Optimizer,
    Other,
}

impl Phase {
    pub const ALL: [Self; 5] = [
        Self::Input,
        Self::Forward,
        Self::Backward,
        Self::Optimizer,
        Self::Other,
    ];

    pub fn name(self) -> &'static str {
        ["input", "forward", "backward", "optimizer", "other"][self as usize]
    }
}

/// What the GPU was doing. Where several overlap, the first counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Use {
    Compute,
    Communication,
    /// Fills too.
    Copy,
    Idle,
}

impl Use {
    pub const ALL: [Self; 4] = [Self::Compute, Self::Communication, Self::Copy, Self::Idle];

    pub fn name(self) -> &'static str {
        ["compute", "communication", "copy", "idle"][self as usize]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    Straggler,
    Input,
    HostSync,
    LaunchBound,
    HostCode,
    Copy,
    Compile,
    SlowOperator,
}

impl Cause {
    /// As the JSON spells it.
    pub fn name(self) -> &'static str {
        self.words().0
    }

    pub fn title(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Straggler => ("straggler", "Waiting for a slow rank"),
            Self::Input => ("input", "Waiting for input"),
            Self::HostSync => ("host_sync", "Host sync"),
            Self::LaunchBound => ("launch_bound", "Launch-bound"),
            Self::HostCode => ("host_code", "Host code"),
            Self::Copy => ("copy", "Slow copy"),
            Self::Compile => ("compile", "Compiling"),
            Self::SlowOperator => ("slow_operator", "Slow operator"),
        }
    }
}
