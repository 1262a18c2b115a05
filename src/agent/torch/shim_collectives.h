// Every collective passes one of the operators `c10d::*`, whatever its backend and its caller. A
// RecordFunction callback could see their arguments only by having those of all operators copied.
// So each gets a kernel at a dispatch key that it has no use for, which looks and passes the call on.

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <string>

// Torch exports this, but its header would take longer to compile than all the rest.
namespace c10d {
class ProcessGroup {
 public:
  __attribute__((weak, visibility("default"))) const std::string& getGroupName() const;
};
}  // namespace c10d

namespace collectives {

// `describe` in src/agent/torch/collectives.rs.
using Describe = void (*)(const char* group, int64_t bytes);

constexpr auto kKey = c10::DispatchKey::BackendSelect;
inline Describe describe;

// Of a tensor, or of all in a list. A sparse or symbolic one throws.
inline int64_t bytes_of(const c10::IValue& value) {
  int64_t sum = 0;
  if (value.isTensor() && value.toTensor().defined()) {
    sum = value.toTensor().nbytes();
  } else if (value.isList()) {
    for (const auto& item : value.toListRef()) sum += bytes_of(item);
  }
  return sum;
}

inline const char* group_name(const c10::IValue& value) {
  const auto* group = value.toObjectRef().getSlot(0).toCapsule().get();
  const bool is_exported = &c10d::ProcessGroup::getGroupName;
  return is_exported ? reinterpret_cast<const c10d::ProcessGroup*>(group)->getGroupName().c_str() : nullptr;
}

inline void look(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const auto& arguments = op.schema().arguments();
  const auto* values = stack->data() + (stack->size() - arguments.size());
  const char* group = nullptr;
  int64_t bytes = -1;
  for (size_t index = 0; index < arguments.size(); ++index) {
    try {
      if (arguments[index].name() == "process_group") {
        group = group_name(values[index]);
      } else if (op.schema().name().find("barrier") == std::string::npos) {
        const int64_t own = bytes_of(values[index]);
        if (index == 0 || bytes >= 0) bytes = std::max(bytes, own);
      }
    } catch (const std::exception&) {
      // The fact stays unknown. The operator itself reports what is wrong with its arguments.
    }
  }
  describe(group, bytes);
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kKey), stack);
}

inline void watch(Describe to) {
  describe = to;
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    const auto op = name.name.rfind("c10d::", 0) == 0 ? dispatcher.findSchema(name) : std::nullopt;
    if (op && op->schema().argumentIndexWithName("process_group") && !op->hasKernelForDispatchKey(kKey)) {
      // The kernel stays for as long as the process does.
      new auto(dispatcher.registerImpl(
          name, kKey, c10::KernelFunction::makeFromBoxedFunction<&look>(), std::nullopt, nullptr, "optrace"));
    }
  }
}

}  // namespace collectives
