// A wavefill plug-in to start from: the textbook tiled GEMM, for a whole group in one launch.
//
//   hipcc -O3 -shared -fPIC -I include examples/plugins/tiled.hip -o libtiled.so
//   wavefill run googlenet --plugin tiled=libtiled.so --subject tiled
#include <hip/hip_runtime.h>

#include <cstdint>
#include <vector>

#include "wavefill_plugin.h"

namespace {

constexpr int TILE = 16;
// AMD GPUs take under 2^32 threads in a launch.
constexpr size_t MAX_BLOCKS = UINT32_MAX / (TILE * TILE);

// One block's share: the tile of one product's C that starts at this row and column.
struct Job {
  WavefillProduct product;
  int64_t row, col;
};

__global__ void multiply(const Job* jobs) {
  __shared__ float a[TILE][TILE], b[TILE][TILE];
  const Job job = jobs[blockIdx.x];
  const WavefillProduct& p = job.product;
  const int down = threadIdx.x / TILE, across = threadIdx.x % TILE;
  const int64_t row = job.row + down, col = job.col + across;

  float sum = 0;
  for (int64_t k = 0; k < p.k; k += TILE) {
    a[down][across] = row < p.m && k + across < p.k ? p.a[row * p.k + k + across] : 0;
    b[down][across] = col < p.n && k + down < p.k ? p.b[(k + down) * p.n + col] : 0;
    __syncthreads();
    for (int i = 0; i < TILE; i++) sum += a[down][i] * b[i][across];
    __syncthreads();
  }
  if (row < p.m && col < p.n) p.c[row * p.n + col] = sum;
}

struct Launch {
  Job* jobs;
  unsigned blocks;
  hipStream_t stream;
};

const char* error_text = nullptr;

int status_of(hipError_t error) {
  if (error == hipSuccess) return WAVEFILL_PLUGIN_OK;
  error_text = hipGetErrorName(error);
  return WAVEFILL_PLUGIN_FAILED;
}

void release(void* state) {
  auto* launch = static_cast<Launch*>(state);
  (void)hipFree(launch->jobs);
  delete launch;
}

int prepare(const WavefillGroup* group, uint32_t /* variant */, void** state) {
  std::vector<Job> jobs;
  for (const WavefillProduct* p = group->products; p < group->products + group->count; p++) {
    for (int64_t row = 0; row < p->m; row += TILE) {
      for (int64_t col = 0; col < p->n; col += TILE) jobs.push_back({*p, row, col});
    }
    if (jobs.size() > MAX_BLOCKS) {
      error_text = "too many tiles for one launch";
      return WAVEFILL_PLUGIN_UNSUPPORTED;
    }
  }
  auto* launch = new Launch{nullptr, unsigned(jobs.size()), static_cast<hipStream_t>(group->stream)};
  const size_t bytes = jobs.size() * sizeof(Job);
  hipError_t error = hipMalloc(reinterpret_cast<void**>(&launch->jobs), bytes);
  if (error == hipSuccess) error = hipMemcpyHtoDAsync(launch->jobs, jobs.data(), bytes, launch->stream);
  if (error == hipSuccess) error = hipStreamSynchronize(launch->stream);
  if (error == hipSuccess) {
    *state = launch;
  } else {
    release(launch);
  }
  return status_of(error);
}

int run(void* state) {
  const auto* launch = static_cast<const Launch*>(state);
  hipLaunchKernelGGL(multiply, dim3(launch->blocks), dim3(TILE * TILE), 0, launch->stream, launch->jobs);
  return status_of(hipGetLastError());
}

}  // namespace

const WavefillPlugin* wavefill_plugin() {
  static const WavefillPlugin plugin = {
      WAVEFILL_PLUGIN_VERSION,
      WAVEFILL_PLUGIN_HIP,
      "16x16 tiles through LDS",
      /* variants */ 1,
      /* can_be_captured */ 1,
      prepare,
      run,
      release,
      [] { return error_text; },
  };
  return &plugin;
}
