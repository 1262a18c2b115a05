// A stand-in for the CUDA driver and CUPTI, so that the agent's GPU path runs without a GPU.
// FAKE_CUPTI picks a fault: old, busy, forgetful (every second kernel is lost) or overflowing.

#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string>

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
};

struct Transfer {
  uint32_t kind;
  uint8_t direction = 1, source, destination, flags;
  uint64_t bytes = 64, start, end;
  uint32_t device = 0, context = 1, stream = 7, correlation;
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

const char* const kFunctions[] = {"", "cuInit", "cuLaunchKernel", "cuMemcpyHtoD_v2", "cuMemsetD8_v2"};
constexpr size_t kRecordBytes = 216;

void (*on_call)(void*, uint32_t, uint32_t, const CallbackData*);
void (*on_request)(uint8_t**, size_t*, size_t*);
void (*on_complete)(void*, uint32_t, uint8_t*, size_t, size_t);
uint64_t (*now)();
bool enabled[5], recording;
uint8_t* buffer;
size_t size, used;
uint32_t last_correlation;
std::mutex mutex;

bool fault(const char* name) {
  const char* chosen = getenv("FAKE_CUPTI");
  return chosen && std::string(chosen) == name;
}

template <typename Record>
void call(uint32_t id, Record record, int result, bool reported) {
  std::lock_guard<std::mutex> lock(mutex);
  record.correlation = ++last_correlation;
  for (uint32_t site = 0; site < 2 && enabled[id]; ++site) {
    CallbackData data{site, kFunctions[id], nullptr, &result, nullptr, nullptr, 1, nullptr, record.correlation};
    on_call(nullptr, 1, id, &data);
  }
  if (!recording || !reported) return;
  size_t most;
  if (!buffer) on_request(&buffer, &size, &most);
  record.start = now();
  record.end = record.start + 1000;
  memcpy(buffer + used, &record, sizeof record);
  used += kRecordBytes;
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
  kernel.name = strdup(name);
  call(2, kernel, result, result == 0 && !(fault("forgetful") && ++launches % 2));
}

void fake_copy() { call(3, Transfer{1}, 0, true); }
void fake_fill() { call(4, Transfer{2}, 0, true); }

int cuptiGetVersion(uint32_t* version) { return *version = fault("old") ? 17 : 130001, 0; }
int cuptiGetResultString(int, const char** text) { return *text = "CUPTI_ERROR_FAKE", 0; }
int cuptiSubscribe(void**, decltype(on_call) callback, void*) { return on_call = callback, fault("busy") ? 39 : 0; }
int cuptiGetCallbackName(uint32_t, uint32_t id, const char** name) { return id < 5 ? (*name = kFunctions[id], 0) : 1; }
int cuptiEnableCallback(uint32_t on, void*, uint32_t, uint32_t id) { return enabled[id] = on, 0; }
int cuptiActivityRegisterTimestampCallback(decltype(now) clock) { return now = clock, 0; }
int cuptiActivityEnable(uint32_t) { return recording = true, 0; }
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
  if (buffer) on_complete(nullptr, 0, buffer, size, used);
  buffer = nullptr;
  used = 0;
  return 0;
}

int cuptiActivityGetNextRecord(uint8_t* start, size_t valid, uint8_t** record) {
  *record = *record ? *record + kRecordBytes : start;
  return *record < start + valid ? 0 : 12;
}
}
