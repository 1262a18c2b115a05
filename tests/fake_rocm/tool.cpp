// Stands in for rocprofv3's tool library and for HIP. It numbers ranges, calls and GPU work as
// rocprofiler-sdk does, and spools one JSON object for each.

#include "tool.h"

#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <cxxabi.h>
#include <map>
#include <mutex>
#include <vector>

#include "process.h"

using std::string;

namespace {

constexpr int NO_DEVICE = 100;
constexpr uint64_t LATENCY_NS = 50000, COPY_NS = 500;
enum Direction { HOST_TO_DEVICE = 1, DEVICE_TO_HOST, DEVICE_TO_DEVICE };

struct Call {
    const char* kind;
    string name, text;
    uint64_t id, parent, start;
    pid_t thread;
};

struct Tool {
    string release = setting("STANDIN_RELEASE"), fault = setting("FAKE_ROCM_FAULT");
    string automatic = setting("FAKE_ROCM_KERNELS"), queues = setting("GPU_MAX_HW_QUEUES");
    string warnings = setting("STANDIN_WARNINGS"), refusal = setting("STANDIN_REFUSAL");
    bool markers = setting("ROCPROF_MARKER_API_TRACE") == "1";
    bool kernels = setting("ROCPROF_KERNEL_TRACE") == "1";
    bool copies = setting("ROCPROF_MEMORY_COPY_TRACE") == "1";
    bool hip = setting("ROCPROF_HIP_RUNTIME_API_TRACE") == "1";
    bool counters = setting("ROCPROF_COUNTER_COLLECTION") == "1";
    bool ranges_keep_ids = release != "6.4";
    std::atomic<bool> on{setting("ROCPROF_SELECTED_REGIONS") != "1"}, has_dispatched{};
    std::atomic<uint64_t> last_id{}, last_dispatch{}, waiting{}, gpu_free_at{};
    std::mutex lock;
    std::map<uint64_t, Call> started;
};

// Neither this nor `thread()` is destroyed, as ROCTX may be called at exit.
Tool& tool() {
    static Tool* tool = new Tool;
    if (tool->fault == "clash") {
        log_line('F', "rocprofiler-register: another copy of the ROCm runtime is already loaded");
        abort();
    }
    return *tool;
}

[[gnu::constructor]] void read_settings_before_the_program_changes_them() {
    if (setting("FAKE_ROCM_FAULT") != "clash") tool();
}

struct Thread {
    std::vector<uint64_t> ids;
    std::vector<Call> pushed;
};

Thread& thread() {
    static thread_local Thread* thread = new Thread;
    return *thread;
}

uint64_t now() {
    timespec time;
    clock_gettime(CLOCK_BOOTTIME, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

string field(const char* key, uint64_t value) {
    return string(",\"") + key + "\":" + std::to_string(value);
}

string field(const char* key, const string& value) {
    string json = string(",\"") + key + "\":\"";
    for (unsigned char byte : value) {
        char escape[8];
        snprintf(escape, sizeof escape, "\\u%04x", byte);
        json += byte < 32 || byte == '"' || byte == '\\' ? string(escape) : string(1, byte);
    }
    return json + '"';
}

void record(const char* kind, pid_t thread, uint64_t id, uint64_t start, uint64_t end, const string& rest) {
    spool(string("{\"kind\":\"") + kind + '"' + field("tid", thread) + field("id", id) +
          field("start", start) + field("end", end) + rest + "}\n");
}

Call enter(const char* kind, const string& name, const string& text = "") {
    auto& ids = thread().ids;
    Call call{kind, name, text, ++tool().last_id, ids.empty() ? 0 : ids.back(), now(), gettid()};
    ids.push_back(call.id);
    return call;
}

// Whatever is on top goes, even if it is not the id of what is ending.
void drop_id() {
    if (!thread().ids.empty()) thread().ids.pop_back();
}

void record(const Call& call, uint64_t end) {
    record(call.kind, call.thread, call.id, call.start, end,
           field("parent", call.parent) + field("name", call.name) + field("text", call.text));
}

void leave(const Call& call) {
    drop_id();
    record(call, std::max(now(), call.start + 1));
}

Call open_range(const char* name, const char* text) {
    Call range = enter("marker", name, text);
    if (!tool().ranges_keep_ids) drop_id();
    return range;
}

void close_range(const Call& range) {
    if (!tool().ranges_keep_ids) thread().ids.push_back(++tool().last_id);
    leave(range);
}

// Before ROCm 7, the call that ends a range is traced as a call of its own.
bool hears_endings() { return tool().ranges_keep_ids || tool().on; }

void queue(const char* kind, uint64_t ns, const string& rest) {
    uint64_t free_at = tool().gpu_free_at, start;
    do start = std::max(free_at, now() + LATENCY_NS);
    while (!tool().gpu_free_at.compare_exchange_weak(free_at, start + ns));
    uint64_t id = thread().ids.empty() ? ++tool().last_id : thread().ids.back();
    record(kind, gettid(), id, start, start + ns, rest);
}

string demangled(const string& symbol) {
    if (symbol.rfind("_Z", 0) != 0) return symbol;
    char* text = abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr);
    string name = text ? text : symbol;
    free(text);
    return name;
}

std::vector<string> split(const string& text, char separator) {
    std::vector<string> parts;
    for (size_t at = 0, end; at < text.size(); at = end + 1) {
        end = std::min(text.find(separator, at), text.size());
        parts.push_back(text.substr(at, end - at));
    }
    return parts;
}

void dispatch(string symbol, uint64_t ns) {
    Tool& t = tool();
    bool traced = t.kernels && t.on, counted = t.counters && (t.on || t.release == "7.0");
    if (counted && !t.has_dispatched.exchange(true)) {
        for (const string& warning : split(t.warnings, '\n')) log_line('W', warning);
        if (!t.refusal.empty()) {
            log_line('F', t.refusal);
            abort();
        }
    }
    if (counted && symbol.find("waits") != string::npos && t.waiting++ > 0 && t.queues != "1") {
        log_line('F', "hangs: another rank has started another collective first");
        _exit(124);
    }
    if (!traced && !counted) return;
    if (symbol.size() > 3 && symbol.substr(symbol.size() - 3) == ".kd") symbol.resize(symbol.size() - 3);
    queue("dispatch", ns,
          field("number", ++t.last_dispatch) + field("name", demangled(symbol)) +
              field("text", symbol + ".kd") + field("traced", traced) + field("counted", counted));
}

template <typename Work>
int hip_call(const char* name, Work work) {
    bool traced = tool().hip && tool().on, has_gpu = tool().fault != "no-gpu";
    Call call = traced ? enter("hip", name) : Call{};
    if (has_gpu) work();
    if (traced) leave(call);
    return has_gpu ? 0 : NO_DEVICE;
}

}  // namespace

extern "C" int fake_hip_launch(const char* symbol, unsigned ns) {
    return hip_call("hipLaunchKernel", [&] { dispatch(symbol, ns); });
}

extern "C" int fake_hip_graph_launch(const char* symbol) {
    return hip_call("hipGraphLaunch", [&] { dispatch(symbol, 1000); });
}

extern "C" int fake_hip_synchronize() {
    return hip_call("hipStreamSynchronize", [] {});
}

extern "C" int fake_hip_fill(unsigned) {
    return hip_call("hipMemsetAsync", [] { dispatch("__amd_rocclr_fillBufferAligned", COPY_NS); });
}

extern "C" int fake_hip_copy(int direction, unsigned bytes) {
    return hip_call("hipMemcpyAsync", [&] {
        if (direction == DEVICE_TO_DEVICE) return dispatch("__amd_rocclr_copyBuffer", COPY_NS);
        string name = direction == HOST_TO_DEVICE ? "HOST_TO_DEVICE" : "DEVICE_TO_HOST";
        if (tool().copies && tool().on)
            queue("copy", COPY_NS, field("name", "MEMORY_COPY_" + name) + field("size", bytes));
    });
}

// `aten::mm` gives the symbol of `aten_mm_kernel(float*)`.
static string symbol_for(const string& frame) {
    string name;
    for (unsigned char letter : frame + "_kernel")
        if (isalnum(letter))
            name += letter;
        else if (name.empty() || name.back() != '_')
            name += '_';
    return "_Z" + std::to_string(name.size()) + name + "Pf";
}

// Does what FAKE_ROCM_KERNELS, a list of `GLOB[=WORK[/NS]]`, asks for the marker's last frame.
static void work_for(const string& marker) {
    string path = marker.substr(0, marker.find(":#")), frame = path.substr(path.rfind('/') + 1);
    for (const string& rule : split(tool().automatic, ',')) {
        auto sides = split(rule, '=');
        if (sides.empty() || fnmatch(sides[0].c_str(), frame.c_str(), 0)) continue;
        auto work = split(sides.size() > 1 ? sides[1] : "", '/');
        string what = work.empty() || work[0].empty() ? symbol_for(frame) : work[0];
        if (what == "@fill")
            fake_hip_fill(1024);
        else if (what == "@h2d")
            fake_hip_copy(HOST_TO_DEVICE, 1024);
        else if (what == "@d2h")
            fake_hip_copy(DEVICE_TO_HOST, 1024);
        else if (what == "@copy")
            fake_hip_copy(DEVICE_TO_DEVICE, 1024);
        else
            fake_hip_launch(what.c_str(), work.size() > 1 ? std::stoul(work[1]) : 1000);
    }
}

void standin_push(const char* text) {
    if (tool().markers && tool().on) thread().pushed.push_back(open_range("roctxThreadRangeA", text));
    work_for(text);
}

// As in AMD's code, the pop of a range that was pushed during a pause ends an outer one.
void standin_pop() {
    auto& pushed = thread().pushed;
    if (pushed.empty() || !hears_endings()) return;
    close_range(pushed.back());
    pushed.pop_back();
}

void standin_mark(const char* text) {
    if (!tool().markers || !tool().on) return;
    Call mark = enter("marker", "roctxMarkA", text);
    drop_id();
    record(mark, mark.start);
}

void standin_start(uint64_t range, const char* text) {
    if (!tool().markers || !tool().on) return;
    std::lock_guard guard(tool().lock);
    tool().started.emplace(range, open_range("roctxProcessRangeA", text));
}

void standin_stop(uint64_t range) {
    std::lock_guard guard(tool().lock);
    if (!hears_endings()) return;
    if (auto found = tool().started.extract(range)) close_range(found.mapped());
}

void standin_collect(bool on) {
    if (!tool().markers) return;
    Call call = enter("control", on ? "roctxProfilerResume" : "roctxProfilerPause");
    tool().on = on;
    leave(call);
}
