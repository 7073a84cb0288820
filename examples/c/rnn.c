/* A stream fed to an RNN in two chunks: cc examples/c/rnn.c -Iinclude -Ltarget/release -lwavefill */
#include <stdio.h>
#include <stdlib.h>

#include "wavefill.h"

static void check(wavefill_status status) {
  if (status != WAVEFILL_OK) fprintf(stderr, "%s\n", wavefill_last_error()), exit(1);
}

int main(void) {
  wavefill_device* device;
  wavefill_stream* stream;
  check(wavefill_device_open("auto", &device));
  check(wavefill_stream_create(device, &stream));

  /* One ReLU unit, which adds its input to half of its state. */
  enum { STEPS = 3 };
  const float input_weight = 1, state_weight = 0.5f, zero = 0, chunks[][STEPS] = {{4, 2, 6}, {0, 2, -9}};
  const wavefill_rnn rnn = wavefill_rnn_of(WAVEFILL_RNN_RELU, 1, 1, STEPS, 1);
  const wavefill_rnn_weights weights = {&input_weight, &state_weight, NULL, NULL};
  wavefill_rnn_plan* plan;
  check(wavefill_rnn_plan_create(device, WAVEFILL_F32, &rnn, &weights, 1, &plan));

  void *input, *output, *state;
  check(wavefill_malloc(device, sizeof chunks[0], &input));
  check(wavefill_malloc(device, sizeof chunks[0], &output));
  check(wavefill_malloc(device, sizeof zero, &state));
  check(wavefill_upload(stream, state, &zero, sizeof zero));
  const wavefill_rnn_operands operands = {.input = input, .output = output, .h_0 = state, .h_n = state};
  wavefill_binding* binding;
  check(wavefill_rnn_bind(plan, stream, &operands, &binding));

  for (int chunk = 0; chunk < 2; chunk++) {
    float outputs[STEPS];
    check(wavefill_upload(stream, input, chunks[chunk], sizeof outputs));
    check(wavefill_run(binding));
    check(wavefill_download(stream, outputs, output, sizeof outputs));
    printf("%g %g %g\n", outputs[0], outputs[1], outputs[2]);
  }

  wavefill_binding_destroy(binding);
  wavefill_rnn_plan_destroy(plan);
  check(wavefill_free(device, input));
  check(wavefill_free(device, output));
  check(wavefill_free(device, state));
  wavefill_stream_destroy(stream);
  wavefill_device_close(device);
  return 0;
}
