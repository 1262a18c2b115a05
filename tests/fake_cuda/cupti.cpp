// A stand-in for the CUDA driver and CUPTI, so that the agent's GPU path runs without a GPU.
// FAKE_CUPTI picks a fault: old, busy, forgetful (every second kernel is lost), overflowing,
// graphless (no callbacks for graph nodes or modules), or a driver function's name (none for that).
// As with CUPTI 13.0, a kernel that is launched after an unload has the unloaded one's name in its
// record, and its own in the callback.

#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string>
#include <vector>

namespace {

struct Kernel {
  uint32_t kind = 10;
  uint8_t cache, shared_config;
  uint16_t registers = 32;
  uint32_t cache_requested, cache_executed;
  uint64_t start, end, completed;
  uint32_t device = 0, context = 1, stream = 7;
  int32_t grid[3] = {2, 3, 1}, block[3] = {128, 1, 1}, static_shared = 16, dynamic_shared = 48;
  uint32_t local_per_thread = 8, local_total, correlation;
  int64_t grid_id;
  const char* name;
  void* reserved;
  uint64_t queued, submitted;
  uint8_t launch_type, carveout_requested, carveout, padding;
  uint32_t shared_executed;
  uint64_t node;
};

struct Memory {
  uint32_t kind = 49, operation, memory_kind = 3, correlation;
  uint64_t address, bytes, time, counter;
  uint32_t process, device = 0, context = 1, stream;
};

struct Transfer {
  uint32_t kind;
  uint8_t direction = 1, source, destination, flags;
  uint64_t bytes = 64, start, end;
  uint32_t device = 0, context = 1, stream = 7, correlation;
  uint32_t runtime_correlation, padding;
  void* reserved;
  uint64_t node;
};

struct GraphData {
  void *graph, *original_graph;
  const uint64_t *node, *original_node;  // a node's handle points at its id
};

struct ResourceData {
  void *context, *stream;
  const GraphData* descriptor;
};

struct CallbackData {
  uint32_t site;
  const char* function;
  const void* parameters;
  const int* result;
  const char* symbol;
  void* context;
  uint32_t context_id;
  uint64_t* correlation_data;
  uint32_t correlation;
};

enum Domain : uint32_t { kDriver = 1, kRuntime, kResource };
enum Function : uint32_t {
  kLaunch = 2, kCopy, kFill, kBeginCapture, kEndCapture, kReplay, kAllocate, kFree, kUpdate, kAddNode, kCount
};
const char* const kFunctions[] = {
    "", "cuInit", "cuLaunchKernel", "cuMemcpyHtoD_v2", "cuMemsetD8_v2", "cuStreamBeginCapture_v2",
    "cuStreamEndCapture", "cuGraphLaunch", "cuMemAlloc_v2", "cuMemFree_v2", "cuGraphExecUpdate_v2",
    "cuGraphAddKernelNode_v2"};
const char* const kRuntimeFunctions[] = {
    "", "", "cudaLaunchKernel", "cudaMemcpyAsync", "cudaMemsetAsync", "cudaStreamBeginCapture",
    "cudaStreamEndCapture", "cudaGraphLaunch", "cudaMalloc", "cudaFree", "cudaGraphExecUpdate",
    "cudaGraphAddKernelNode"};
constexpr uint32_t kModuleUnloading = 7, kNodeCreated = 13, kNodeCloned = 20;
constexpr size_t kRecordBytes = 216;

void (*on_call)(void*, uint32_t, uint32_t, const void*);
void (*on_request)(uint8_t**, size_t*, size_t*);
void (*on_complete)(void*, uint32_t, uint8_t*, size_t, size_t);
uint64_t (*now)();
bool enabled[4][32], kinds[64], capturing;
uint8_t* buffer;
size_t size, used;
const char *last_name, *unloaded_name;
uint32_t last_correlation;
uint64_t last_node, callbacks;
thread_local uint32_t current_stream = 7;
std::vector<Kernel> graph_kernels;
std::vector<Transfer> graph_transfers;
std::mutex mutex;

bool fault(const char* name) {
  const char* chosen = getenv("FAKE_CUPTI");
  return chosen && std::string(chosen) == name;
}

void notify(Domain domain, uint32_t id, const void* data) {
  if (enabled[domain][id]) ++callbacks, on_call(nullptr, domain, id, data);
}

// A call of the runtime, which calls the driver, which does `work`.
template <typename Work>
void call(Function id, int result, Work work, const char* symbol = nullptr) {
  std::lock_guard<std::mutex> lock(mutex);
  ++last_correlation;
  const auto pass = [&](Domain domain, uint32_t site) {
    const char* name = (domain == kDriver ? kFunctions : kRuntimeFunctions)[id];
    CallbackData data{site, name, nullptr, &result, symbol, nullptr, 1, nullptr, last_correlation};
    notify(domain, id, &data);
  };
  pass(kRuntime, 0), pass(kDriver, 0);
  if (result == 0) work();
  pass(kDriver, 1), pass(kRuntime, 1);
}

void flush() {
  if (buffer) on_complete(nullptr, 0, buffer, size, used);
  buffer = nullptr;
  used = 0;
}

template <typename Record>
void report(Record record) {
  if (!kinds[record.kind]) return;
  if (used + kRecordBytes > size) flush();
  size_t most;
  if (!buffer) on_request(&buffer, &size, &most);
  record.correlation = last_correlation;
  memcpy(buffer + used, &record, sizeof record);
  used += kRecordBytes;
}

template <typename Record>
void execute(Record record) {
  record.stream = current_stream;
  record.start = now ? now() : 0;
  record.end = record.start + 1000;
  report(record);
}

// Makes a node, as a copy of `original` unless that is 0.
uint64_t new_node(uint64_t original) {
  const uint64_t node = ++last_node << 32;
  const GraphData graph{nullptr, nullptr, &node, original ? &original : nullptr};
  const ResourceData data{nullptr, nullptr, &graph};
  notify(kResource, kNodeCreated, &data);
  if (original) notify(kResource, kNodeCloned, &data);
  return node;
}

template <typename Record>
void submit(Record record, std::vector<Record>& graph) {
  if (!capturing) return execute(record);
  record.node = new_node(0);
  graph.push_back(record);
}

void memory(Function id, uint64_t address, uint64_t bytes) {
  Memory record{};
  record.operation = id == kAllocate ? 1 : 2;
  record.address = address, record.bytes = bytes, record.time = now();
  call(id, 0, [&] { report(record); });
}

}  // namespace

extern "C" {

void fake_init() {
  if (void* tool = dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW)) {
    reinterpret_cast<int (*)()>(dlsym(tool, "InitializeInjection"))();
  }
}

void fake_launch(const char* name, int result) {
  static int launches;
  Kernel kernel{};
  last_name = strdup(name);
  kernel.name = unloaded_name ? unloaded_name : last_name;
  call(kLaunch, result, [&] {
    if (!(fault("forgetful") && ++launches % 2)) submit(kernel, graph_kernels);
  }, name);
}

// Unloads the kernel that was launched last.
void fake_unload() {
  const ResourceData data{};
  notify(kResource, kModuleUnloading, &data);
  unloaded_name = last_name;
}

// Puts a kernel in the graph without a launch.
void fake_add_node() {
  Kernel kernel{};
  kernel.name = unloaded_name;
  call(kAddNode, 0, [&] { kernel.node = new_node(0), graph_kernels.push_back(kernel); });
}

// Gives every kernel node another kernel.
void fake_update_graph(const char* name) {
  call(kUpdate, 0, [&] {
    for (auto& kernel : graph_kernels) kernel.name = strdup(name);
  });
}

void fake_copy() { call(kCopy, 0, [] { submit(Transfer{1}, graph_transfers); }); }
void fake_fill() { call(kFill, 0, [] { submit(Transfer{2}, graph_transfers); }); }
void fake_allocate(uint64_t address, uint64_t bytes) { memory(kAllocate, address, bytes); }
void fake_free(uint64_t address, uint64_t bytes) { memory(kFree, address, bytes); }
void fake_set_stream(uint32_t stream) { current_stream = stream; }
void fake_begin_capture() { call(kBeginCapture, 0, [] { capturing = true; }); }

// It also instantiates the graph, which copies its nodes.
void fake_end_capture() {
  call(kEndCapture, 0, [] { capturing = false; });
  for (auto& kernel : graph_kernels) kernel.node = new_node(kernel.node);
  for (auto& transfer : graph_transfers) transfer.node = new_node(transfer.node);
}

void fake_replay() {
  call(kReplay, 0, [] {
    for (const auto& kernel : graph_kernels) execute(kernel);
    for (const auto& transfer : graph_transfers) execute(transfer);
  });
}

// How many times the tool has been called back.
uint64_t fake_callbacks() { return callbacks; }
int fake_has_subscriber() { return on_call != nullptr; }

// The one function that this library has when it is loaded as libcuda.so.1.
int cuLaunchKernel() { return 1; }

int cuptiGetVersion(uint32_t* version) { return *version = fault("old") ? 17 : 130001, 0; }
int cuptiGetResultString(int, const char** text) { return *text = "CUPTI_ERROR_FAKE", 0; }
int cuptiSubscribe(void**, decltype(on_call) callback, void*) { return on_call = callback, fault("busy") ? 39 : 0; }
int cuptiGetCallbackName(uint32_t, uint32_t id, const char** name) { return id < kCount ? (*name = kFunctions[id], 0) : 1; }
int cuptiGetGraphNodeId(const uint64_t* node, uint64_t* id) { return *id = *node, 0; }
int cuptiActivityRegisterTimestampCallback(decltype(now) clock) { return now = clock, 0; }
int cuptiActivityEnable(uint32_t kind) { return kinds[kind] = true, 0; }
int cuptiActivityDisable(uint32_t kind) { return kinds[kind] = false, 0; }

int cuptiEnableCallback(uint32_t on, void*, uint32_t domain, uint32_t id) {
  if (domain == kDriver && fault(kFunctions[id])) return 1;
  return domain == kResource && fault("graphless") ? 1 : (enabled[domain][id] = on, 0);
}

int cuptiEnableDomain(uint32_t on, void*, uint32_t domain) {
  for (bool& each : enabled[domain]) each = on;
  return 0;
}

int cuptiActivityGetNumDroppedRecords(void*, uint32_t, size_t* count) {
  static size_t untold = fault("overflowing") ? 5 : 0;
  *count = untold;
  untold = 0;
  return 0;
}

int cuptiActivityRegisterCallbacks(decltype(on_request) request, decltype(on_complete) complete) {
  on_request = request;
  on_complete = complete;
  return 0;
}

int cuptiActivityFlushAll(uint32_t) {
  std::lock_guard<std::mutex> lock(mutex);
  return flush(), 0;
}

int cuptiActivityGetNextRecord(uint8_t* start, size_t valid, uint8_t** record) {
  *record = *record ? *record + kRecordBytes : start;
  return *record < start + valid ? 0 : 12;
}
}
