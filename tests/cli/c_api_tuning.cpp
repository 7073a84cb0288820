// Checks one product on the CPU, and prints what the library says of the tuning cache.
#include <vector>

#include "expect.h"

int main() {
  wavefill_device* device;
  wavefill_stream* stream;
  wavefill_plan* plan;
  wavefill_binding* binding;
  OK(wavefill_device_open("cpu", &device));
  OK(wavefill_stream_create(device, &stream));
  const wavefill_product product = wavefill_product_of(5, 6, 7);
  OK(wavefill_plan_create(device, WAVEFILL_F32, WAVEFILL_F32, &product, 1, &plan));
  std::vector<float> a(5 * 7, 2), b(7 * 6, 3), c(5 * 6);
  const wavefill_operands operands = {a.data(), b.data(), c.data(), nullptr};
  OK(wavefill_bind(plan, stream, &operands, 1, &binding));
  OK(wavefill_run(binding));
  EXPECT(c == std::vector<float>(5 * 6, 42));

  const wavefill_rnn rnn = wavefill_rnn_of(WAVEFILL_RNN_RELU, 1, 1, 1, 1);
  const wavefill_rnn_weights weights = {a.data(), b.data(), nullptr, nullptr};
  wavefill_rnn_plan* rnn_plan;
  int32_t source = -1;
  OK(wavefill_rnn_plan_create(device, WAVEFILL_F16, &rnn, &weights, 1, &rnn_plan));
  OK(wavefill_rnn_plan_source(rnn_plan, &source));
  EXPECT(source == WAVEFILL_SOURCE_DEFAULT);
  REFUSED(wavefill_plan_source(nullptr, &source), "`plan` is null");
  REFUSED(wavefill_plan_source(plan, nullptr), "`source` is null");
  EXPECT(*wavefill_device_tuning_status(nullptr) == 0);
  OK(wavefill_plan_source(plan, &source));
  printf("source %d\n%s\n", source, wavefill_device_tuning_status(device));
}
