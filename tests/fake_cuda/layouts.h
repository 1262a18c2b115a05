// The leading fields of the records and callback data that CUPTI hands out.

#pragma once

#include <cstddef>
#include <cstdint>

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
  const void *node, *original_node;
};

struct ResourceData {
  void *context, *stream;
  const void* descriptor;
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

struct StateData {
  int result;
  const char* message;
};
