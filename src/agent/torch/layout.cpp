// Prints one torch's layout: where it keeps what the agent reads. `Layout` in layout.rs explains
// the fields. The program needs torch's headers and -fno-access-control, but not torch's libraries.
//
// What the agent takes for granted is asserted here, so for a torch that differs there is no layout.

#include <ATen/SequenceNumber.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/util/ThreadLocalDebugInfo.h>

#include <cstddef>
#include <cstdio>
#include <type_traits>

using at::RecordFunction;
using at::RecordFunctionCallback;
using at::RecordScope;
using c10::DispatchKey;
using c10::DispatchKeySet;
using c10::IValue;
using c10::KernelFunction;
using c10::TensorImpl;
using c10::impl::OperatorEntry;

#define SAME(expression, ...) static_assert(std::is_same_v<decltype(expression), __VA_ARGS__>)
#define SIZE(member, bytes) static_assert(sizeof(member) == bytes)
#define AT(type, member, offset) static_assert(offsetof(type, member) == offset)

// A function's exported name tells its parameters, but not what it returns.
SAME(&at::addGlobalCallback, uint64_t (*)(RecordFunctionCallback));
SAME(&at::addThreadLocalCallback, uint64_t (*)(RecordFunctionCallback));
SAME(&at::get_record_function_tls_, const at::RecordFunctionTLS& (*)());
SAME(at::sequence_number::peek(), uint64_t);
SAME(RecordFunction::currentThreadId(), uint64_t);
SAME(std::declval<RecordFunction&>().name(), const char*);
SAME(c10::ThreadLocalDebugInfo::get({}), c10::DebugInfoBase*);
SAME(c10::Dispatcher::realSingleton().findSchemaOrThrow("", ""), c10::OperatorHandle);

SAME(RecordFunctionCallback::start_, std::unique_ptr<at::ObserverContext> (*)(const RecordFunction&));
SAME(RecordFunctionCallback::end_, void (*)(const RecordFunction&, at::ObserverContext*));
SAME(RecordFunctionCallback::sampling_prob_, double);
AT(RecordFunctionCallback, start_, 0);
AT(RecordFunctionCallback, end_, 8);
AT(RecordFunctionCallback, sampling_prob_, 16);
AT(RecordFunctionCallback, scopes_, 24);
static_assert(std::is_trivially_copyable_v<RecordFunctionCallback>);
static_assert(sizeof(RecordFunctionCallback) <= 64);
static_assert(sizeof(RecordFunctionCallback) <= offsetof(RecordFunctionCallback, needs_ids_) + 8);
static_assert(int(RecordScope::FUNCTION) == 0 && int(RecordScope::BACKWARD_FUNCTION) == 1);
static_assert(int(RecordScope::TORCHSCRIPT_FUNCTION) == 2 && int(RecordScope::USER_SCOPE) == 7);

SIZE(RecordScope, 1);
SAME(at::StepCallbacks::thread_id_, uint64_t);
SAME(RecordFunction::sequence_nr_, int64_t);
SAME(RecordFunction::fwd_thread_id_, uint64_t);
SAME(RecordFunction::is_async_, bool);
SAME(RecordFunction::inputs_, c10::ArrayRef<const IValue>);
SAME(RecordFunction::fn_, std::variant<std::string, std::reference_wrapper<const c10::FunctionSchema>>);
SIZE(decltype(RecordFunction::fn_)::_M_index, 1);
AT(c10::ArrayRef<const IValue>, Length, 8);
static_assert(sizeof(RecordFunction) <= 2048);

SIZE(IValue, 16);
SIZE(IValue::Tag, 4);
AT(IValue, tag, 8);
SIZE(at::Tensor, 8);
SAME(c10::detail::ListImpl::list, std::vector<IValue>);
SAME(c10::ivalue::Object::slots_, std::vector<IValue>);

static_assert(std::is_enum_v<c10::DebugInfoKind> || sizeof(c10::DebugInfoKind) == 8);
static_assert(std::is_trivially_copyable_v<c10::DebugInfoKind>);
SIZE(c10::DebugInfoBase, 8);
static_assert(sizeof(c10::DebugInfoGuard) <= 64);

SAME(c10::OperatorName::name, std::string);
SAME(c10::OperatorName::overload_name, std::string);
SIZE(c10::OperatorName, 2 * sizeof(std::string));
AT(c10::OperatorName, name, 0);
AT(c10::OperatorHandle, operatorDef_, 0);
AT(c10::Dispatcher::OperatorDef, op, 0);
AT(OperatorEntry, name_, 0);
AT(KernelFunction, boxed_kernel_func_.functor_, 0);
AT(KernelFunction, boxed_kernel_func_.boxed_kernel_func_, 8);
SAME(c10::BoxedKernel::boxed_kernel_func_,
     void (*)(c10::OperatorKernel*, const c10::OperatorHandle&, DispatchKeySet, std::vector<IValue>*));
SIZE(DispatchKey, 2);
SIZE(DispatchKeySet, 8);
SIZE(c10::FunctionalityOffsetAndMask, 4);
SIZE(std::optional<c10::impl::CppSignature>, 16);
static_assert(std::is_trivially_copyable_v<std::optional<c10::impl::CppSignature>>);
static_assert(sizeof(KernelFunction) <= 64 && !std::is_trivially_destructible_v<KernelFunction>);
static_assert(sizeof(c10::OperatorHandle) <= 256 && !std::is_trivially_destructible_v<c10::OperatorHandle>);
static_assert(sizeof(c10::RegistrationHandleRAII) <= 256 && c10::num_functionality_keys <= 64);

// Whether a torch has added to the two members that the agent compares.
template <typename State, typename = void>
constexpr bool kHasMore = false;
template <typename State>
constexpr bool kHasMore<State, std::void_t<decltype(State{{}, true, {}})>> = true;
AT(at::RecordFunctionTLS, sorted_tls_callbacks_, 0);

template <typename Kind>
size_t debug_slot() {
  if constexpr (std::is_enum_v<Kind>) {
    return size_t(Kind::TEST_INFO_2);
  }
  return 0;
}

// A bit field has no offset, so this sets it and looks for it.
size_t bit_of(void (*set)(TensorImpl&)) {
  alignas(TensorImpl) unsigned char bytes[sizeof(TensorImpl)]{};
  set(*reinterpret_cast<TensorImpl*>(bytes));
  size_t bit = 0;
  while (!(bytes[bit / 8] >> bit % 8 & 1)) ++bit;
  return bit;
}

void print(const char* name, size_t value) {
  std::printf("%s=%zu ", name, value);
}

void print_first_keys() {
  std::printf("first_keys=0");
  for (int number = 1; number < int(DispatchKey::BackendSelect); ++number) {
    auto key = DispatchKey(number);
    if (c10::isPerBackendFunctionalityKey(key)) {
      key = c10::toRuntimePerBackendFunctionalityKey(key, c10::BackendComponent::CPUBit);
    }
    std::printf(",%d", int(key));
  }
}

int main() {
  print("string_size", sizeof(std::string));
  print("needs_inputs", offsetof(RecordFunctionCallback, needs_inputs_));
  print("scope", offsetof(RecordFunction, step_callbacks_.scope_));
  print("thread", offsetof(RecordFunction, step_callbacks_.thread_id_));
  print("function", offsetof(RecordFunction, fn_));
  print("function_kind", offsetof(RecordFunction, fn_._M_index));
  print("sequence", offsetof(RecordFunction, sequence_nr_));
  print("inputs", offsetof(RecordFunction, inputs_));
  print("forward_thread", offsetof(RecordFunction, fwd_thread_id_));
  print("is_async", offsetof(RecordFunction, is_async_));
  print("overload", offsetof(c10::FunctionSchema, name_.overload_name));
  using State = at::RecordFunctionTLS;
  print("state_enabled", kHasMore<State> ? 0 : offsetof(State, tls_record_function_enabled_));
  print("debug_slot", debug_slot<c10::DebugInfoKind>());
  print("tensor_tag", size_t(IValue::Tag::Tensor));
  print("int_tag", size_t(IValue::Tag::Int));
  print("bool_tag", size_t(IValue::Tag::Bool));
  print("list_tag", size_t(IValue::Tag::GenericList));
  print("object_tag", size_t(IValue::Tag::Object));
  print("capsule_tag", size_t(IValue::Tag::Capsule));
  print("items", offsetof(c10::detail::ListImpl, list));
  print("slots", offsetof(c10::ivalue::Object, slots_));
  print("keys", offsetof(TensorImpl, key_set_));
  print("symbolic_bit", bit_of([](TensorImpl& it) { it.has_symbolic_sizes_strides_ = true; }));
  static_assert(int(TensorImpl::SizesStridesPolicy::CustomSizes) == 2);
  print("python_sizes_bit", bit_of([](TensorImpl& it) { it.python_custom_sizes_strides_ = 2; }));
  print("custom_strides_bit", bit_of([](TensorImpl& it) { it.sizes_strides_policy_ = 1; }));
  print("custom_sizes_bit", bit_of([](TensorImpl& it) { it.sizes_strides_policy_ = 2; }));
  print("dense_mask", DispatchKeySet(DispatchKey::Dense).raw_repr());
  print("nested_mask", DispatchKeySet(DispatchKey::NestedTensor).raw_repr());
  print("sparse_mask", DispatchKeySet(DispatchKey::Sparse).raw_repr());
  print("after_mask", DispatchKeySet(DispatchKeySet::FULL_AFTER, DispatchKey::BackendSelect).raw_repr());
  print("kernels", offsetof(OperatorEntry, dispatchTable_));
  print("kernel_size", sizeof(KernelFunction));
  print("backends", c10::num_backends);
  print_first_keys();
  std::puts("");
}
