// Autograd restores a thread's RecordFunction state before and after every node that it runs. Each
// time, PyTorch rebuilds a table for every scope, even if the state is the same. With a callback
// installed, that costs more than recording the node. So while we record, the calls go through a
// check that leaves out those which would change nothing.

#include <ATen/record_function.h>

#include <type_traits>

namespace restore {

using Function = void (*)(const at::RecordFunctionTLS&);
// `own_import` in src/agent/sys/loader.rs.
using Search = Function* (*)(Function);

// Whether a torch has added to the two members that we compare.
template <typename State, typename = void>
constexpr bool kHasMore = false;
template <typename State>
constexpr bool kHasMore<State, std::void_t<decltype(State{{}, true, {}})>> = true;

// Defined in shim.cpp.
void on_restore();

inline void if_changed(const at::RecordFunctionTLS& state) {
  on_restore();
  const auto& own = at::get_record_function_tls_();
  if (!state.sorted_tls_callbacks_.empty() || !own.sorted_tls_callbacks_.empty() ||
      state.tls_record_function_enabled_ != own.tls_record_function_enabled_) {
    at::set_record_function_tls_(state);
  }
}

// A torch that is linked without such an entry stays as it is, and only runs a little slower.
inline void switch_check(bool on, Search search) {
  static Function* entry;
  if (on && !entry && search && !kHasMore<at::RecordFunctionTLS>) {
    entry = search(&at::set_record_function_tls_);
  }
  if (entry) {
    __atomic_store_n(entry, on ? &if_changed : &at::set_record_function_tls_, __ATOMIC_RELAXED);
  }
}

}  // namespace restore
