// The C++ tier: hands at::RecordFunction events to the agent. It is compiled at first use against
// the user's torch, so it includes as little as it can and decides nothing.

#include <ATen/record_function.h>
#include <c10/util/ThreadLocalDebugInfo.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#define OPTRACE_EXPORT extern "C" __attribute__((visibility("default")))

namespace {

// The agent's functions; see src/agent/lib.rs.
void (*agent_begin)(const char*, uint64_t, uint8_t, bool, int64_t, uint32_t, uint64_t);
void (*agent_end)(uint64_t);
void (*agent_push)(const char*, uint32_t, const char*, uint32_t, const char*, uint32_t);
void (*agent_pop)();

// Autograd copies the caller's debug info to its worker threads. Ours tells them which Python
// scope they are working for. PyTorch itself uses this slot only in its tests.
const auto kSlot = c10::DebugInfoKind::TEST_INFO_2;

struct Origin final : c10::DebugInfoBase {
  explicit Origin(uint32_t id) : id(id) {}
  uint32_t id;
};

std::atomic<uint32_t> last_origin{0};

// One entry per open Python scope, null unless it hands work off. The guards are raw pointers so
// that a thread which dies inside a scope does not touch PyTorch's destroyed thread state.
thread_local std::vector<c10::DebugInfoGuard*> open_scopes;

std::unique_ptr<at::ObserverContext> on_begin(const at::RecordFunction& record) {
  const bool backward = record.scope() == at::RecordScope::BACKWARD_FUNCTION;
  const auto* origin = dynamic_cast<const Origin*>(c10::ThreadLocalDebugInfo::get(kSlot));
  agent_begin(
      record.name(),
      reinterpret_cast<uintptr_t>(&record),
      static_cast<uint8_t>(record.scope()),
      record.isAsync(),
      record.seqNr(),
      static_cast<uint32_t>(backward ? record.forwardThreadId() : record.threadId()),
      origin ? origin->id : 0);
  return nullptr;
}

void on_end(const at::RecordFunction& record, at::ObserverContext*) {
  agent_end(reinterpret_cast<uintptr_t>(&record));
}

}  // namespace

OPTRACE_EXPORT bool optrace_shim_install(
    decltype(agent_begin) begin,
    decltype(agent_end) end,
    decltype(agent_push) push,
    decltype(agent_pop) pop) noexcept {
  agent_begin = begin;
  agent_end = end;
  agent_push = push;
  agent_pop = pop;
  try {
    // Autograd rebuilds a table per subscribed scope twice for every node that it runs. The scopes
    // left out occur only in mobile builds and the static runtime.
    at::addGlobalCallback(at::RecordFunctionCallback(on_begin, on_end)
                              .scopes({at::RecordScope::FUNCTION,
                                       at::RecordScope::BACKWARD_FUNCTION,
                                       at::RecordScope::TORCHSCRIPT_FUNCTION,
                                       at::RecordScope::USER_SCOPE}));
    return true;
  } catch (...) {
    return false;
  }
}

OPTRACE_EXPORT void optrace_shim_push(
    const char* name,
    uint32_t call,
    const char* file,
    uint32_t line,
    const char* backend,
    uint32_t hands_off) noexcept {
  const uint32_t id = hands_off ? ++last_origin : 0;
  agent_push(name, call, file, line, backend, id);
  open_scopes.push_back(
      id ? new c10::DebugInfoGuard(kSlot, std::make_shared<Origin>(id)) : nullptr);
}

OPTRACE_EXPORT void optrace_shim_pop() noexcept {
  if (open_scopes.empty()) {
    return;
  }
  delete open_scopes.back();
  open_scopes.pop_back();
  agent_pop();
}
