//! Traces in rocprofv3's JSON, written here by its rules and not by our exporter.

use serde_json::{Value, json};

/// Not the numbers of any ROCm, as a reader must look them up.
const KINDS: [&str; 6] = [
    "NONE",
    "MARKER_CORE_RANGE_API",
    "HIP_RUNTIME_API_EXT",
    "KERNEL_DISPATCH",
    "MEMORY_COPY",
    "MEMORY_ALLOCATION",
];
const ARRAYS: [&str; 6] = [
    "scratch_memory",
    "marker_api",
    "hip_api",
    "kernel_dispatch",
    "memory_copy",
    "memory_allocation",
];

/// Records one process. Its clock moves 10 ns with every step, and its GPU runs one thing at a time.
#[derive(Default)]
pub struct Recorder {
    pub thread: u64,
    now: u64,
    gpu_free: u64,
    last_id: u64,
    open: Vec<u64>,
    operations: [Vec<String>; 6],
    records: [Vec<Value>; 6],
    markers: Vec<Value>,
    symbols: Vec<String>,
}

impl Recorder {
    pub fn new() -> Self {
        Self {
            thread: 100,
            now: 1_000_000,
            symbols: vec![String::new()],
            ..Self::default()
        }
    }

    fn record(
        &mut self,
        kind: usize,
        operation: &str,
        [start, end]: [u64; 2],
        ids: Value,
    ) -> &mut Value {
        let operation = place(&mut self.operations[kind], operation);
        self.records[kind].push(json!({
            "kind": kind, "operation": operation, "thread_id": self.thread, "correlation_id": ids,
            "start_timestamp": start, "end_timestamp": end,
        }));
        self.records[kind].last_mut().unwrap()
    }

    fn region(
        &mut self,
        kind: usize,
        operation: &str,
        text: Option<&str>,
        inside: impl FnOnce(&mut Self),
    ) -> &mut Value {
        (self.last_id, self.now) = (self.last_id + 1, self.now + 10);
        let (id, start) = (self.last_id, self.now);
        self.markers
            .extend(text.map(|text| json!({"key": id, "value": text})));
        self.open.push(id);
        inside(self);
        self.open.pop();
        self.now += if operation == "roctxMarkA" { 0 } else { 10 };
        let ids =
            json!({"internal": id, "external": 0, "ancestor": self.open.last().unwrap_or(&0)});
        self.record(kind, operation, [start, self.now], ids)
    }

    pub fn range(&mut self, text: &str, inside: impl FnOnce(&mut Self)) -> &mut Value {
        self.region(1, "roctxThreadRangeA", Some(text), inside)
    }

    pub fn start_stop(&mut self, text: &str, inside: impl FnOnce(&mut Self)) {
        self.region(1, "roctxProcessRangeA", Some(text), inside);
    }

    pub fn mark(&mut self, text: &str) {
        self.region(1, "roctxMarkA", Some(text), |_| {});
    }

    pub fn call(&mut self, function: &str, inside: impl FnOnce(&mut Self)) {
        self.region(2, function, None, inside);
    }

    pub fn wait(&mut self, ns: u64) {
        self.now += ns;
    }

    /// Work borrows the top of the stack, and takes a fresh id if that is empty.
    fn work(&mut self, kind: usize, operation: &str, ns: u64) -> &mut Value {
        self.last_id += u64::from(self.open.is_empty());
        let ids = json!({"internal": self.open.last().unwrap_or(&self.last_id), "external": 0});
        let start = self.gpu_free.max(self.now + 5);
        self.gpu_free = start + ns;
        self.record(kind, operation, [start, start + ns], ids)
    }

    pub fn kernel(&mut self, name: &str, ns: u64) -> &mut Value {
        let info = json!({
            "agent_id": {"handle": 77}, "queue_id": {"handle": 3}, "kernel_id": place(&mut self.symbols, name),
            "dispatch_id": self.records[3].len() + 1,
            "workgroup_size": {"x": 64, "y": 1, "z": 1}, "grid_size": {"x": 256, "y": 2, "z": 1},
        });
        let record = self.work(3, "KERNEL_DISPATCH_COMPLETE", ns);
        record["dispatch_info"] = info;
        record
    }

    pub fn copy(&mut self, to_device: bool, ns: u64) {
        let (direction, agents) = if to_device {
            ("HOST_TO_DEVICE", [55, 77])
        } else {
            ("DEVICE_TO_HOST", [77, 55])
        };
        let record = self.work(4, &format!("MEMORY_COPY_{direction}"), ns);
        (record["src_agent_id"], record["dst_agent_id"]) =
            (json!({"handle": agents[0]}), json!({"handle": agents[1]}));
        record["bytes"] = json!(4096);
    }

    pub fn allocation(&mut self, operation: &str) {
        let record = self.work(5, &format!("MEMORY_ALLOCATION_{operation}"), 2);
        (record["address"], record["allocation_size"]) =
            (json!(0xffff_8000_0000_1000_u64), json!(1024));
    }

    /// One element of `rocprofiler-sdk-tool`. Its keys come sorted, so records come before their tables.
    pub fn process(&self, pid: u64) -> Value {
        let kinds = KINDS
            .iter()
            .zip(&self.operations)
            .map(|(kind, operations)| json!({"kind": kind, "operations": operations}));
        let symbols = self.symbols.iter().map(
            |name| json!({"kernel_name": format!("{name}.kd"), "formatted_kernel_name": name}),
        );
        json!({
            "metadata": {"pid": pid, "node": {"hostname": "node"}, "command": ["/opt/bin/transpose", "2", "500", "10"]},
            "agents": [{"id": {"handle": 55}, "type": 1, "node_id": 0}, {"id": {"handle": 77}, "type": 2, "node_id": 2}],
            "strings": {"buffer_records": kinds.collect::<Value>(), "marker_api": self.markers},
            "kernel_symbols": symbols.collect::<Value>(),
            "buffer_records": ARRAYS.iter().map(ToString::to_string).zip(self.records.iter().map(|records| json!(records))).collect::<Value>(),
        })
    }

    pub fn json(&self) -> String {
        document(&[self.process(100)])
    }
}

pub fn document(processes: &[Value]) -> String {
    json!({"rocprofiler-sdk-tool": processes}).to_string()
}

fn place(list: &mut Vec<String>, name: &str) -> usize {
    list.iter()
        .position(|known| known == name)
        .unwrap_or_else(|| {
            list.push(name.to_owned());
            list.len() - 1
        })
}

pub const GEMM: &str = "void at::gemm<4>(float*, int)";
/// It holds all that formats and spreadsheets choke on.
pub const ODD_NAME: &str =
    "=a/b;\"c\", d|e\n</script><img src=x onerror=\"document.title='run'\">é";

/// Two steps of a model with two layers, the first of which takes `gemm_ns` in forward. Then an odd
/// range, and two kernels that have none.
pub fn training(gemm_ns: u64) -> Recorder {
    let mut run = Recorder::new();
    for step in 1..=2 {
        let net = |names: &str, contexts: &str| {
            format!("nn.Module.Net.forward{names}:#{step}@train.py:7{contexts}|torch")
        };
        run.range(&net("", ""), |run| {
            for (layer, line, ns, shapes) in [
                ("blocks.0", 3, gemm_ns, "[[8,4]]"),
                ("blocks.1", 4, 2000, "[[8,2]]"),
            ] {
                let context = format!("/#{step}@net.py:{line}");
                run.range(&net("/nn.Module.Linear.forward", &context), |run| {
                    let operator = net(
                        "/nn.Module.Linear.forward/aten::mm",
                        &format!("{context}/#1@aten.nested:0"),
                    );
                    run.range(&operator, |run| _ = run.kernel(GEMM, ns))["optrace"] =
                        json!({"shapes": shapes});
                })["optrace"] = json!({"layer": layer});
            }
        });
        run.thread = 101;
        let backward = |names: &str, contexts: &str| {
            format!(
                "torch.Tensor.backward/autograd::engine::evaluate_function: MmBackward0{names}:#{step}@train.py:8/#1@aten.nested:0{contexts}|torch"
            )
        };
        run.range(&backward("", ""), |run| {
            let node = backward(
                "/nn.Module.Net.forward/MmBackward0",
                &format!("/#{step}@train.py:7/#1@autograd.bwd:0"),
            );
            run.range(&node, |run| _ = run.kernel(GEMM, 6000))["optrace"] =
                json!({"layer": "blocks.0"});
            run.kernel("reduce", 1000);
        });
        run.thread = 100;
        run.range(
            &format!("triton.JITFunction.fuse:#{step}@train.py:9|triton"),
            |run| _ = run.kernel("fuse", 500),
        );
        run.wait(1_000_000);
    }
    run.range(ODD_NAME, |run| {
        run.mark("half way");
        run.copy(true, 300);
        run.kernel("-odd;kernel", 100);
    });
    run.kernel("stray", 700);
    run.kernel("stray", 200)["correlation_id"]["internal"] = json!(0);
    run
}

/// The run that AMD's validation of summaries profiles: `transpose 2 500 10`, with HIP tracing.
pub fn transpose() -> Recorder {
    let mut run = Recorder::new();
    run.call("hipGetDeviceCount", |_| {});
    for thread in 0..2 {
        run.thread = 100 + thread;
        run.start_stop("run", |run| {
            run.mark(&format!("run/rank-0/thread-{thread}/device-0/begin"));
            for function in [
                "hipSetDevice",
                "hipGetDevice",
                "hipDeviceGetAttribute",
                "hipStreamCreate",
            ] {
                run.call(function, |_| {});
            }
            for _ in 0..2 {
                run.call("hipMallocAsync", |run| {
                    (0..2).for_each(|_| run.allocation("ALLOCATE"))
                });
                run.call("hipMemsetAsync", |run| {
                    _ = run.kernel("__amd_rocclr_fillBufferAligned", 40)
                });
            }
            run.call("hipMemcpyAsync", |run| run.copy(true, 90));
            for iteration in 0..500 {
                run.range("run/iteration", |run| {
                    run.call("hipLaunchKernel", |run| {
                        _ = run.kernel("transpose(int const*, int*, int, int)", 30)
                    });
                    run.call("hipGetLastError", |_| {});
                    if iteration % 10 == 9 {
                        run.range("run/iteration/sync", |run| {
                            run.call("hipStreamSynchronize", |_| {})
                        });
                    }
                });
            }
            run.call("hipMemcpyAsync", |run| run.copy(false, 90));
            (0..2).for_each(|_| {
                run.call("hipFreeAsync", |run| {
                    (0..2).for_each(|_| run.allocation("FREE"))
                })
            });
            for function in [
                "hipStreamSynchronize",
                "hipStreamSynchronize",
                "hipStreamDestroy",
                "hipDeviceSynchronize",
            ] {
                run.call(function, |_| {});
            }
            run.mark(&format!("run/rank-0/thread-{thread}/device-0/end"));
        });
    }
    run
}
