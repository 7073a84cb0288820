// Mistakes with memory from wavefill_malloc, on the device that is named.
#include <sys/wait.h>
#include <unistd.h>

#include <vector>

#include "expect.h"

static wavefill_device* device;
static wavefill_stream* stream;

static float* filled(size_t count, float value) {
  void* memory;
  OK(wavefill_malloc(device, count * sizeof(float), &memory));
  OK(wavefill_upload(stream, memory, std::vector<float>(count, value).data(), count * sizeof(float)));
  return static_cast<float*>(memory);
}

int main(int, char** arguments) {
  const bool is_opencl = strstr(arguments[1], "opencl");
  OK(wavefill_device_open(arguments[1], &device));
  OK(wavefill_stream_create(device, &stream));
  float *a = filled(64, 1), *b = filled(64, 2), *too_short = filled(63, 0), *neighbour = filled(64, 7);
  float *c = filled(65, 0), on_host[128] = {};

  REFUSED(wavefill_upload(stream, too_short, on_host, 512),
          "`to` needs 512 bytes, and its allocation has 252");
  REFUSED(wavefill_download(stream, on_host, a + 1, 256), "`from` needs 256 bytes");

  if (is_opencl) {
    REFUSED(wavefill_upload(stream, a, b, 4), "must be the host's");
    REFUSED(wavefill_download(stream, a, b, 4), "must be the host's");
  }

  const wavefill_product product = wavefill_product_of(8, 8, 8);
  wavefill_plan* plan;
  wavefill_binding* binding;
  OK(wavefill_plan_create(device, WAVEFILL_F32, WAVEFILL_F32, &product, 1, &plan));
  const auto bind = [&](const wavefill_operands& operands) {
    return wavefill_bind(plan, stream, &operands, 1, &binding);
  };
  REFUSED(bind({a, b, too_short, nullptr}), "C of 8x8x8");
  REFUSED(bind({a + 1, b, c, nullptr}), "A of 8x8x8");
  if (is_opencl) REFUSED(bind({on_host, b, c, nullptr}), "not in memory from wavefill_malloc");
  OK(bind({a, b, c + 1, nullptr}));
  OK(wavefill_free(device, a));
  REFUSED(wavefill_free(device, a), "freed already");
  OK(wavefill_run(binding));
  OK(wavefill_download(stream, on_host, c, 260));
  EXPECT(on_host[0] == 0 && on_host[1] == 16 && on_host[64] == 16);
  OK(wavefill_download(stream, on_host, neighbour, 256));
  EXPECT(on_host[0] == 7 && on_host[63] == 7);

  if (is_opencl && fork() == 0) {
    alarm(60);
    REFUSED(wavefill_run(binding), "forked");
    REFUSED(wavefill_download(stream, on_host, c, 4), "forked");
    REFUSED(wavefill_stream_synchronize(stream), "forked");
    wavefill_device* again;
    EXPECT(wavefill_device_open(arguments[1], &again) != WAVEFILL_OK &&
           strstr(wavefill_last_error(), "forked"));
    wavefill_binding_destroy(binding);
    wavefill_plan_destroy(plan);
    wavefill_free(device, b);
    wavefill_stream_destroy(stream);
    wavefill_device_close(device);
    _exit(0);
  }
  int status = 0;
  wait(&status);
  EXPECT(status == 0);
}
