// A stand-in for the CUDA driver and CUPTI, so that the agent's GPU path runs without a GPU.
// FAKE_CUPTI picks a fault: old, busy, forgetful (every second kernel is lost), overflowing,
// graphless (no callbacks for graph nodes or modules), nameless (the driver cannot name a node's
// kernel), terminated (SIGTERM comes during the main thread's flush), or a driver function's name
// (no callback for that).
// As with CUPTI 13.0, it serves one subscriber and one pair of buffer callbacks. A kernel that is
// launched after an unload has the unloaded one's name in its record, and its own in the callback. A
// graph that is replayed while no work is recorded overwrites the ends in its last launch's records.

#include <dlfcn.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "layouts.h"

namespace {

enum Domain : uint32_t { kDriver = 1, kRuntime, kResource, kState = 6 };
enum Function : uint32_t {
  kLaunch = 2, kCopy, kFill, kBeginCapture, kEndCapture, kReplay, kAllocate, kFree, kUpdate, kAddNode,
  kInstantiate, kDecompress, kSynchronize, kCount
};
const char* const kFunctions[] = {
    "", "cuInit", "cuLaunchKernel", "cuMemcpyHtoD_v2", "cuMemsetD8_v2", "cuStreamBeginCapture_v2",
    "cuStreamEndCapture", "cuGraphLaunch", "cuMemAlloc_v2", "cuMemFree_v2", "cuGraphExecUpdate_v2",
    "cuGraphAddNode", "cuGraphInstantiateWithFlags", "cuMemBatchDecompressAsync", "cuStreamSynchronize"};
const char* const kRuntimeFunctions[] = {
    "", "", "cudaLaunchKernel", "cudaMemcpyAsync", "cudaMemsetAsync", "cudaStreamBeginCapture",
    "cudaStreamEndCapture", "cudaGraphLaunch", "cudaMalloc", "cudaFree", "cudaGraphExecUpdate",
    "cudaGraphAddNode", "cudaGraphInstantiate", "cudaMemBatchDecompressAsync", "cudaStreamSynchronize"};
constexpr uint32_t kModuleUnloading = 7, kSerialKernel = 3, kConcurrentKernel = 10, kIds = 32;
constexpr size_t kRecordBytes = 216;

// All that cuptiFinalize forgets.
struct {
  void (*on_call)(void*, uint32_t, uint32_t, const void*);
  void* first_argument;
  void (*on_request)(uint8_t**, size_t*, size_t*);
  void (*on_complete)(void*, uint32_t, uint8_t*, size_t, size_t);
  uint64_t (*clock)();
  bool enabled[8][kIds], kinds[64];
  uint8_t* buffer;
  size_t size, used;
  std::vector<Kernel*> timers;
} tool;
const char *last_name, *unloaded_name;
uint32_t last_correlation;
uint64_t callbacks;
bool has_started;
thread_local uint32_t current_stream = 7;
thread_local bool skips_runtime;
std::recursive_mutex mutex;

bool fault(const char* name) {
  const char* chosen = getenv("FAKE_CUPTI");
  return chosen && std::string(chosen) == name;
}

uint64_t now() {
  timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return tool.clock ? tool.clock() : time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

void notify(Domain domain, uint32_t id, const void* data) {
  if (tool.enabled[domain][id]) ++callbacks, tool.on_call(tool.first_argument, domain, id, data);
}

// A call of the runtime, which calls the driver, which does `work`.
template <typename Work>
void call(Function id, Work work, std::vector<const void*> arguments = {}, int result = 0,
          const char* symbol = nullptr) {
  std::lock_guard lock(mutex);
  const uint32_t correlation = ++last_correlation;
  const auto pass = [&](Domain domain, uint32_t site) {
    const char* name = (domain == kDriver ? kFunctions : kRuntimeFunctions)[id];
    CallbackData data{site, name, arguments.data(), &result, symbol, nullptr, 1, nullptr, correlation};
    notify(domain, id, &data);
  };
  if (!skips_runtime) pass(kRuntime, 0);
  pass(kDriver, 0);
  if (result == 0) work();
  pass(kDriver, 1);
  if (!std::exchange(skips_runtime, false)) pass(kRuntime, 1);
}

int enable_domain(bool on, uint32_t domain) {
  for (bool& each : tool.enabled[domain]) each = on;
  return 0;
}

void flush() {
  if (tool.buffer) tool.on_complete(nullptr, 0, tool.buffer, tool.size, tool.used);
  tool.buffer = nullptr;
  tool.used = 0;
  tool.timers.clear();
}

template <typename Record>
void report(Record record, uint32_t correlation) {
  if (record.kind == kConcurrentKernel && tool.kinds[kSerialKernel]) record.kind = kSerialKernel;
  if (!tool.kinds[record.kind]) return;
  if (tool.used + kRecordBytes > tool.size) flush();
  size_t most;
  if (!tool.buffer) tool.on_request(&tool.buffer, &tool.size, &most);
  record.correlation = correlation;
  memset(tool.buffer + tool.used, 0, kRecordBytes);
  memcpy(tool.buffer + tool.used, &record, sizeof record);
  tool.used += kRecordBytes;
}

template <typename Record>
void execute(Record record, uint32_t correlation = last_correlation) {
  record.stream = current_stream;
  record.start = now();
  record.end = record.start + 1000;
  report(record, correlation);
}

void memory(Function id, uint64_t address, uint64_t bytes) {
  Memory record{};
  record.operation = id == kAllocate ? 1 : 2;
  record.address = address, record.bytes = bytes, record.time = now();
  call(id, [&] { report(record, last_correlation); });
}

}  // namespace

#include "graphs.h"

extern "C" {

void fake_init() {
  has_started = true;
  const char* path = getenv("CUDA_INJECTION64_PATH");
  if (void* agent = path ? dlopen(path, RTLD_NOW) : nullptr) {
    reinterpret_cast<int (*)()>(dlsym(agent, "InitializeInjection"))();
  }
}

void fake_launch(const char* name, int result) {
  static int launches;
  last_name = strdup(name);
  const Node node{0, kKernelNode, last_name, unloaded_name ? unloaded_name : last_name};
  const auto work = [&] {
    if (!(fault("forgetful") && ++launches % 2)) submit(node);
  };
  call(kLaunch, work, {last_name}, result, name);
}

// Unloads the kernel that was launched last.
void fake_unload() {
  const ResourceData data{};
  notify(kResource, kModuleUnloading, &data);
  unloaded_name = last_name;
}

void fake_copy() { call(kCopy, [] { submit({0, kCopyNode}); }, std::vector<const void*>(4)); }

// `direction` is the same for the runtime and for CUPTI's first two. The record may come during the call.
void fake_transfer(uint8_t direction, uint8_t source, uint8_t destination, int is_prompt) {
  const auto work = [&] {
    execute(Transfer{kCopyNode, direction == 3 ? uint8_t{8} : direction, source, destination});
    if (is_prompt) flush();
  };
  call(kCopy, work, {nullptr, nullptr, nullptr, reinterpret_cast<void*>(direction)});
}

void fake_synchronize(int through_runtime) {
  skips_runtime = !through_runtime;
  call(kSynchronize, [] { usleep(2000); });
}

void fake_fill() { call(kFill, [] { submit({0, kFillNode}); }); }
// Work from a function that optrace does not watch.
void fake_decompress() { call(kDecompress, [] { submit({0, kKernelNode, "", "decompress"}); }); }
void fake_allocate(uint64_t address, uint64_t bytes) { memory(kAllocate, address, bytes); }
void fake_free(uint64_t address, uint64_t bytes) { memory(kFree, address, bytes); }
void fake_set_stream(uint32_t stream) { current_stream = stream; }

// CUPTI shuts down, after a fatal error or behind the back of whoever watches cuptiFinalize.
void fake_shut_down(int has_failed) {
  std::lock_guard lock(mutex);
  const StateData data{999, "the hardware is on fire"};
  flush();
  if (has_failed) notify(kState, 1, &data);
  tool = {};
}

// How many times the tool has been called back.
uint64_t fake_callbacks() { return callbacks; }
// Whether the tool hears of launches, or gets their records.
int fake_is_tracing() { return tool.enabled[kDriver][kLaunch] || tool.kinds[kConcurrentKernel]; }

// Where this library is preloaded, Kineto believes that there is a GPU.
int cudaGetDeviceCount(int* count) { return *count = 1, 0; }
// A function that this library has when it is loaded as libcuda.so.1.
int cuLaunchKernel() { return 1; }
int cuCtxGetCurrent(void** context) { return *context = &tool, has_started ? 0 : 3; }
int cuDeviceGetName(char* name, int, int device) { return device ? 1 : (strcpy(name, "Fake GPU"), 0); }
int cuDeviceGetUuid_v2(uint8_t* uuid, int) { return memset(uuid, 0x0a, 16), 0; }
// A function's handle is its name, and only a gemm has a stack frame.
int cuFuncGetAttribute(int* value, int, const char* function) { return *value = strstr(function, "gemm") ? 64 : 0, 0; }
int cuStreamCreate(void**, unsigned) { return 0; }
int cuMemAlloc_v2(uint64_t* address, size_t bytes) { return skips_runtime = true, memory(kAllocate, *address = 64, bytes), 0; }
// Tracing makes it slower by 20 microseconds.
int cuMemsetD8Async() {
  for (const uint64_t start = now(); tool.kinds[kFillNode] && now() < start + 20'000;) {}
  return skips_runtime = true, fake_fill(), 0;
}

int cuptiGetVersion(uint32_t* version) { return *version = fault("old") ? 17 : 130001, 0; }
int cuptiGetResultString(int, const char** text) { return *text = "CUPTI_ERROR_FAKE", 0; }
int cuptiGetCallbackName(uint32_t domain, uint32_t id, const char** name) { return domain <= kRuntime && id < kCount ? (*name = (domain == kDriver ? kFunctions : kRuntimeFunctions)[id], 0) : 1; }
int cuptiGetGraphNodeId(const Node* node, uint64_t* id) { return *id = node->id, 0; }
int cuptiGetTimestamp(uint64_t* time) { return *time = now(), 0; }
int cuptiActivityRegisterTimestampCallback(decltype(tool.clock) clock) { return tool.clock = clock, 0; }
int cuptiActivityDisable(uint32_t kind) { return tool.kinds[kind] = false, 0; }
int cuptiFinalize() { return tool = {}, 0; }
int cuptiPCSamplingEnable(void*) { return tool.kinds[kConcurrentKernel] ? 14 : 0; }

// Only the real library does anything in these.
#define ACCEPT(name) int name() { return 0; }
ACCEPT(cuptiPCSamplingDisable) ACCEPT(cuptiActivityRegisterCallbacks_v2) ACCEPT(cuptiActivitySetAttribute)
ACCEPT(cuptiActivityEnableRuntimeApi) ACCEPT(cuptiActivityEnableDriverApi)
ACCEPT(cuptiActivityPushExternalCorrelationId) ACCEPT(cuptiActivityPopExternalCorrelationId)

int cuptiSubscribe(void** handle, decltype(tool.on_call) callback, void* first_argument) {
  if (tool.on_call || fault("busy")) return 39;
  return *handle = &tool, tool.on_call = callback, tool.first_argument = first_argument, 0;
}

int cuptiUnsubscribe(void* handle) {
  if (handle != &tool) return 1;
  memset(tool.enabled, 0, sizeof tool.enabled);
  return tool.on_call = nullptr, 0;
}

int cuptiActivityEnable(uint32_t kind) {
  const bool is_kernel = kind == kSerialKernel || kind == kConcurrentKernel;
  if (is_kernel && tool.kinds[kSerialKernel + kConcurrentKernel - kind]) return 14;
  return tool.kinds[kind] = true, 0;
}

int cuptiEnableCallback(uint32_t on, void*, uint32_t domain, uint32_t id) {
  if (id == 0) return on ? 0 : enable_domain(false, domain);
  if (id >= kIds || (domain == kDriver && id < kCount && fault(kFunctions[id]))) return 1;
  return domain == kResource && fault("graphless") ? 1 : (tool.enabled[domain][id] = on, 0);
}

int cuptiGetCallbackState(uint32_t* on, void*, uint32_t domain, uint32_t id) {
  return *on = tool.enabled[domain][id], 0;
}

int cuptiEnableDomain(uint32_t on, void*, uint32_t domain) { return enable_domain(on, domain); }

int cuptiActivityGetNumDroppedRecords(void*, uint32_t, size_t* count) {
  static size_t untold = fault("overflowing") ? 5 : 0;
  *count = untold;
  untold = 0;
  return 0;
}

int cuptiActivityRegisterCallbacks(decltype(tool.on_request) request, decltype(tool.on_complete) complete) {
  return tool.on_request = request, tool.on_complete = complete, 0;
}

int cuptiActivityFlushAll(uint32_t) {
  // On a busy GPU, a flush can take longer than a handler would wait.
  static bool is_first = true;
  if (fault("terminated") && gettid() == getpid() && std::exchange(is_first, false)) {
    kill(getpid(), SIGTERM);
    sleep(6);
  }
  std::lock_guard lock(mutex);
  return tool.on_complete ? (flush(), 0) : 7;
}

int cuptiActivityGetNextRecord(uint8_t* start, size_t valid, uint8_t** record) {
  *record = *record ? *record + kRecordBytes : start;
  return *record < start + valid ? 0 : 12;
}
}
