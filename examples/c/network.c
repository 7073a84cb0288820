/* Runs an ONNX model on inputs of zeros: cc examples/c/network.c -Iinclude -Ltarget/release -lwavefill */
#include <stdio.h>
#include <stdlib.h>

#include "wavefill.h"

static void check(wavefill_status status) {
  if (status != WAVEFILL_OK) fprintf(stderr, "%s\n", wavefill_last_error()), exit(1);
}

static void* zeros(size_t bytes) {
  void* memory = calloc(1, bytes);
  if (!memory) perror("calloc"), exit(1);
  return memory;
}

static void describe(const wavefill_tensor* tensor) {
  printf("%s", tensor->name);
  for (int64_t axis = 0; axis < tensor->shape.rank; axis++)
    printf("%c%lld", axis ? 'x' : ' ', (long long)tensor->shape.sizes[axis]);
}

int main(int argc, char** argv) {
  if (argc != 2) return fprintf(stderr, "usage: %s MODEL.onnx\n", argv[0]), 2;
  wavefill_device* device;
  wavefill_stream* stream;
  check(wavefill_device_open("auto", &device));
  check(wavefill_stream_create(device, &stream));

  wavefill_model* model;
  wavefill_network_plan* plan;
  check(wavefill_model_open(argv[1], &model));
  check(wavefill_network_plan_create(device, WAVEFILL_F32, model, 1, &plan)); /* a batch of one */
  wavefill_model_destroy(model);

  const wavefill_tensor *inputs, *outputs;
  size_t input_count, output_count;
  check(wavefill_network_plan_inputs(plan, &inputs, &input_count));
  check(wavefill_network_plan_outputs(plan, &outputs, &output_count));
  /* The inputs' addresses, and then the outputs'. */
  void** memory = zeros((input_count + output_count) * sizeof *memory);
  for (size_t i = 0; i < input_count; i++) {
    void* values = zeros(inputs[i].bytes);
    check(wavefill_malloc(device, inputs[i].bytes, &memory[i]));
    check(wavefill_upload(stream, memory[i], values, inputs[i].bytes));
    free(values);
    describe(&inputs[i]), printf("\n");
  }
  for (size_t i = 0; i < output_count; i++)
    check(wavefill_malloc(device, outputs[i].bytes, &memory[input_count + i]));

  wavefill_binding* binding;
  check(wavefill_network_bind(plan, stream, (const void* const*)memory, input_count, memory + input_count,
                              output_count, &binding));
  check(wavefill_run(binding));
  for (size_t i = 0; i < output_count; i++) {
    float first;
    check(wavefill_download(stream, &first, memory[input_count + i], sizeof first));
    describe(&outputs[i]), printf(" starts with %.3f\n", first);
  }

  wavefill_binding_destroy(binding);
  wavefill_network_plan_destroy(plan);
  for (size_t i = 0; i < input_count + output_count; i++) check(wavefill_free(device, memory[i]));
  free(memory);
  wavefill_stream_destroy(stream);
  wavefill_device_close(device);
  return 0;
}
