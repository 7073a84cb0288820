/* wavefill from C: a planned group, a layer of experts, and the one-shot call. From the repository's root:
 *
 *   cargo build --release
 *   cc examples/c/grouped.c -I include -L target/release -lwavefill -Wl,-rpath,"$PWD/target/release"
 *   ./a.out
 */
#include <stdio.h>
#include <stdlib.h>

#include "wavefill.h"

static wavefill_device* device;
static wavefill_stream* stream;

static void check(wavefill_status status) {
  if (status == WAVEFILL_OK) return;
  fprintf(stderr, "wavefill: %s\n", wavefill_last_error());
  exit(1);
}

/* hipMalloc and hipMemcpy would do as well. This program leaves the memory to its exit. */
static void* on_device(const void* values, size_t bytes) {
  void* memory;
  check(wavefill_malloc(device, bytes, &memory));
  check(wavefill_upload(stream, memory, values, bytes));
  return memory;
}

static void show(const char* name, const void* c, int count) {
  float values[8];
  check(wavefill_download(stream, values, c, count * sizeof(float)));
  printf("%s:", name);
  for (int i = 0; i < count; i++) printf(" %g", values[i]);
  printf("\n");
}

static const float A[] = {1, 2, 3, 4, 5, 6}, B[] = {1, 0, 0, 1, 1, -1}, BIAS[] = {10, 0}, ZEROS[8] = {0};

static void planned_group(const void* a, const void* b) {
  wavefill_product products[2] = {wavefill_product_of(2, 2, 3), wavefill_product_of(2, 2, 3)};
  products[1].trans_b = 1;
  products[1].alpha = -1;
  products[1].bias = WAVEFILL_BIAS_PER_COLUMN;
  products[1].activation = WAVEFILL_RELU;
  wavefill_plan* plan;
  check(wavefill_plan_create(device, WAVEFILL_F32, WAVEFILL_F32, products, 2, &plan));

  const wavefill_operands operands[2] = {{a, b, on_device(ZEROS, 16), NULL},
                                         {a, b, on_device(ZEROS, 16), on_device(BIAS, sizeof BIAS)}};
  wavefill_binding* binding;
  check(wavefill_bind(plan, stream, operands, 2, &binding));
  check(wavefill_run(binding));
  show("A B", operands[0].c, 4);
  show("relu(bias - A B')", operands[1].c, 4);
  wavefill_binding_destroy(binding);
  wavefill_plan_destroy(plan);
}

/* Three tokens of two features, and three experts that each map them to one. */
static void experts(const void* tokens, const void* weights) {
  const wavefill_product layer = wavefill_product_of(3, 1, 2);
  wavefill_plan* plan;
  check(wavefill_plan_create_experts(device, WAVEFILL_F32, WAVEFILL_F32, &layer, 3, &plan));

  const int32_t routed[] = {1, 0, 2};
  const wavefill_operands operands = {tokens, weights, on_device(ZEROS, 12), NULL};
  wavefill_binding* binding;
  check(wavefill_bind_experts(plan, stream, &operands, (int32_t*)on_device(routed, sizeof routed), &binding));
  check(wavefill_run(binding));
  show("experts", operands.c, 3);
  wavefill_binding_destroy(binding);
  wavefill_plan_destroy(plan);
}

/* As in MAGMA, everything is column-major and every array is on the device. */
static void one_shot(const float* a, const float* b) {
  float* c[] = {(float*)on_device(ZEROS, 16), (float*)on_device(ZEROS, 12)};
  const float *as[] = {a, a}, *bs[] = {b, b};
  const int m[] = {2, 3}, n[] = {2, 1}, k[] = {3, 2};
  const int *device_m = (int*)on_device(m, sizeof m), *device_n = (int*)on_device(n, sizeof n),
            *device_k = (int*)on_device(k, sizeof k);
  check(wavefill_sgemm_vbatched(WAVEFILL_NO_TRANS, WAVEFILL_NO_TRANS, device_m, device_n, device_k, 2,
                                (const float**)on_device(as, sizeof as), device_m,
                                (const float**)on_device(bs, sizeof bs), device_k, 0,
                                (float**)on_device(c, sizeof c), device_m, 2, NULL));
  show("vbatched", c[0], 4);
  show("vbatched", c[1], 3);
}

int main(void) {
  check(wavefill_device_open("auto", &device));
  check(wavefill_stream_wrap(device, NULL, &stream));
  const float *a = (float*)on_device(A, sizeof A), *b = (float*)on_device(B, sizeof B);
  planned_group(a, b);
  experts(a, b);
  one_shot(a, b);
  wavefill_stream_destroy(stream);
  wavefill_device_close(device);
  return 0;
}
