// Stands in for librocprofiler-sdk-roctx.so.

#include <atomic>

#include "tool.h"

static thread_local int depth;
static std::atomic<uint64_t> last_range;

extern "C" {

int roctxRangePushA(const char* text) {
    if (standin_push) standin_push(text);
    return depth++;
}

int roctxRangePop() {
    if (standin_pop) standin_pop();
    return depth == 0 ? -1 : --depth;
}

void roctxMarkA(const char* text) {
    if (standin_mark) standin_mark(text);
}

uint64_t roctxRangeStartA(const char* text) {
    uint64_t range = ++last_range;
    if (standin_start) standin_start(range, text);
    return range;
}

void roctxRangeStop(uint64_t range) {
    if (standin_stop) standin_stop(range);
}

int roctxProfilerPause(uint64_t) {
    if (standin_collect) standin_collect(false);
    return 0;
}

int roctxProfilerResume(uint64_t) {
    if (standin_collect) standin_collect(true);
    return 0;
}
}
