// The C++ tier: hands at::RecordFunction events to the agent. It is compiled at first use against
// the user's torch, so it includes as little as it can and decides nothing.

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <c10/util/ThreadLocalDebugInfo.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <typeinfo>
#include <utility>

#include "shim_collectives.h"
#include "shim_restore.h"

#define OPTRACE_EXPORT extern "C" __attribute__((visibility("default")))

// These two mirror `Range` in src/agent/torch/ranges.rs and `Interface` in src/agent/ffi/torch.rs.
struct Range {
  const char* name;
  const at::RecordFunction* record;
  const char* (*overload)(const at::RecordFunction*);
  int64_t sequence;
  uint32_t sequence_thread;
  uint32_t origin;
  bool backward;
  bool asynchronous;
  bool is_users;
};

struct Agent {
  void (*begin)(const Range*);
  void (*end)(const at::RecordFunction*, bool made_node);
  void (*push)(const void* scope, uint32_t hand_off);
  void (*pop)();
  void (*shapes)(const char* shapes, const char* dtypes);  // null unless wanted
  void (*source)();                                        // likewise
  collectives::Describe collective;
  void (*fault)();
  void (*announce_script)(const at::RecordFunction*, bool (*is_interpreting)());
  void (*check_scripts)();
  uint64_t (*task)();
  restore::Search own_import;  // null if torch must not be patched
};

// Torch exports this, but has it in none of its headers.
namespace torch::jit {
__attribute__((weak, visibility("default"))) bool in_torchscript_runtime();
}

namespace {

Agent agent;
at::CallbackHandle callback;  // 0 while there is none

// Autograd copies the caller's debug info to its worker threads. Ours tells them which Python
// scope they are working for. PyTorch itself uses this slot only in its tests.
const auto kSlot = c10::DebugInfoKind::TEST_INFO_2;

struct Origin final : c10::DebugInfoBase {
  explicit Origin(uint32_t id) : id(id) {}
  uint32_t id;
};

std::atomic<uint32_t> last_origin{0};
std::atomic<uint32_t> open_hand_offs{0};

// Thread-local state has no destructors: scopes and operators can run after those, and a thread
// that dies inside a scope must not touch PyTorch's destroyed state.
struct HandOff {
  c10::DebugInfoGuard guard;
  uint64_t task;
  uint32_t open_scopes;  // its own, and those of its task inside it
  HandOff* outer;
};
thread_local HandOff* innermost_hand_off;
thread_local const at::RecordFunction* outermost_operator;

// Greenlets share a thread, so the innermost one may be another's.
HandOff* hand_off_of_this_task() {
  if (open_hand_offs.load(std::memory_order_relaxed) == 0 || !innermost_hand_off) {
    return nullptr;
  }
  const uint64_t task = agent.task();
  HandOff* found = innermost_hand_off;
  while (found && (found->task != task || found->open_scopes == 0)) {
    found = found->outer;
  }
  return found;
}

uint32_t origin() {
  if (open_hand_offs.load(std::memory_order_relaxed) == 0) {
    return 0;
  }
  const auto* info = c10::ThreadLocalDebugInfo::get(kSlot);
  return info && typeid(*info) == typeid(Origin) ? static_cast<const Origin*>(info)->id : 0;
}

// Torch 2.6 has no `overload_name()`. This copies, but the agent asks only once per operator.
const char* overload(const at::RecordFunction* record) noexcept {
  const auto name = record->operator_name();
  if (!name) {
    return nullptr;
  }
  thread_local char text[256];
  text[name->overload_name.copy(text, sizeof text - 1)] = '\0';
  return text;
}

std::unique_ptr<at::ObserverContext> on_begin(const at::RecordFunction& record) {
  if (record.scope() == at::RecordScope::TORCHSCRIPT_FUNCTION &&
      &torch::jit::in_torchscript_runtime) {
    agent.announce_script(&record, torch::jit::in_torchscript_runtime);
  }
  const bool backward = record.scope() == at::RecordScope::BACKWARD_FUNCTION;
  const Range range{
      record.name(),
      &record,
      overload,
      record.seqNr(),
      static_cast<uint32_t>(backward ? record.forwardThreadId() : record.threadId()),
      origin(),
      backward,
      record.isAsync(),
      record.scope() == at::RecordScope::USER_SCOPE};
  agent.begin(&range);
  return nullptr;
}

void on_end(const at::RecordFunction& record, at::ObserverContext*) {
  const int64_t sequence = record.seqNr();
  agent.end(&record, sequence >= 0 && at::sequence_number::peek() > static_cast<uint64_t>(sequence));
}

// Appends one JSON value to each text: a tensor's, a list of them, or null for anything else.
void describe(const c10::IValue& value, std::string& shapes, std::string& dtypes);

template <typename Values>
void describe_all(const Values& values, std::string& shapes, std::string& dtypes) {
  const char* separator = "[";
  for (const auto& value : values) {
    shapes += separator;
    dtypes += separator;
    separator = ",";
    describe(value, shapes, dtypes);
  }
  shapes += values.empty() ? "[]" : "]";
  dtypes += values.empty() ? "[]" : "]";
}

void describe(const c10::IValue& value, std::string& shapes, std::string& dtypes) {
  if (value.isTensorList()) {
    return describe_all(value.toListRef(), shapes, dtypes);
  }
  if (!value.isTensor() || !value.toTensor().defined()) {
    shapes += "null";
    dtypes += "null";
    return;
  }
  const auto& tensor = value.toTensor();
  dtypes += '"' + std::string(c10::getDtypeNames(tensor.scalar_type()).first) + '"';
  if (tensor.is_nested() || tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides()) {
    shapes += "null";
    return;
  }
  const char* separator = "";
  shapes += '[';
  for (const int64_t size : tensor.sizes()) {
    shapes += separator + std::to_string(size);
    separator = ",";
  }
  shapes += ']';
}

std::unique_ptr<at::ObserverContext> on_detailed_begin(const at::RecordFunction& record) {
  try {
    if (agent.source && !outermost_operator && !record.isAsync() && overload(&record)) {
      outermost_operator = &record;
      agent.source();
    }
    if (agent.shapes && !record.inputs().empty()) {
      std::string shapes, dtypes;
      describe_all(record.inputs(), shapes, dtypes);
      agent.shapes(shapes.c_str(), dtypes.c_str());
    }
  } catch (const std::exception&) {
    agent.fault();
  }
  return on_begin(record);
}

void on_detailed_end(const at::RecordFunction& record, at::ObserverContext* context) {
  if (outermost_operator == &record) {
    outermost_operator = nullptr;
  }
  on_end(record, context);
}

bool add_callback() noexcept {
  const bool detailed = agent.shapes || agent.source;
  try {
    // Each scope makes PyTorch's tables dearer to rebuild. Those left out occur only in mobile builds
    // and the static runtime.
    callback = at::addGlobalCallback(
        at::RecordFunctionCallback(
            detailed ? on_detailed_begin : on_begin, detailed ? on_detailed_end : on_end)
            .needsInputs(agent.shapes != nullptr)
            .scopes({at::RecordScope::FUNCTION,
                     at::RecordScope::BACKWARD_FUNCTION,
                     at::RecordScope::TORCHSCRIPT_FUNCTION,
                     at::RecordScope::USER_SCOPE}));
    restore::switch_check(true, agent.own_import);
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace

// A thread of a pool restores its state between any two pieces of work.
void restore::on_restore() {
  agent.check_scripts();
}

OPTRACE_EXPORT bool optrace_shim_install(const Agent* functions) noexcept {
  agent = *functions;
  try {
    collectives::watch(agent.collective);
  } catch (...) {
    agent.fault();
  }
  return add_callback();
}

// The callback is removed, as a disabled one still costs autograd time at every node. A range that
// began before still gets its end. The agent makes one such call at a time.
OPTRACE_EXPORT void optrace_shim_switch(bool on) noexcept {
  if (!on && callback) {
    at::removeCallback(std::exchange(callback, 0));
    restore::switch_check(false, agent.own_import);
  } else if (on && !callback && !add_callback()) {
    agent.fault();
  }
}

OPTRACE_EXPORT void optrace_shim_push(const void* scope, uint32_t hands_off) noexcept {
  const uint32_t id = hands_off ? ++last_origin : 0;
  agent.push(scope, id);
  if (id) {
    ++open_hand_offs;
    innermost_hand_off =
        new HandOff{{kSlot, std::make_shared<Origin>(id)}, agent.task(), 1, innermost_hand_off};
  } else if (HandOff* around = hand_off_of_this_task()) {
    ++around->open_scopes;
  }
}

OPTRACE_EXPORT void optrace_shim_pop() noexcept {
  if (HandOff* around = hand_off_of_this_task()) {
    --around->open_scopes;
    // Guards must end innermost first, so one that ends early waits for the others.
    while (innermost_hand_off && innermost_hand_off->open_scopes == 0) {
      delete std::exchange(innermost_hand_off, innermost_hand_off->outer);
      --open_hand_offs;
    }
  }
  agent.pop();
}
