/* The smallest plug-in: three nested loops on the CPU, so it needs no GPU. From the repository's root:
 *
 *   cc -O2 -shared -fPIC -I include examples/plugins/cpu_loop.c -o libloop.so
 *   wavefill check googlenet --plugin loop=./libloop.so --impl loop
 */
#include <stddef.h>

#include "wavefill_plugin.h"

/* Not timed. The group lasts until `release`, so it can serve as the state. */
static int prepare(const WavefillGroup* group, uint32_t variant, void** state) {
  (void)variant;
  *state = (void*)group;
  return WAVEFILL_PLUGIN_OK;
}

/* Timed. C starts as NaN, so every element must be written. */
static int run(void* state) {
  const WavefillGroup* group = state;
  for (const WavefillProduct* p = group->products; p < group->products + group->count; p++) {
    for (int64_t row = 0; row < p->m; row++) {
      for (int64_t col = 0; col < p->n; col++) {
        float sum = 0;
        for (int64_t i = 0; i < p->k; i++) sum += p->a[row * p->k + i] * p->b[i * p->n + col];
        p->c[row * p->n + col] = sum;
      }
    }
  }
  return WAVEFILL_PLUGIN_OK;
}

static void release(void* state) { (void)state; }

const WavefillPlugin* wavefill_plugin(void) {
  static const WavefillPlugin plugin = {
      .version = WAVEFILL_PLUGIN_VERSION,
      .platform = WAVEFILL_PLUGIN_CPU,
      .description = "three nested loops",
      .variants = 1,
      .prepare = prepare,
      .run = run,
      .release = release,
  };
  return &plugin;
}
