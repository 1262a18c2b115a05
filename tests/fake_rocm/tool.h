// What the stand-in's ROCTX library tells its tool library. The functions are weak, as ROCTX also
// works with no tool.
#pragma once

#include <cstdint>

extern "C" {
[[gnu::weak]] void standin_push(const char* text);
[[gnu::weak]] void standin_pop();
[[gnu::weak]] void standin_mark(const char* text);
[[gnu::weak]] void standin_start(uint64_t range, const char* text);
[[gnu::weak]] void standin_stop(uint64_t range);
[[gnu::weak]] void standin_collect(bool on);
}
