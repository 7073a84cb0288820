/* Puts your own grouped GEMM beside wavefill's: `wavefill run SUITE --plugin NAME=lib.so`.
 *
 * Build a shared library that defines `wavefill_plugin`. It links nothing of wavefill's. Its work is
 * verified, timed and plotted like any baseline's, in a worker process, on one thread. See
 * docs/reference/plugins.md. */
#ifndef WAVEFILL_PLUGIN_H
#define WAVEFILL_PLUGIN_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A plug-in built against one version keeps working with every later wavefill. */
#define WAVEFILL_PLUGIN_VERSION 2

/* Where the operands are, and what kind of stream comes with them. */
enum { WAVEFILL_PLUGIN_CPU = 0, WAVEFILL_PLUGIN_HIP = 1, WAVEFILL_PLUGIN_CUDA = 2 };

/* What `prepare` and `run` return. Any other value is a failure too. */
enum { WAVEFILL_PLUGIN_OK = 0, WAVEFILL_PLUGIN_UNSUPPORTED = 1, WAVEFILL_PLUGIN_FAILED = 2 };

/* C[m,n] = A[m,k] B[k,n] in f32, row-major with tight rows. m and n are at least 1; with k = 0, C is zeros.
 * C holds NaN beforehand. The addresses may be aligned to no more than a float. */
typedef struct WavefillProduct {
  const float* a;
  const float* b;
  float* c;
  int64_t m, n, k;
} WavefillProduct;

/* Independent products. The struct and its list are in the host's memory, and last until `release`. */
typedef struct WavefillGroup {
  const WavefillProduct* products;
  int64_t count; /* at least 1 */
  void* stream;  /* a hipStream_t or cudaStream_t of the thread's current device, or null on the CPU */
} WavefillGroup;

typedef struct WavefillPlugin {
  uint32_t version;        /* WAVEFILL_PLUGIN_VERSION */
  uint32_t platform;       /* WAVEFILL_PLUGIN_CPU, _HIP or _CUDA */
  const char* description; /* for the record of a run: what it is, with its version */

  /* How many configurations it has for a group, such as tile shapes: at least 1. Each is prepared and timed,
   * and the fastest stands for the plug-in. Several may be prepared at once. */
  uint32_t variants;
  /* 1 if `run` may be captured in a graph, as ours and the baselines' are. That takes a `run` which only
   * enqueues: it does not synchronise, allocate or copy from the host. */
  uint32_t can_be_captured;

  /* Not timed. It may allocate, copy and synchronise, but not read A or B. Sets `*state` on success.
   * It may be null if the plug-in defines one of the two functions below, which then gets its groups. */
  int (*prepare)(const WavefillGroup* group, uint32_t variant, void** state);
  /* Timed, and called many times. Computes the whole group, on the group's stream. */
  int (*run)(void* state);
  /* Called once for each `prepare` that succeeded, when its work is done. */
  void (*release)(void* state);
  /* Why the last call did not succeed. The function, or its result, may be null. */
  const char* (*last_error)(void);
} WavefillPlugin;

/* Returns a struct that lasts as long as the library. */
__attribute__((visibility("default"))) const WavefillPlugin* wavefill_plugin(void);

/* A plug-in that also defines the function below is given the groups that `prepare` cannot describe: those of
 * another type, or with a transpose, a scalar or a leading dimension. Without it, they are unsupported. */

/* 16-bit types accumulate in f32. TF32 is f32 that may be multiplied as tf32. */
enum {
  WAVEFILL_PLUGIN_F32 = 0,
  WAVEFILL_PLUGIN_TF32 = 1,
  WAVEFILL_PLUGIN_F16 = 2,
  WAVEFILL_PLUGIN_BF16 = 3,
  WAVEFILL_PLUGIN_F64 = 4,
  /* Only a WavefillFusedGroup has the rest. */
  WAVEFILL_PLUGIN_E4M3 = 5,
  WAVEFILL_PLUGIN_E5M2 = 6,
  WAVEFILL_PLUGIN_E4M3_FNUZ = 7,
  WAVEFILL_PLUGIN_E5M2_FNUZ = 8,
  WAVEFILL_PLUGIN_INT8 = 9,
  WAVEFILL_PLUGIN_INT32 = 10,
  WAVEFILL_PLUGIN_E2M1 = 11, /* two to a byte, the first in the low half */
  WAVEFILL_PLUGIN_INT4 = 12, /* likewise, and signed */
  WAVEFILL_PLUGIN_E8M0 = 13  /* only for scales */
};

/* Row-major C = alpha op(A) op(B) + beta C, where op(A) is m x k. With beta = 0, C holds NaN beforehand. */
typedef struct WavefillGeneralProduct {
  const void* a;
  const void* b;
  void* c;
  int64_t m, n, k, lda, ldb, ldc;
  double alpha, beta;
  uint32_t trans_a, trans_b; /* 0 or 1 */
} WavefillGeneralProduct;

typedef struct WavefillGeneralGroup {
  const WavefillGeneralProduct* products;
  int64_t count;
  void* stream;
  uint32_t type; /* of A, B and C */
} WavefillGeneralGroup;

/* As `prepare`. The plug-in's `run` and `release` take its state. */
__attribute__((visibility("default"))) int wavefill_plugin_prepare_general(const WavefillGeneralGroup* group,
                                                                           uint32_t variant, void** state);

/* A plug-in that defines the function below is given every group that the others cannot describe: those with
 * a bias, an activation, scales, a narrow type or mixed types. It must apply all that a group has, or decline
 * it. */

enum { WAVEFILL_PLUGIN_IDENTITY = 0, WAVEFILL_PLUGIN_RELU = 1, WAVEFILL_PLUGIN_GELU = 2 /* with erf */ };

/* The scale of op(A)[i,p], or of op(B)[p,i], is values[i / block_rows * blocks_k + p / block_k]. */
typedef struct WavefillScales {
  const void* values;                    /* null if the operand has no scales */
  int64_t block_rows, block_k, blocks_k; /* each at least 1 */
  uint32_t type;                         /* F32, BF16, E4M3 or E8M0 */
} WavefillScales;

/* C = scale_d activation(alpha (scale_a op(A)) (scale_b op(B)) + beta scale_c C + bias). All that it points
 * to is on the device. `prepare` may read the scales, to lay them out for its kernel. */
typedef struct WavefillFusedProduct {
  WavefillGeneralProduct gemm;
  const void* bias;         /* of C's type, or null */
  uint32_t is_bias_per_row; /* 1 for m values, 0 for n */
  uint32_t activation;
  WavefillScales scale_a, scale_b;
  const float *scale_c, *scale_d; /* one value each, or null */
  uint32_t swizzle_a, swizzle_b;  /* 1 if it is in tiles, as docs/reference/suites.md defines them */
} WavefillFusedProduct;

typedef struct WavefillFusedGroup {
  const WavefillFusedProduct* products;
  int64_t count;
  void* stream;
  uint32_t type_a, type_b, type_c;
} WavefillFusedGroup;

/* As `prepare`. It is new in version 2. */
__attribute__((visibility("default"))) int wavefill_plugin_prepare_fused(const WavefillFusedGroup* group,
                                                                         uint32_t variant, void** state);

#ifdef __cplusplus
}
#endif

#endif
