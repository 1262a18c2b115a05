// A ROCTX library and an NVTX injection library in one. It appends each call to the file that
// RANGES_LOG names: its own path, the process, thread, time, call and payload, then the text. Tabs
// separate the fields, and a NUL ends the record.

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <string>

namespace {

int note(const char* call, const char* text = "", uint64_t payload = 0) {
    timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    static int log = open(getenv("RANGES_LOG"), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    Dl_info self;
    dladdr(&log, &self);
    std::string record = self.dli_fname;
    for (uint64_t number : {uint64_t(getpid()), uint64_t(gettid()), now.tv_sec * uint64_t(1e9) + now.tv_nsec})
        record += '\t' + std::to_string(number);
    record += '\t' + std::string(call) + '\t' + std::to_string(payload) + '\t' + text;
    if (write(log, record.c_str(), record.size() + 1) < 0) abort();
    return 0;
}

// NVTX's nvtxEventAttributes_t, version 2 and later.
struct Attributes {
    uint16_t version, size;
    uint32_t category;
    int32_t colour_type;
    uint32_t colour;
    int32_t payload_type, reserved;
    uint64_t payload;
    int32_t message_type;
    const char* message;
};

int push(const char* text) { return note("push", text); }
uint64_t start(const char* text) { return note("start", text); }
int pop() { return note("pop"); }

int push_with(const Attributes* range) {
    bool is_understood = range->size == sizeof *range && range->payload_type == 1 && range->message_type == 1;
    return is_understood ? note("push", range->message, range->payload) : note("malformed");
}

// A domain's handle is its name.
const char* create(const char* name) { return strdup(name); }
int push_in(const char* domain, const Attributes* range) { return note("enter", (domain + ("@" + std::string(range->message))).c_str()); }
int pop_in(const char* domain) { return note("leave", domain); }

}  // namespace

extern "C" {

int roctxRangePushA(const char* text) { return push(text); }
int roctxRangePop() { return pop(); }
int roctxProfilerPause(uint64_t thread) { return note("pause", "", thread); }
int roctxProfilerResume(uint64_t thread) { return note("resume", "", thread); }

// The numbers are those of nvtxTypes.h.
int InitializeInjectionNvtx2(const void* (*export_table)(uint32_t)) {
    constexpr unsigned CALLBACKS = 1, CORE = 1, START_A = 5, PUSH_EX = 8, PUSH_A = 9, POP = 11;
    constexpr unsigned DOMAINS = 5, PUSH_IN = 4, POP_IN = 5, CREATE_A = 12;
    struct Callbacks {
        size_t size;
        int (*functions_of)(unsigned module, void**** table, unsigned* size);
    };
    void*** slots;
    unsigned size;
    if (!static_cast<const Callbacks*>(export_table(CALLBACKS))->functions_of(CORE, &slots, &size)) return 0;
    *slots[START_A] = reinterpret_cast<void*>(start);
    *slots[PUSH_EX] = reinterpret_cast<void*>(push_with);
    *slots[PUSH_A] = reinterpret_cast<void*>(push);
    *slots[POP] = reinterpret_cast<void*>(pop);
    if (!static_cast<const Callbacks*>(export_table(CALLBACKS))->functions_of(DOMAINS, &slots, &size)) return 0;
    *slots[PUSH_IN] = reinterpret_cast<void*>(push_in);
    *slots[POP_IN] = reinterpret_cast<void*>(pop_in);
    *slots[CREATE_A] = reinterpret_cast<void*>(create);
    return 1;
}
}
