// The floor: CUPTI's records of concurrent kernels, counted and thrown away.
// The few declarations are our own, as CUPTI's headers need parts of the toolkit that pip lacks.

#include <dlfcn.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>

namespace {

constexpr uint32_t CONCURRENT_KERNEL = 10;
constexpr uint32_t FORCED = 1;
constexpr size_t BUFFER_BYTES = 1 << 20;

int (*next_record)(uint8_t *, size_t, uint32_t **);
int (*flush_all)(uint32_t);
std::atomic<uint64_t> kernels;

void on_request(uint8_t **buffer, size_t *size, size_t *most_records) {
    *buffer = static_cast<uint8_t *>(std::malloc(BUFFER_BYTES));
    *size = *buffer ? BUFFER_BYTES : 0;
    *most_records = 0;
}

void on_complete(void *, uint32_t, uint8_t *buffer, size_t, size_t used) {
    uint64_t count = 0;
    // A record starts with its kind.
    for (uint32_t *record = nullptr; used > 0 && next_record(buffer, used, &record) == 0;) {
        count += *record == CONCURRENT_KERNEL;
    }
    kernels += count;
    std::free(buffer);
}

template <typename Function> bool find(void *library, const char *name, Function *&function) {
    function = reinterpret_cast<Function *>(dlsym(library, name));
    return function != nullptr;
}

} // namespace

// Returns CUPTI's status, or -1 if `path` is not CUPTI.
extern "C" int floor_start(const char *path) {
    int (*register_buffers)(decltype(&on_request), decltype(&on_complete));
    int (*enable)(uint32_t);
    void *cupti = dlopen(path, RTLD_NOW);
    if (!cupti || !find(cupti, "cuptiActivityRegisterCallbacks", register_buffers) ||
        !find(cupti, "cuptiActivityEnable", enable) ||
        !find(cupti, "cuptiActivityGetNextRecord", next_record) ||
        !find(cupti, "cuptiActivityFlushAll", flush_all)) {
        return -1;
    }
    int status = register_buffers(on_request, on_complete);
    return status != 0 ? status : enable(CONCURRENT_KERNEL);
}

// The number of records since the last call. The GPU must be idle.
extern "C" uint64_t floor_take_count() {
    flush_all(FORCED);
    return kernels.exchange(0);
}
