/* Version 1 of wavefill_plugin.h, as it was released. It must never change. */
#ifndef WAVEFILL_PLUGIN_H
#define WAVEFILL_PLUGIN_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#define WAVEFILL_PLUGIN_VERSION 1
enum { WAVEFILL_PLUGIN_CPU = 0, WAVEFILL_PLUGIN_HIP = 1, WAVEFILL_PLUGIN_CUDA = 2 };
enum { WAVEFILL_PLUGIN_OK = 0, WAVEFILL_PLUGIN_UNSUPPORTED = 1, WAVEFILL_PLUGIN_FAILED = 2 };
typedef struct WavefillProduct {
  const float* a;
  const float* b;
  float* c;
  int64_t m, n, k;
} WavefillProduct;
typedef struct WavefillGroup {
  const WavefillProduct* products;
  int64_t count;
  void* stream;
} WavefillGroup;

typedef struct WavefillPlugin {
  uint32_t version;
  uint32_t platform;
  const char* description;
  uint32_t variants;
  uint32_t can_be_captured;
  int (*prepare)(const WavefillGroup* group, uint32_t variant, void** state);
  int (*run)(void* state);
  void (*release)(void* state);
  const char* (*last_error)(void);
} WavefillPlugin;
__attribute__((visibility("default"))) const WavefillPlugin* wavefill_plugin(void);
enum {
  WAVEFILL_PLUGIN_F32 = 0,
  WAVEFILL_PLUGIN_TF32 = 1,
  WAVEFILL_PLUGIN_F16 = 2,
  WAVEFILL_PLUGIN_BF16 = 3,
  WAVEFILL_PLUGIN_F64 = 4
};
typedef struct WavefillGeneralProduct {
  const void* a;
  const void* b;
  void* c;
  int64_t m, n, k, lda, ldb, ldc;
  double alpha, beta;
  uint32_t trans_a, trans_b;
} WavefillGeneralProduct;

typedef struct WavefillGeneralGroup {
  const WavefillGeneralProduct* products;
  int64_t count;
  void* stream;
  uint32_t type;
} WavefillGeneralGroup;
__attribute__((visibility("default"))) int wavefill_plugin_prepare_general(const WavefillGeneralGroup* group,
                                                                           uint32_t variant, void** state);

#ifdef __cplusplus
}
#endif

#endif
