/* What the Python package and its C++ layer need of the library. It is private, and may change in any
 * release: the layer runs only with a library whose `wavefill_ocl_interface` is the one that it was built
 * with.
 *
 * Each OpenCL device has one queue, which runs in order. Only `download`, `upload` and `synchronize` wait for
 * it. Addresses on a device allow arithmetic within an allocation, but the host cannot dereference them.
 * Their top byte is one more than the number of their device. */
#ifndef WAVEFILL_PRIVATE_H
#define WAVEFILL_PRIVATE_H

#include "wavefill.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The library's version, a line break, and the text of this file. */
const char* wavefill_ocl_interface(void);

/* ---- Devices and memory ---- */

/* Zero if OpenCL cannot be loaded. Any call on a device then says why. */
uint32_t wavefill_ocl_device_count(void);
/* Whether this process was forked from one that had loaded OpenCL. It can use no device. */
int32_t wavefill_ocl_is_forked(void);

typedef struct wavefill_ocl_facts {
  const char* name; /* not terminated; it lasts as long as the process */
  size_t name_length;
  uint64_t memory_bytes;
  uint64_t allocated, reserved, peak_allocated, peak_reserved; /* bytes */
  uint64_t allocations, driver_allocations;                    /* calls */
  int32_t has_f64;
} wavefill_ocl_facts;

wavefill_status wavefill_ocl_device_facts(uint32_t device, wavefill_ocl_facts* facts);
/* This and `download` report an index out of range, or a division by zero, that a kernel has met. */
wavefill_status wavefill_ocl_synchronize(uint32_t device);
wavefill_status wavefill_ocl_empty_cache(uint32_t device);
wavefill_status wavefill_ocl_reset_peaks(uint32_t device);

/* Without enough memory it returns WAVEFILL_UNSUPPORTED, and the error's text starts with "out of memory". */
wavefill_status wavefill_ocl_allocate(uint32_t device, size_t bytes, void** memory);
void wavefill_ocl_free(uint32_t device, void* memory);
wavefill_status wavefill_ocl_upload(uint32_t device, void* to, const void* from, size_t bytes);
wavefill_status wavefill_ocl_download(uint32_t device, void* to, const void* from, size_t bytes);
/* The two ranges do not overlap. */
wavefill_status wavefill_ocl_copy(uint32_t device, void* to, const void* from, size_t bytes);

/* ---- Operators ---- */

typedef uint32_t wavefill_ocl_type;
enum {
  WAVEFILL_OCL_BOOL,
  WAVEFILL_OCL_U8,
  WAVEFILL_OCL_I8,
  WAVEFILL_OCL_I16,
  WAVEFILL_OCL_I32,
  WAVEFILL_OCL_I64,
  WAVEFILL_OCL_F16,
  WAVEFILL_OCL_BF16,
  WAVEFILL_OCL_F32,
  WAVEFILL_OCL_F64
};

/* The kinds of value, and the fields that each uses. */
enum {
  WAVEFILL_OCL_NONE,
  WAVEFILL_OCL_TENSOR,   /* `type`, `start`, and `length` each of `sizes` and `strides`, in elements */
  WAVEFILL_OCL_FLAG,     /* `integer` */
  WAVEFILL_OCL_INTEGER,  /* `integer` */
  WAVEFILL_OCL_REAL,     /* `real` */
  WAVEFILL_OCL_INTEGERS, /* `length` of `sizes` */
  WAVEFILL_OCL_TEXT,     /* `length` bytes at `start` */
  WAVEFILL_OCL_TYPE      /* `type` */
};

/* Every element of a tensor lies in one allocation of the call's device. */
typedef struct wavefill_ocl_value {
  uint32_t kind;
  wavefill_ocl_type type;
  void* start;
  size_t length;
  const int64_t* sizes;
  const int64_t* strides;
  int64_t integer;
  double real;
} wavefill_ocl_value;

/* How the layer reaches an operator. All but the first serve PyTorch's operator of the same name. */
enum {
  WAVEFILL_OCL_DIRECT,    /* by a function of its own */
  WAVEFILL_OCL_POINTWISE, /* the arguments are broadcast to the one result */
  WAVEFILL_OCL_REDUCTION, /* the results keep each reduced dimension, with a size of one */
  WAVEFILL_OCL_RANDOM     /* it fills `self`; the seed and the count of draws follow the arguments */
};

typedef struct wavefill_ocl_operator {
  /* Such as "add(self other | alpha)", not terminated. The arguments before the bar decide the type. */
  const char* signature;
  size_t signature_length;
  uint32_t form;
  uint32_t results;
} wavefill_ocl_operator;

/* Operators are numbered from zero. Past the last, this returns WAVEFILL_INVALID. */
wavefill_status wavefill_ocl_describe(uint32_t number, wavefill_ocl_operator* description);

typedef struct wavefill_ocl_call {
  uint32_t number;
  uint32_t device;
  wavefill_ocl_type promoted;     /* what the arguments that decide the type promote to */
  wavefill_ocl_type default_real; /* what integers become for an operator that needs reals */
  const wavefill_ocl_value* values;
  size_t count;
} wavefill_ocl_call;

/* The type of the first result of a pointwise operator or a reduction, from its arguments. */
wavefill_status wavefill_ocl_result_type(const wavefill_ocl_call* call, wavefill_ocl_type* type);
/* The results of those two forms follow the arguments. WAVEFILL_UNSUPPORTED leaves the call to the CPU. */
wavefill_status wavefill_ocl_run(const wavefill_ocl_call* call);

/* ---- GEMMs and RNNs on PyTorch's ROCm, CUDA and CPU tensors ----
 *
 * The package calls these through python/wavefill/_abi.py, which scripts/bindings generates from this file.
 *
 * PyTorch owns the operands, the workspace and the stream, and each may differ on every run. The workspace is
 * 16-byte aligned, and its contents do not matter. Until the stream is done, the plan's device holds the
 * workspace and every operand, and nothing that is written overlaps anything else. A run only launches
 * kernels, so a graph can capture it. Flags are zero or not, and strides are in elements. */

typedef struct wavefill_torch_context wavefill_torch_context;
typedef struct wavefill_torch_plan wavefill_torch_plan;

/* Allocates the device's timeout flag, so that no later call allocates. The context is never closed. */
wavefill_status wavefill_torch_open(const wavefill_device* device, wavefill_torch_context** context);

/* `count` of row-major C = op(A) op(B), with no gaps in C. A stride goes from one matrix of the batch to the
 * next. For experts, `count` is 1, and `stride_b` goes from one expert's B to the next. */
typedef struct wavefill_torch_gemm {
  size_t m, n, k, trans_a, lda, trans_b, ldb, count, stride_a, stride_b;
} wavefill_torch_gemm;

typedef struct wavefill_torch_rnn {
  size_t is_lstm; /* or else a GRU */
  size_t input_size, hidden_size, layers, bidirectional, batch_first, has_bias, steps, batch;
  /* The input is `input_count` matrices, which together have a row for each step of each sequence. With
   * `input_batch_first`, consecutive rows are steps of one sequence. */
  size_t input_count, input_stride, input_trans, input_ld, input_batch_first;
  /* The first stride of each initial state goes to the next layer or direction. */
  size_t h_0_layer_stride, h_0_batch_stride, h_0_unit_stride;
  size_t c_0_layer_stride, c_0_batch_stride, c_0_unit_stride;
} wavefill_torch_rnn;

wavefill_status wavefill_torch_plan_gemms(const wavefill_torch_context* context, int32_t dtype,
                                          int32_t out_dtype, const wavefill_torch_gemm* gemms, size_t count,
                                          wavefill_torch_plan** plan);
/* The experts divide m, and each has a B. With `is_ragged_k` they divide k, and each has a C of
 * A's type. */
wavefill_status wavefill_torch_plan_experts(const wavefill_torch_context* context, int32_t dtype,
                                            int32_t out_dtype, const wavefill_torch_gemm* layer,
                                            size_t experts, int32_t is_ragged_k, wavefill_torch_plan** plan);
wavefill_status wavefill_torch_plan_rnn(const wavefill_torch_context* context, int32_t dtype,
                                        const wavefill_torch_rnn* rnn, wavefill_torch_plan** plan);
size_t wavefill_torch_workspace_bytes(const wavefill_torch_plan* plan);
/* Queued work and captured graphs do not need the plan. */
void wavefill_torch_plan_destroy(wavefill_torch_plan* plan);

/* These two ignore the bias. `ends` is on the device, and has each expert's end offset. */
wavefill_status wavefill_torch_run_gemms(const wavefill_torch_plan* plan, void* stream, void* workspace,
                                         const wavefill_operands* operands, size_t count);
wavefill_status wavefill_torch_run_experts(const wavefill_torch_plan* plan, void* stream, void* workspace,
                                           const wavefill_operands* operands, const int32_t* ends);
/* The weights are on the device. They, the output and the final states have no gaps, except that each row of
 * `weight_hh` is 16-byte aligned and padded with zeros. Initial states and lengths may be null. The lengths
 * are not copied, and must not change during the run. */
wavefill_status wavefill_torch_run_rnn(const wavefill_torch_plan* plan, void* stream, void* workspace,
                                       const wavefill_rnn_operands* operands,
                                       const wavefill_rnn_weights* weights, size_t count);

/* "default", "calibrated" or "tuned", for the plan that the process last ran through this header, on any
 * device. Null if there was none. */
const char* wavefill_torch_last_source(void);

/* Reads one call of an operator such as "aten::mm", whose inputs are JSON as in the profiler's traces.
 * Returns JSON with either a suite's `rows` or the `reason` that it is left out, which lasts until this
 * thread's next call. Null if the operator multiplies no matrices. */
const char* wavefill_torch_read_operator(const char* name, const char* inputs);

#ifdef __cplusplus
}
#endif
#endif
