/* wavefill: a group of differently sized GEMMs in one GPU launch. Link with -lwavefill. See
 * docs/reference/library.md.
 *
 * Plan once, bind the plan to memory and a stream, then run it as often as you like. Any thread may call any
 * function, and none changes the thread's current GPU. Handles may be destroyed in any order, and
 * destroying a null one does nothing. */
#ifndef WAVEFILL_H
#define WAVEFILL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t wavefill_status;
enum {
  WAVEFILL_OK = 0,
  WAVEFILL_INVALID = 1,      /* the arguments contradict each other; nothing was queued */
  WAVEFILL_UNSUPPORTED = 2,  /* they are valid, but this build or device cannot run them, or lacks memory */
  WAVEFILL_DEVICE_ERROR = 3, /* the runtime or a kernel failed */
  WAVEFILL_INTERNAL_ERROR = 4
};

/* The message of this thread's last failed call, or "". It lasts until the thread's next failure. */
const char* wavefill_last_error(void);

/* Such as "0.1.0". */
const char* wavefill_version(void);

/* ---- Devices, streams and memory ---- */

typedef struct wavefill_device wavefill_device;
typedef struct wavefill_stream wavefill_stream;

/* "hip:N" or "cuda:N"; "gpu" for this thread's current one; "cpu" for the CPU's own kernels,
 * or "cpu:ISA"; "host" or "host:ARCH" for a GPU's kernels emulated, which is only for tests; "auto" for
 * "gpu", or "cpu" where there is none. "opencl:N" has one stream, and takes no memory or stream of yours. */
wavefill_status wavefill_device_open(const char* name, wavefill_device** device);
void wavefill_device_close(wavefill_device* device);

/* A device reads the tuning cache once, when the process first opens it. WAVEFILL_TUNING names another file,
 * or is "off". This sentence names the file, and says what was read or why nothing was. It lasts until the
 * process ends, and is "" for a null device. */
const char* wavefill_device_tuning_status(const wavefill_device* device);

wavefill_status wavefill_stream_create(const wavefill_device* device, wavefill_stream** stream);
/* Your own hipStream_t or cudaStream_t, which stays yours. Null is the default stream. The per-thread default
 * stream must be wrapped separately on each thread. */
wavefill_status wavefill_stream_wrap(const wavefill_device* device, void* native, wavefill_stream** stream);
wavefill_status wavefill_stream_synchronize(const wavefill_stream* stream);
void wavefill_stream_destroy(wavefill_stream* stream);

/* For programs that have no runtime of their own: memory from hipMalloc or cudaMalloc works as well.
 * An OpenCL device takes no other. A copy or an operand that would pass the end of one of these allocations
 * is WAVEFILL_INVALID. `wavefill_free` waits for the device, and the copies for their stream. A binding keeps
 * the allocations that it uses until it is destroyed. */
wavefill_status wavefill_malloc(const wavefill_device* device, size_t bytes, void** memory);
wavefill_status wavefill_free(const wavefill_device* device, void* memory);
wavefill_status wavefill_upload(const wavefill_stream* stream, void* to, const void* from, size_t bytes);
wavefill_status wavefill_download(const wavefill_stream* stream, void* to, const void* from, size_t bytes);

/* ---- Plan, bind, run ---- */

/* WAVEFILL_TF32 is f32 in memory, of which products may use only 11 significant bits. */
enum { WAVEFILL_F32 = 0, WAVEFILL_TF32 = 1, WAVEFILL_F16 = 2, WAVEFILL_BF16 = 3, WAVEFILL_F64 = 4 };
enum { WAVEFILL_NO_BIAS = 0, WAVEFILL_BIAS_PER_ROW = 1, WAVEFILL_BIAS_PER_COLUMN = 2 };
enum { WAVEFILL_NO_ACTIVATION = 0, WAVEFILL_RELU = 1, WAVEFILL_GELU = 2 };
/* As a leading dimension or a stride of A, B or C: with no gap. */
enum { WAVEFILL_TIGHT = -1 };

/* `count` times C = activation(alpha op(A) op(B) + beta C + bias), where op(A) is m x k and op(B) is k x n.
 * Start from `wavefill_product_of`. Strides are in elements. */
typedef struct wavefill_product {
  uint32_t struct_size;
  int32_t column_major, trans_a, trans_b; /* 0 or 1 */
  int32_t bias, activation;
  int64_t m, n, k, count;
  int64_t lda, ldb, ldc;
  int64_t stride_a, stride_b, stride_c, stride_bias; /* from one product to the next; 0 shares an input */
  double alpha, beta; /* with alpha = 0, A and B are not read; with beta = 0, C is not */
} wavefill_product;

/* One row-major C = A B. */
static inline wavefill_product wavefill_product_of(int64_t m, int64_t n, int64_t k) {
  const int64_t t = WAVEFILL_TIGHT;
  const wavefill_product product = {sizeof product, 0, 0, 0, 0, 0, m, n, k, 1, t, t, t, t, t, t, 0, 1, 0};
  return product;
}

/* Addresses on the device. The bias has C's type. What is not read may be null. */
typedef struct wavefill_operands {
  const void *a, *b;
  void* c;
  const void* bias;
} wavefill_operands;

typedef struct wavefill_plan wavefill_plan;
typedef struct wavefill_binding wavefill_binding;

/* `type` is that of A and B. `c_type` is the same, or for 16-bit types also WAVEFILL_F32. */
wavefill_status wavefill_plan_create(const wavefill_device* device, int32_t type, int32_t c_type,
                                     const wavefill_product* products, size_t count, wavefill_plan** plan);

/* A mixture-of-experts layer, whose row counts only the device knows. The experts take the rows of one A in
 * turn, and write the same rows of one C. `layer` is row-major: its m is the most rows that A and C hold,
 * and `stride_b` and `stride_bias` go from one expert to the next. */
wavefill_status wavefill_plan_create_experts(const wavefill_device* device, int32_t type, int32_t c_type,
                                             const wavefill_product* layer, size_t experts,
                                             wavefill_plan** plan);
void wavefill_plan_destroy(wavefill_plan* plan);

/* Where a plan's choice of kernel and tiles came from: the cost model with its built-in constants, or with
 * constants fitted to this device, or a winner of `wavefill tune`. */
enum { WAVEFILL_SOURCE_DEFAULT = 0, WAVEFILL_SOURCE_CALIBRATED = 1, WAVEFILL_SOURCE_TUNED = 2 };
wavefill_status wavefill_plan_source(const wavefill_plan* plan, int32_t* source);

/* Takes operands for each of the plan's products. No C may overlap anything else. It queues a copy on the
 * stream and may allocate, so it is refused during a graph's capture. A plan may have many bindings. */
wavefill_status wavefill_bind(const wavefill_plan* plan, const wavefill_stream* stream,
                              const wavefill_operands* operands, size_t count, wavefill_binding** binding);

/* `row_counts` is on the device, with one for each expert, and each run reads it anew. A negative count is
 * taken as 0, and rows past the layer's m are dropped. */
wavefill_status wavefill_bind_experts(const wavefill_plan* plan, const wavefill_stream* stream,
                                      const wavefill_operands* operands, const int32_t* row_counts,
                                      wavefill_binding** binding);

/* Queues the whole group on its stream. It neither allocates nor waits, so a graph can capture it. */
wavefill_status wavefill_run(const wavefill_binding* binding);
/* Queued runs still finish. A graph that captured one must not be replayed afterwards. */
void wavefill_binding_destroy(wavefill_binding* binding);

/* ---- Recurrent networks ---- */

/* WAVEFILL_GRU is PyTorch's. The other GRU applies its reset gate before the recurrent product. */
enum {
  WAVEFILL_LSTM = 0,
  WAVEFILL_GRU = 1,
  WAVEFILL_GRU_RESET_BEFORE = 2,
  WAVEFILL_RNN_TANH = 3,
  WAVEFILL_RNN_RELU = 4
};

/* As PyTorch's LSTM, GRU and RNN, on `batch` sequences of up to `steps`. Start from `wavefill_rnn_of`. */
typedef struct wavefill_rnn {
  uint32_t struct_size;
  int32_t cell;
  int32_t bidirectional, batch_first; /* 0 or 1 */
  int64_t input, hidden, layers, steps, batch;
} wavefill_rnn;

/* One layer in one direction. */
static inline wavefill_rnn wavefill_rnn_of(int32_t cell, int64_t input, int64_t hidden, int64_t steps,
                                           int64_t batch) {
  const wavefill_rnn rnn = {sizeof rnn, cell, 0, 0, input, hidden, 1, steps, batch};
  return rnn;
}

/* One layer's weights in one direction, on the host, with PyTorch's names and shapes. A bias may be null. */
typedef struct wavefill_rnn_weights {
  const void *weight_ih, *weight_hh, *bias_ih, *bias_hh;
} wavefill_rnn_weights;

/* On the device, with PyTorch's names and shapes, no gaps, and all but `lengths` 16-byte aligned. All
 * but the first two may be null: a missing initial state is zeros. A final state may share its initial one's
 * address, so that each run continues from the last. Nothing else that is written may overlap anything.
 *
 * `lengths` has one for each sequence, and each run starts by copying it. They are clamped to 0 and `steps`.
 */
typedef struct wavefill_rnn_operands {
  const void* input;
  void* output;
  const void *h_0, *c_0;
  void *h_n, *c_n;
  const int32_t* lengths;
} wavefill_rnn_operands;

typedef struct wavefill_rnn_plan wavefill_rnn_plan;

/* `type` is WAVEFILL_F32, WAVEFILL_F16 or WAVEFILL_BF16, for weights and operands alike. There are `count`
 * weights: each layer's forward set, and then any backward set. They are copied. */
wavefill_status wavefill_rnn_plan_create(const wavefill_device* device, int32_t type, const wavefill_rnn* rnn,
                                         const wavefill_rnn_weights* weights, size_t count,
                                         wavefill_rnn_plan** plan);
void wavefill_rnn_plan_destroy(wavefill_rnn_plan* plan);
/* The highest WAVEFILL_SOURCE of any of its launches. */
wavefill_status wavefill_rnn_plan_source(const wavefill_rnn_plan* plan, int32_t* source);

/* Uploads the weights, and waits for the stream. It may write the outputs, but leaves the initial state as it
 * was. `wavefill_run` runs the binding. If its blocks ever time out waiting for each other, its outputs are
 * not to be used, and the stream's next run of it, download or synchronisation fails. */
wavefill_status wavefill_rnn_bind(const wavefill_rnn_plan* plan, const wavefill_stream* stream,
                                  const wavefill_rnn_operands* operands, wavefill_binding** binding);

/* ---- Networks ---- */

/* The types of an input that holds integers, such as tokens. A bool is one byte, which is 0 or 1. */
enum { WAVEFILL_BOOL = 5, WAVEFILL_I32 = 6, WAVEFILL_I64 = 7 };
/* As a size or a rank that a model leaves open. */
enum { WAVEFILL_OPEN = -1 };

typedef struct wavefill_shape {
  int64_t rank;
  const int64_t* sizes;
} wavefill_shape;

/* An input or output. It is row-major, with no gaps. */
typedef struct wavefill_tensor {
  const char* name;
  int32_t type;
  wavefill_shape shape;
  size_t bytes; /* 0 until it is planned */
} wavefill_tensor;

typedef struct wavefill_model wavefill_model;
typedef struct wavefill_network_plan wavefill_network_plan;

/* Reads an ONNX file, and any external data beside it. */
wavefill_status wavefill_model_open(const char* path, wavefill_model** model);
/* Reads the contents of an ONNX file that has no external data. They are copied. */
wavefill_status wavefill_model_from_bytes(const void* contents, size_t bytes, wavefill_model** model);
void wavefill_model_destroy(wavefill_model* model);

/* As the model declares them, and in its order. The list lasts as long as the model. */
wavefill_status wavefill_model_inputs(const wavefill_model* model, const wavefill_tensor** tensors,
                                      size_t* count);
wavefill_status wavefill_model_outputs(const wavefill_model* model, const wavefill_tensor** tensors,
                                       size_t* count);

/* `type` is WAVEFILL_F32, WAVEFILL_F16 or WAVEFILL_BF16, and every input and output of floats takes it.
 * Integers keep their types. The first form is for a model whose only open size is the batch's, and the
 * second takes a shape for each input. */
wavefill_status wavefill_network_plan_create(const wavefill_device* device, int32_t type,
                                             const wavefill_model* model, int64_t batch,
                                             wavefill_network_plan** plan);
wavefill_status wavefill_network_plan_create_with_shapes(const wavefill_device* device, int32_t type,
                                                         const wavefill_model* model,
                                                         const wavefill_shape* shapes, size_t count,
                                                         wavefill_network_plan** plan);
void wavefill_network_plan_destroy(wavefill_network_plan* plan);
/* The highest WAVEFILL_SOURCE of any of its launches. */
wavefill_status wavefill_network_plan_source(const wavefill_network_plan* plan, int32_t* source);

/* With the types and sizes that a binding takes. The list lasts as long as the plan. */
wavefill_status wavefill_network_plan_inputs(const wavefill_network_plan* plan,
                                             const wavefill_tensor** tensors, size_t* count);
wavefill_status wavefill_network_plan_outputs(const wavefill_network_plan* plan,
                                              const wavefill_tensor** tensors, size_t* count);

/* Takes an address on the device for each input and output. Each is 16-byte aligned, and no output overlaps
 * anything. It uploads the weights, waits for the stream, and may write the outputs. `wavefill_run` runs the
 * binding, on what the inputs hold then. An index that is out of range, such as a token, gives NaN. */
wavefill_status wavefill_network_bind(const wavefill_network_plan* plan, const wavefill_stream* stream,
                                      const void* const* inputs, size_t input_count, void* const* outputs,
                                      size_t output_count, wavefill_binding** binding);

/* ---- In one call, with the arguments of MAGMA's magmablas_?gemm_vbatched ---- */

enum { WAVEFILL_NO_TRANS = 111, WAVEFILL_TRANS = 112, WAVEFILL_CONJ_TRANS = 113 };

/* Column-major. Every array is on the device and has `count` entries. It runs on the device that "auto"
 * opens, and `stream` is a hipStream_t or cudaStream_t of it. As MAGMA does, it waits for the stream in order
 * to read the sizes, and returns once the products are queued. */
wavefill_status wavefill_sgemm_vbatched(int trans_a, int trans_b, const int* m, const int* n, const int* k,
                                        float alpha, const float* const* a, const int* lda,
                                        const float* const* b, const int* ldb, float beta, float* const* c,
                                        const int* ldc, int count, void* stream);
wavefill_status wavefill_dgemm_vbatched(int trans_a, int trans_b, const int* m, const int* n, const int* k,
                                        double alpha, const double* const* a, const int* lda,
                                        const double* const* b, const int* ldb, double beta, double* const* c,
                                        const int* ldc, int count, void* stream);

#ifdef __cplusplus
}
#endif

/* After MAGMA's header, these take its queue too: put `wavefill_` before the name of the call. MAGMA's
 * callers check no status, so a failure is also printed. */
#ifdef MAGMA_TYPES_H
#include <stdio.h>

#if defined(MAGMA_HAVE_HIP) || defined(HAVE_HIP)
#define WAVEFILL_STREAM_OF_ magma_queue_get_hip_stream
#else
#define WAVEFILL_STREAM_OF_ magma_queue_get_cuda_stream
#endif
#define WAVEFILL_FOR_MAGMA_(name, T)                                                                       \
  static inline wavefill_status wavefill_magmablas_##name(                                                 \
      int trans_a, int trans_b, const int* m, const int* n, const int* k, T alpha, const T* const* a,      \
      const int* lda, const T* const* b, const int* ldb, T beta, T* const* c, const int* ldc, int count,   \
      magma_queue_t queue) {                                                                               \
    const wavefill_status status = wavefill_##name(trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, \
                                                   c, ldc, count, WAVEFILL_STREAM_OF_(queue));             \
    if (status != WAVEFILL_OK) fprintf(stderr, "wavefill_" #name ": %s\n", wavefill_last_error());         \
    return status;                                                                                         \
  }
WAVEFILL_FOR_MAGMA_(sgemm_vbatched, float)
WAVEFILL_FOR_MAGMA_(dgemm_vbatched, double)
#endif

#endif
