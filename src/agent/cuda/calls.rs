//! The functions of the CUDA driver that we ask CUPTI to tell us of.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Call {
    /// Gives exactly one record, unless it is captured into a graph.
    Kernel,
    /// Gives any number of records: an empty copy gives none, a batch many.
    Transfer,
    Replay,
    Memory,
    Wait,
    BeginCapture,
    EndCapture,
    Graph(GraphCall),
}

/// A call that builds or changes a graph. Each comment lists its leading arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GraphCall {
    /// The place for the node first, and its parameters as the argument with this index.
    AddNode(usize),
    /// The place for the executable, the graph.
    Instantiate,
    /// The executable, the graph.
    Update,
    /// The executable.
    Destroy,
    /// The executable, the node, its new content.
    EditExecutable(Content),
    /// The node, its new content.
    Edit(Content),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content {
    KernelParameters,
    NodeParameters,
    ChildGraph,
}

impl Call {
    /// What it does outside a window still matters inside the next.
    pub fn is_lasting(self) -> bool {
        matches!(self, Self::BeginCapture | Self::EndCapture | Self::Graph(_))
    }

    pub fn named(function: &[u8]) -> Option<Self> {
        use Content::{ChildGraph, KernelParameters, NodeParameters};
        use GraphCall::{AddNode, Destroy, Edit, EditExecutable, Instantiate, Update};
        let graph_calls = [
            ("cuGraphAddNode_v2", AddNode(5)),
            ("cuGraphAddNode", AddNode(4)),
            ("cuGraphInstantiate", Instantiate),
            ("cuGraphExecUpdate", Update),
            ("cuGraphExecDestroy", Destroy),
            (
                "cuGraphExecKernelNodeSetParams",
                EditExecutable(KernelParameters),
            ),
            (
                "cuGraphExecChildGraphNodeSetParams",
                EditExecutable(ChildGraph),
            ),
            ("cuGraphExecNodeSetParams", EditExecutable(NodeParameters)),
            ("cuGraphKernelNodeSetParams", Edit(KernelParameters)),
            ("cuGraphNodeSetParams", Edit(NodeParameters)),
        ];
        [
            ("cuLaunchKernel", Self::Kernel),
            ("cuLaunchCooperativeKernel", Self::Kernel),
            ("cuLaunchGrid", Self::Kernel),
            ("cuMemcpy", Self::Transfer),
            ("cuMemset", Self::Transfer),
            ("cuGraphLaunch", Self::Replay),
            ("cuMemAlloc", Self::Memory),
            ("cuMemHostAlloc", Self::Memory),
            ("cuMemCreate", Self::Memory),
            ("cuMemFree", Self::Memory),
            ("cuMemRelease", Self::Memory),
            ("cuCtxSynchronize", Self::Wait),
            ("cuStreamSynchronize", Self::Wait),
            ("cuEventSynchronize", Self::Wait),
            ("cuStreamBeginCapture", Self::BeginCapture),
            ("cuStreamBeginRecapture", Self::BeginCapture),
            ("cuStreamEndCapture", Self::EndCapture),
        ]
        .into_iter()
        .chain(graph_calls.map(|(prefix, call)| (prefix, Self::Graph(call))))
        .find_map(|(prefix, call)| function.starts_with(prefix.as_bytes()).then_some(call))
    }
}

#[cfg(test)]
mod tests {
    use super::{Call, GraphCall};

    #[test]
    fn driver_functions_are_told_apart_by_name() {
        assert_eq!(Call::named(b"cuLaunchKernelEx_ptsz"), Some(Call::Kernel));
        assert_eq!(Call::named(b"cuMemcpyBatchAsync_v2"), Some(Call::Transfer));
        assert_eq!(
            Call::named(b"cuStreamBeginCapture_v2"),
            Some(Call::BeginCapture)
        );
        assert_eq!(
            Call::named(b"cuGraphAddNode_v2"),
            Some(Call::Graph(GraphCall::AddNode(5)))
        );
        assert_eq!(Call::named(b"cuLaunchHostFunc"), None);
        assert_eq!(Call::named(b"cuGraphAddMemcpyNode"), None);
    }
}
