//! The calls of CUDA's and HIP's runtimes that wait for the GPU, which every recording has.

/// Without `cuda` or `hip`. The last three are only HIP's.
const WAITING: [&str; 11] = [
    "DeviceSynchronize",
    "StreamSynchronize",
    "EventSynchronize",
    "Free",
    "Memcpy",
    "Memcpy2D",
    "Memcpy3D",
    "MemcpyPeer",
    "MemcpyWithStream",
    "MemcpyDtoH",
    "MemcpyHtoD",
];

/// The name may have a suffix, as in `cudaMemcpy_ptds_v7000`.
pub fn is_waiting(function: &str) -> bool {
    let name = function.split('_').next().unwrap_or_default();
    (name.strip_prefix("cuda").or(name.strip_prefix("hip"))).is_some_and(|it| WAITING.contains(&it))
}
