//! The functions of the CUDA driver that we ask CUPTI to tell us of.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Call {
    /// Gives exactly one record, unless it is captured into a graph.
    Kernel,
    /// Gives any number of records: an empty copy gives none, a graph many.
    OtherWork,
    Memory,
    BeginCapture,
    EndCapture,
    /// Can put a kernel in a graph without a launch.
    ExtendGraph,
    /// Can give a graph's node another kernel.
    EditGraph,
}

impl Call {
    /// What it does outside a window still matters inside the next.
    pub fn is_lasting(self) -> bool {
        !matches!(self, Self::Kernel | Self::OtherWork | Self::Memory)
    }

    pub fn named(function: &[u8]) -> Option<Self> {
        [
            ("cuLaunchKernel", Self::Kernel),
            ("cuLaunchCooperativeKernel", Self::Kernel),
            ("cuLaunchGrid", Self::Kernel),
            ("cuMemcpy", Self::OtherWork),
            ("cuMemset", Self::OtherWork),
            ("cuGraphLaunch", Self::OtherWork),
            ("cuMemAlloc", Self::Memory),
            ("cuMemHostAlloc", Self::Memory),
            ("cuMemCreate", Self::Memory),
            ("cuMemFree", Self::Memory),
            ("cuMemRelease", Self::Memory),
            ("cuStreamBeginCapture", Self::BeginCapture),
            ("cuStreamEndCapture", Self::EndCapture),
            ("cuGraphAddKernelNode", Self::ExtendGraph),
            ("cuGraphAddNode", Self::ExtendGraph),
            ("cuGraphExecUpdate", Self::EditGraph),
            ("cuGraphExecKernelNodeSetParams", Self::EditGraph),
            ("cuGraphExecChildGraphNodeSetParams", Self::EditGraph),
            ("cuGraphExecNodeSetParams", Self::EditGraph),
            ("cuGraphKernelNodeSetParams", Self::EditGraph),
            ("cuGraphNodeSetParams", Self::EditGraph),
        ]
        .into_iter()
        .find_map(|(prefix, call)| function.starts_with(prefix.as_bytes()).then_some(call))
    }
}

#[cfg(test)]
mod tests {
    use super::Call;

    #[test]
    fn driver_functions_are_told_apart_by_name() {
        assert_eq!(Call::named(b"cuLaunchKernelEx_ptsz"), Some(Call::Kernel));
        assert_eq!(Call::named(b"cuMemcpyBatchAsync_v2"), Some(Call::OtherWork));
        assert_eq!(
            Call::named(b"cuStreamBeginCapture_v2"),
            Some(Call::BeginCapture)
        );
        assert_eq!(Call::named(b"cuGraphAddNode_v2"), Some(Call::ExtendGraph));
        assert_eq!(Call::named(b"cuLaunchHostFunc"), None);
        assert_eq!(Call::named(b"cuGraphAddMemcpyNode"), None);
    }
}
