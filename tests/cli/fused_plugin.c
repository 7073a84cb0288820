/* A plug-in for the CPU that has only the fused entry point. PLUGIN_FAULT names what it ignores. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "wavefill_plugin.h"

static int ignores(const char* name) {
  return getenv("PLUGIN_FAULT") && !strcmp(getenv("PLUGIN_FAULT"), name);
}

static double small_float(unsigned code, int exponent_bits, int digits) {
  const int exponent = code >> digits & ((1 << exponent_bits) - 1), bias = (1 << (exponent_bits - 1)) - 1;
  const unsigned fraction = code & ((1 << digits) - 1);
  const double magnitude = exponent ? ldexp(fraction + (1 << digits), exponent - bias - digits)
                                    : ldexp(fraction, 1 - bias - digits);
  return code >> (exponent_bits + digits) ? -magnitude : magnitude;
}

static double element(const void* array, uint32_t type, int64_t at) {
  const uint8_t* bytes = array;
  const unsigned half = bytes[at / 2] >> at % 2 * 4 & 15;
  switch (type) {
    case WAVEFILL_PLUGIN_F32:
      return ((const float*)array)[at];
    case WAVEFILL_PLUGIN_BF16:
      return small_float(((const uint16_t*)array)[at], 8, 7);
    case WAVEFILL_PLUGIN_E4M3:
      return small_float(bytes[at], 4, 3);
    case WAVEFILL_PLUGIN_INT8:
      return (int8_t)bytes[at];
    case WAVEFILL_PLUGIN_E2M1:
      return small_float(half, 2, 1);
    case WAVEFILL_PLUGIN_INT4:
      return (int)(half ^ 8) - 8;
    case WAVEFILL_PLUGIN_E8M0:
      return ldexp(1, bytes[at] - 127);
    default:
      return NAN;
  }
}

static double scale(WavefillScales scales, int64_t row, int64_t k) {
  if (!scales.values || ignores("scales")) return 1;
  return element(scales.values, scales.type, row / scales.block_rows * scales.blocks_k + k / scales.block_k);
}

static int64_t index_in_b(const WavefillFusedProduct* product, int64_t col, int64_t k) {
  const WavefillGeneralProduct* p = &product->gemm;
  if (!product->swizzle_b) return p->trans_b ? col * p->ldb + k : k * p->ldb + col;
  /* For 8-bit types, whose K is padded to 64. */
  return ((col / 16 * ((p->k + 63) / 64 * 4) + k / 16) * 16 + col % 16) * 16 + k % 16;
}

static int run(void* state) {
  const WavefillFusedGroup* group = state;
  for (const WavefillFusedProduct* f = group->products; f < group->products + group->count; f++) {
    const WavefillGeneralProduct* p = &f->gemm;
    for (int64_t at = 0; at < p->m * p->n; at++) {
      const int64_t row = at / p->n, col = at % p->n;
      float* c = (float*)p->c + row * p->ldc + col;
      double x = 0;
      for (int64_t k = 0; k < p->k; k++) {
        x += element(p->a, group->type_a, p->trans_a ? k * p->lda + row : row * p->lda + k) *
             scale(f->scale_a, row, k) * element(p->b, group->type_b, index_in_b(f, col, k)) *
             scale(f->scale_b, col, k);
      }
      x = p->alpha * x + (p->beta == 0 ? 0 : p->beta * (f->scale_c ? *f->scale_c : 1) * *c);
      if (f->bias && !ignores("bias")) x += element(f->bias, group->type_c, f->is_bias_per_row ? row : col);
      if (f->activation == WAVEFILL_PLUGIN_RELU) x = fmax(x, 0);
      if (f->activation == WAVEFILL_PLUGIN_GELU) x *= (1 + erf(x / sqrt(2))) / 2;
      *c = x * (f->scale_d ? *f->scale_d : 1);
    }
  }
  return WAVEFILL_PLUGIN_OK;
}

int wavefill_plugin_prepare_fused(const WavefillFusedGroup* group, uint32_t variant, void** state) {
  *state = (void*)group;
  return group->type_c == WAVEFILL_PLUGIN_F32 ? WAVEFILL_PLUGIN_OK : WAVEFILL_PLUGIN_UNSUPPORTED;
}

static void release(void* state) {}

const WavefillPlugin* wavefill_plugin(void) {
  static const WavefillPlugin plugin = {.version = WAVEFILL_PLUGIN_VERSION,
                                        .platform = WAVEFILL_PLUGIN_CPU,
                                        .variants = 1,
                                        .run = run,
                                        .release = release};
  return &plugin;
}
