// Helpers for implementing a PyTorch operator with the library's direct operators.
//
// Each folder beside this file is compiled as one translation unit, because PyTorch's headers take longer to
// compile than our code. Static names must therefore be unique within a folder.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/boxing/impl/make_boxed_from_unboxed_functor.h>

#include "wavefill_private.h"

namespace wavefill {

using at::IntArrayRef;
using at::Scalar;
using at::ScalarType;
using at::Tensor;

// Makes the current operator fall back to the CPU. Call it before writing to any argument.
[[noreturn]] void decline(std::string why);
// Runs `work`, a CPU fallback, with a warning or an error as WAVEFILL_FALLBACK says.
void on_the_cpu(const std::string& name, const std::string& why, const std::function<void()>& work);

// An argument for the library. It borrows from its source, and declines types that have no kernels. An
// undefined tensor becomes none, and a zero-dimensional CPU tensor becomes a scalar.
struct Value : wavefill_ocl_value {
  Value(std::nullopt_t = std::nullopt) : wavefill_ocl_value{} {}
  Value(const Tensor& tensor);
  Value(const Scalar& number);
  Value(bool flag) : Value(Scalar(flag)) {}
  Value(int integer) : Value(Scalar(integer)) {}
  Value(int64_t integer) : Value(Scalar(integer)) {}
  Value(double real) : Value(Scalar(real)) {}
  Value(IntArrayRef integers);
  Value(std::string_view text);
  Value(const char* text) : Value(std::string_view(text)) {}
  Value(ScalarType type);
  template <class Present>
  Value(const std::optional<Present>& maybe) : Value(maybe ? Value(*maybe) : Value()) {}
};

// Queues the named direct operator on the current device. It declines if the library does not support it.
void run(std::string_view name, c10::ArrayRef<Value> values);

// New tensors on the current device, without a trip through the dispatcher.
Tensor empty(IntArrayRef sizes, ScalarType type, at::MemoryFormat format = at::MemoryFormat::Contiguous);
Tensor empty_strided(IntArrayRef sizes, IntArrayRef strides, ScalarType type);

// Operators of `aten`, such as "addmm" or "addmm.out". A "?" precedes one that older releases lack.
using Names = std::initializer_list<const char*>;

// Takes the first `count` arguments, which it may move from, and pushes its results.
using Boxed = std::function<void(c10::IValue* arguments, c10::Stack& results)>;
void implement_boxed(Names names, size_t count, Boxed function);

template <class Result, class... Parameters, size_t... indices>
void call_unboxed(Result (*function)(Parameters...), c10::IValue* arguments, c10::Stack& results,
                  std::index_sequence<indices...>) {
  using namespace c10::impl;
  push_outputs<std::decay_t<Result>, false>::copy(
      function(
          ivalue_to_arg<typename decay_if_not_tensor<Parameters>::type, false>::call(arguments[indices])...),
      &results);
}

// Registers `function` as the kernel of these operators. It takes the schema's leading arguments, with
// `int64_t` for SymInt, and runs with their device current. A tensor on another device is an error, unless it
// is a zero-dimensional CPU tensor or is in a list of optional tensors, as indices are.
//
// The same function can implement the `out=` and in-place forms: its result is copied to the tensor that the
// schema returns, unless it is that tensor. Only a function that takes `out=` itself has to resize it.
template <class Result, class... Parameters>
void implement(Names names, Result (*function)(Parameters...)) {
  implement_boxed(names, sizeof...(Parameters), [function](c10::IValue* arguments, c10::Stack& results) {
    call_unboxed(function, arguments, results, std::index_sequence_for<Parameters...>());
  });
}

// Reuses the CPU's kernels for operators that touch no element: views, and those that only call others.
void reuse_cpu_kernels(Names names);

// Opens a block that runs when the layer is loaded: `WAVEFILL_OPERATORS(pools) { implement({...}, pool); }`.
#define WAVEFILL_OPERATORS(group)                                                       \
  static void register_##group();                                                       \
  static const bool group##_are_registered = ::wavefill::when_loaded(register_##group); \
  static void register_##group()

bool when_loaded(void (*registration)());

}  // namespace wavefill
