// Networks through the C API, on the device named first.
//
// In `data/embedding.onnx`, two embeddings are added and go through a dense layer, which gives
// y = (tokens + segments) * (1, 10) * mask * scale for indices up to 4. Tokens are int64, segments int32 and
// the mask bool, all [batch, length]. The scale is one float.
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "expect.h"

static bool is(const wavefill_tensor& tensor, const char* name, int32_t type, std::vector<int64_t> sizes,
               size_t bytes) {
  return !strcmp(tensor.name, name) && tensor.type == type && tensor.bytes == bytes &&
         std::vector<int64_t>(tensor.shape.sizes, tensor.shape.sizes + tensor.shape.rank) == sizes;
}

int main(int, char** argv) {
  wavefill_device* device;
  wavefill_stream* stream;
  OK(wavefill_device_open(argv[1], &device));
  OK(wavefill_stream_create(device, &stream));

  wavefill_model* model;
  REFUSED(wavefill_model_open("absent.onnx", &model), "absent.onnx: No such file");
  REFUSED(wavefill_model_open(nullptr, &model), "`path` is null");
  {
    std::ifstream file("tests/data/embedding.onnx", std::ios::binary);
    const std::string contents(std::istreambuf_iterator<char>(file), {});
    REFUSED(wavefill_model_from_bytes(contents.data(), contents.size() / 2, &model), "cut short");
    EXPECT(!model);
    OK(wavefill_model_from_bytes(contents.data(), contents.size(), &model));
  }

  const wavefill_tensor* tensors;
  size_t count;
  const int64_t open = WAVEFILL_OPEN;
  OK(wavefill_model_inputs(model, &tensors, &count));
  EXPECT(count == 4 && is(tensors[0], "tokens", WAVEFILL_I64, {open, open}, 0));
  EXPECT(tensors[1].type == WAVEFILL_I32 && tensors[2].type == WAVEFILL_BOOL);
  EXPECT(is(tensors[3], "scale", WAVEFILL_F32, {1}, 0));
  OK(wavefill_model_outputs(model, &tensors, &count));
  EXPECT(count == 1 && is(tensors[0], "y", WAVEFILL_F32, {open, open, 2}, 0));
  REFUSED(wavefill_model_outputs(model, &tensors, nullptr), "`count` is null");

  wavefill_network_plan *plan, *halved;
  const int64_t sizes[] = {1, 3}, negative[] = {1, -3};
  const wavefill_shape shapes[] = {{2, sizes}, {2, sizes}, {2, sizes}, {1, sizes}}, bad = {2, negative};
  const auto create = [&](int32_t type, const wavefill_shape* shapes, size_t count,
                          wavefill_network_plan** to) {
    return wavefill_network_plan_create_with_shapes(device, type, model, shapes, count, to);
  };
  REFUSED(wavefill_network_plan_create(device, WAVEFILL_F32, model, 1, &plan), "length");
  REFUSED(wavefill_network_plan_create(device, WAVEFILL_F32, model, -1, &plan), "`batch` is -1");
  REFUSED(create(WAVEFILL_F32, shapes, 3, &plan), "it has 4 inputs, and 3 were given");
  REFUSED(create(WAVEFILL_F32, &bad, 1, &plan), "`shapes[0].sizes[1]` is -3");
  REFUSED(create(WAVEFILL_I64, shapes, 4, &plan), "`type` is 7");
  EXPECT(create(WAVEFILL_F64, shapes, 4, &plan) == WAVEFILL_UNSUPPORTED);
  OK(create(WAVEFILL_F32, shapes, 4, &plan));
  OK(create(WAVEFILL_BF16, shapes, 4, &halved));
  wavefill_model_destroy(model);

  OK(wavefill_network_plan_outputs(halved, &tensors, &count));
  EXPECT(count == 1 && is(tensors[0], "y", WAVEFILL_BF16, {1, 3, 2}, 12));
  OK(wavefill_network_plan_inputs(plan, &tensors, &count));
  EXPECT(count == 4 && is(tensors[0], "tokens", WAVEFILL_I64, {1, 3}, 24) && tensors[2].bytes == 3);
  int32_t source = -1;
  OK(wavefill_network_plan_source(plan, &source));
  EXPECT(source == WAVEFILL_SOURCE_DEFAULT);

  const int64_t tokens[] = {1, 4, 2}, later_tokens[] = {3, 0, 0};
  const int32_t segments[] = {0, 0, 1};
  const uint8_t mask[] = {1, 0, 1};
  const float scale = 2;
  const void* const values[] = {tokens, segments, mask, &scale};
  void *inputs[4], *output;
  for (int i = 0; i < 4; i++) {
    OK(wavefill_malloc(device, tensors[i].bytes, &inputs[i]));
    OK(wavefill_upload(stream, inputs[i], values[i], tensors[i].bytes));
  }
  OK(wavefill_malloc(device, 6 * sizeof(float), &output));

  wavefill_binding* binding;
  void* const swapped[] = {inputs[1], inputs[0], inputs[2], inputs[3]};
  void* const nothing = nullptr;
  REFUSED(wavefill_network_bind(plan, stream, inputs, 3, &output, 1, &binding), "it has 4 inputs, and 3");
  REFUSED(wavefill_network_bind(plan, stream, swapped, 4, &output, 1, &binding),
          "`inputs[0]` needs 24 bytes");
  REFUSED(wavefill_network_bind(plan, stream, inputs, 4, &nothing, 1, &binding), "`outputs[0]` is null");
  REFUSED(wavefill_network_bind(plan, stream, inputs, 4, inputs, 1, &binding), "overlaps");
  OK(wavefill_network_bind(plan, stream, inputs, 4, &output, 1, &binding));
  wavefill_network_plan_destroy(plan);

  const auto result = [&](auto element) {
    std::vector<decltype(element)> y(6);
    OK(wavefill_run(binding));
    OK(wavefill_download(stream, y.data(), output, 6 * sizeof element));
    return y;
  };
  EXPECT((result(float{}) == std::vector<float>{2, 20, 0, 0, 6, 60}));
  OK(wavefill_upload(stream, inputs[0], later_tokens, sizeof later_tokens));
  EXPECT((result(float{}) == std::vector<float>{6, 60, 0, 0, 2, 20}));
  wavefill_binding_destroy(binding);

  const uint16_t one_in_bf16 = 0x3f80;
  OK(wavefill_upload(stream, inputs[3], &one_in_bf16, sizeof one_in_bf16));
  OK(wavefill_network_bind(halved, stream, inputs, 4, &output, 1, &binding));
  EXPECT(
      (result(uint16_t{}) == std::vector<uint16_t>{0x4040, 0x41f0, 0, 0, 0x3f80, 0x4120}));  // 3, 30, 1, 10

  wavefill_binding_destroy(binding);
  wavefill_network_plan_destroy(halved);
  for (void* memory : inputs) OK(wavefill_free(device, memory));
  OK(wavefill_free(device, output));
  wavefill_stream_destroy(stream);
  wavefill_device_close(device);
}
