/* A plug-in for the CPU, in C, with two variants. PLUGIN_FAULT names what it gets wrong. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "wavefill_plugin.h"

typedef struct {
  const WavefillGroup* group;
  const WavefillGeneralGroup* general;
  uint32_t variant;
} State;

static int fault(const char* name) { return getenv("PLUGIN_FAULT") && !strcmp(getenv("PLUGIN_FAULT"), name); }

static int prepare(const WavefillGroup* group, uint32_t variant, void** state) {
  if (fault("unsupported") || (fault("picky") && variant == 0)) return WAVEFILL_PLUGIN_UNSUPPORTED;
  if (fault("tell") && variant == 0) printf("A is at %p\n", (const void*)group->products[0].a);
  if (fault("fail")) return WAVEFILL_PLUGIN_FAILED;
  *(State*)(*state = malloc(sizeof(State))) = (State){group, NULL, variant};
  return WAVEFILL_PLUGIN_OK;
}

#ifdef GENERAL
int wavefill_plugin_prepare_general(const WavefillGeneralGroup* group, uint32_t variant, void** state) {
  if (group->type != WAVEFILL_PLUGIN_F64) return WAVEFILL_PLUGIN_UNSUPPORTED;
  *(State*)(*state = malloc(sizeof(State))) = (State){NULL, group, variant};
  return WAVEFILL_PLUGIN_OK;
}
#endif

static int run_general(const WavefillGeneralGroup* group) {
  for (const WavefillGeneralProduct* p = group->products; p < group->products + group->count; p++) {
    const double *a = p->a, *b = p->b;
    for (int64_t at = 0; at < p->m * p->n; at++) {
      const int64_t row = at / p->n, col = at % p->n;
      double sum = 0, *c = (double*)p->c + row * p->ldc + col;
      for (int64_t i = 0; i < p->k; i++) {
        sum += a[p->trans_a ? i * p->lda + row : row * p->lda + i] *
               b[p->trans_b ? col * p->ldb + i : i * p->ldb + col];
      }
      *c = p->alpha * sum + (p->beta == 0 ? 0 : p->beta * *c);
    }
  }
  return WAVEFILL_PLUGIN_OK;
}

/* The slower variant is released just before the faster one's samples are taken. */
static int has_released;

static void release(void* state) {
  has_released = 1;
  free(state);
}

static int run(void* opaque) {
  const State* state = opaque;
  if (fault("abort") || (fault("abort-late") && has_released)) abort();
  if (state->general) return run_general(state->general);
  for (int64_t index = 0; index < state->group->count; index++) {
    const WavefillProduct p = state->group->products[index];
    if (fault("hang") && p.m == 20) {
      fclose(fopen("hanging", "w"));
      for (;;) pause();
    }
    for (int64_t at = 0; at < p.m * p.n; at++) {
      float sum = fault("spoil") && state->variant == 1 ? 0.01f : 0;
      for (int64_t i = 0; i < p.k; i++) sum += p.a[at / p.n * p.k + i] * p.b[i * p.n + at % p.n];
      p.c[at] = sum;
    }
    if (fault("scribble") && p.m * p.k > 0) *(float*)p.a = 0;
  }
  return WAVEFILL_PLUGIN_OK;
}

static const char* last_error(void) { return "not\ntoday"; }

const WavefillPlugin* wavefill_plugin(void) {
  static WavefillPlugin plugin = {
      WAVEFILL_PLUGIN_VERSION, WAVEFILL_PLUGIN_CPU, "plain loops", 2, 0, prepare, run, release, last_error};
  if (fault("load")) abort();
  if (fault("load-hang") || fault("child")) {
    if (fork() == 0 || fault("load-hang")) sleep(600), _exit(0);
  }
  if (fault("version")) plugin.version = 99;
  if (fault("stream")) plugin.platform = WAVEFILL_PLUGIN_HIP;
  if (fault("null")) plugin.run = NULL;
  return &plugin;
}
