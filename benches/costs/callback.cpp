// A RecordFunction callback that only counts operators: what PyTorch charges any tool for them.

#include <ATen/record_function.h>

#include <cstdint>
#include <utility>

namespace {

// The workloads' threads take turns.
uint64_t ranges;

std::unique_ptr<at::ObserverContext> on_begin(const at::RecordFunction &) {
    ++ranges;
    return nullptr;
}

void on_end(const at::RecordFunction &, at::ObserverContext *) {}

} // namespace

extern "C" void callback_start() {
    using Scope = at::RecordScope;
    at::addGlobalCallback(at::RecordFunctionCallback(on_begin, on_end)
                              .scopes({Scope::FUNCTION, Scope::BACKWARD_FUNCTION, Scope::USER_SCOPE}));
}

// The number of ranges since the last call.
extern "C" uint64_t callback_take_count() { return std::exchange(ranges, 0); }
