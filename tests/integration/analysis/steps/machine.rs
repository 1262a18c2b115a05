//! A host and a GPU with one queue, which write torch.profiler's trace of what they did.

use serde_json::{Value, json};

use crate::analysis::chrome::event;
use crate::analysis::support::Folder;

/// Its times are in microseconds.
#[derive(Default)]
pub struct Machine {
    host: f64,
    gpu: f64,
    events: Vec<Value>,
}

impl Machine {
    pub fn python(&mut self, time: f64) {
        self.host += time;
    }

    fn span(&mut self, category: &str, name: &str, inside: impl FnOnce(&mut Self)) {
        let start = self.host;
        self.host += 1.0;
        inside(self);
        self.host += 1.0;
        let time = [start, self.host - start];
        self.events.push(event(category, name, 9, time, json!({})));
    }

    pub fn range(&mut self, name: &str, inside: impl FnOnce(&mut Self)) {
        self.span("user_annotation", name, inside);
    }

    fn queue(&mut self, [call, category, name]: [&str; 3], time: f64, bytes: u64) {
        let id = self.events.len() + 1;
        let launch = json!({"correlation": id});
        (self.events).push(event("cuda_runtime", call, 9, [self.host, 4.0], launch));
        let start = self.gpu.max(self.host + 4.0);
        let work = json!({"correlation": id, "device": 0, "stream": 7, "bytes": bytes});
        (self.events).push(event(category, name, 7, [start, time], work));
        (self.host, self.gpu) = (self.host + 4.0, start + time);
    }

    /// Each takes the host 10 us.
    pub fn operators(&mut self, count: usize, name: &str, time: f64) {
        for _ in 0..count {
            self.span("cpu_op", name, |it| {
                it.python(4.0);
                it.queue(["cudaLaunchKernel", "kernel", "k"], time, 0);
            });
        }
    }

    fn blocking_copy(&mut self, operator: &str, copy: &str, time: f64, bytes: u64) {
        self.span("cpu_op", operator, |it| {
            it.queue(["cudaMemcpyAsync", "gpu_memcpy", copy], time, bytes);
            it.span("cuda_runtime", "cudaStreamSynchronize", |it| {
                it.host = it.host.max(it.gpu);
            });
        });
    }

    pub fn item(&mut self) {
        self.blocking_copy("aten::item", "Memcpy DtoH (Device -> Pinned)", 2.0, 4);
    }

    pub fn upload(&mut self, time: f64) {
        let copy = "Memcpy HtoD (Pageable -> Device)";
        self.blocking_copy("aten::to", copy, time, 50_000_000);
    }

    /// A copy on another stream, which starts just before the next kernel.
    pub fn prefetch(&mut self, time: f64) {
        let (copy, start) = (
            "Memcpy HtoD (Pinned -> Device)",
            self.gpu.max(self.host) - 1.0,
        );
        let work = json!({"device": 0, "stream": 8, "bytes": 200_000_000});
        (self.events).push(event("gpu_memcpy", copy, 8, [start.max(0.0), time], work));
    }

    /// The host waits for a thread of gloo, whose range ends `late` after that.
    pub fn all_reduce(&mut self, time: f64, late: f64) {
        let span = [self.host, time + late];
        (self.events).push(event(
            "user_annotation",
            "gloo:all_reduce",
            10,
            span,
            json!({}),
        ));
        self.host += time;
    }

    /// 4 ms on the GPU.
    pub fn forward(&mut self) {
        self.operators(40, "aten::mm", 100.0);
    }

    /// 5 ms and 1 ms on the GPU.
    pub fn backward_and_update(&mut self) {
        self.operators(
            50,
            "autograd::engine::evaluate_function: MmBackward0",
            100.0,
        );
        self.range("Optimizer.step#SGD.step", |it| {
            it.operators(10, "aten::add_", 100.0);
        });
    }

    /// Gives the trace as `in`, and the nanoseconds that a step took after the first.
    pub fn run(steps: usize, step: impl Fn(&mut Self, usize)) -> (Folder, f64) {
        let (mut machine, mut ends) = (Self::default(), Vec::new());
        for index in 0..steps {
            step(&mut machine, index);
            ends.push(machine.host.max(machine.gpu));
        }
        let trace = json!({"traceEvents": machine.events});
        let ns = 1e3 * (ends[steps - 1] - ends[0]) / (steps - 1) as f64;
        (Folder::with("in", trace.to_string()), ns)
    }
}
