// Autograd restores a thread's RecordFunction state before and after every node that it runs. Each
// time, PyTorch rebuilds a table for every scope, even if the state is the same. With a callback
// installed, that costs more than recording the node. So while we record, the calls go through a
// check that leaves out those which would change nothing.

#include <ATen/record_function.h>
#include <link.h>

#include <cstdint>
#include <type_traits>

namespace restore {

using Function = void (*)(const at::RecordFunctionTLS&);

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

struct Span {
  uintptr_t start = 0, size = 0;
  bool holds(uintptr_t address) const { return address - start < size; }
};

// If this library defines the function, finds the writable entry through which it calls it.
inline int search(dl_phdr_info* library, size_t, void* result) {
  const auto function = reinterpret_cast<uintptr_t>(&at::set_record_function_tls_);
  const uintptr_t base = library->dlpi_addr;
  const ElfW(Dyn)* tags = nullptr;
  Span read_only;
  bool defines = false;
  for (int index = 0; index < library->dlpi_phnum; ++index) {
    const auto& header = library->dlpi_phdr[index];
    const Span span{base + header.p_vaddr, header.p_memsz};
    if (header.p_type == PT_LOAD) {
      defines |= span.holds(function);
    } else if (header.p_type == PT_GNU_RELRO) {
      read_only = span;
    } else if (header.p_type == PT_DYNAMIC) {
      tags = reinterpret_cast<const ElfW(Dyn)*>(span.start);
    }
  }
  if (!defines || !tags) {
    return 0;
  }
  Span imports;
  for (; tags->d_tag != DT_NULL; ++tags) {
    const uintptr_t value = tags->d_un.d_val;
    if (tags->d_tag == DT_JMPREL) {
      imports.start = value < base ? base + value : value;  // only some loaders add the base
    } else if (tags->d_tag == DT_PLTRELSZ) {
      imports.size = value;
    } else if (tags->d_tag == DT_PLTREL && value != DT_RELA) {
      return 1;
    }
  }
  for (auto at = imports.start; imports.holds(at); at += sizeof(ElfW(Rela))) {
    const uintptr_t entry = base + reinterpret_cast<const ElfW(Rela)*>(at)->r_offset;
    if (!read_only.holds(entry) && *reinterpret_cast<const uintptr_t*>(entry) == function) {
      *static_cast<Function**>(result) = reinterpret_cast<Function*>(entry);
      break;
    }
  }
  return 1;
}

// A torch that is linked without such an entry stays as it is, and only runs a little slower.
inline void switch_check(bool on) {
  static Function* entry;
  if (on && !entry && !kHasMore<at::RecordFunctionTLS>) {
    dl_iterate_phdr(search, &entry);
  }
  if (entry) {
    __atomic_store_n(entry, on ? &if_changed : &at::set_record_function_tls_, __ATOMIC_RELAXED);
  }
}

}  // namespace restore
