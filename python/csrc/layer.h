// What a function needs to serve one of PyTorch's operators by the library's direct operators.
//
// Each folder beside this file is compiled as one translation unit, because PyTorch's headers take longer
// than our code. The files of a folder therefore share their private names.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/boxing/impl/make_boxed_from_unboxed_functor.h>

#include "wavefill_private.h"

namespace wavefill {

using at::IntArrayRef;
using at::Scalar;
using at::ScalarType;
using at::Tensor;

// Leaves the operator that is being served to the CPU. Nothing must have been written to its arguments yet.
[[noreturn]] void decline(std::string why);
// Warns or throws, as WAVEFILL_FALLBACK says, around work that runs on the CPU.
void on_the_cpu(const std::string& name, const std::string& why, const std::function<void()>& work);

// An argument of the library's. It borrows from what it is made of, and declines types that have no kernels.
// An undefined tensor is none, and a CPU's tensor without dimensions is a number.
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

// Queues the direct operator of this name on the current device. It declines if the library does.
void run(std::string_view name, c10::ArrayRef<Value> values);

// New tensors on the current device, without a trip through the dispatcher.
Tensor empty(IntArrayRef sizes, ScalarType type, at::MemoryFormat format = at::MemoryFormat::Contiguous);
Tensor empty_strided(IntArrayRef sizes, IntArrayRef steps, ScalarType type);

// Operators of `aten`, such as "addmm" or "addmm.out".
using Names = std::initializer_list<const char*>;

// Takes the first `count` arguments, which it may move from, and pushes its results.
using Boxed = std::function<void(c10::IValue* arguments, c10::Stack& results)>;
void serve_boxed(Names names, size_t count, Boxed function);

template <class Result, class... Parameters, size_t... indices>
void call_unboxed(Result (*function)(Parameters...), c10::IValue* arguments, c10::Stack& results,
                  std::index_sequence<indices...>) {
  using namespace c10::impl;
  push_outputs<std::decay_t<Result>, false>::copy(
      function(
          ivalue_to_arg<typename decay_if_not_tensor<Parameters>::type, false>::call(arguments[indices])...),
      &results);
}

// Makes `function` the kernel of these operators. It takes the schema's first arguments, with `int64_t` for
// SymInt, and runs with their device as the current one. A tensor on another device is an error, unless it is
// the CPU's and has no dimensions, or is in a list of optional tensors, as indices are.
//
// One function serves the `out=` and in-place forms too: a result that is not already the tensor which the
// schema returns is copied to that. Only a function that takes the `out=` arguments has to resize them.
template <class Result, class... Parameters>
void serve(Names names, Result (*function)(Parameters...)) {
  serve_boxed(names, sizeof...(Parameters), [function](c10::IValue* arguments, c10::Stack& results) {
    call_unboxed(function, arguments, results, std::index_sequence_for<Parameters...>());
  });
}

// For operators whose CPU kernels touch no element: they make views, or only call other operators.
void serve_by_cpu_kernels(Names names);

// Opens a block that runs when the layer is loaded: `WAVEFILL_OPERATORS(pools) { serve({...}, pool); }`.
#define WAVEFILL_OPERATORS(group)                                                \
  static void serve_##group();                                                   \
  static const bool group##_are_served = ::wavefill::when_loaded(serve_##group); \
  static void serve_##group()

bool when_loaded(void (*registration)());

}  // namespace wavefill
