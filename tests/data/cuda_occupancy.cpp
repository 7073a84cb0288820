// Prints what CUDA's own occupancy calculator makes of each line of cases.inc.
#include <cuda_occupancy.h>

#include <cstdio>

const struct Case {
  int version, cu_waves, cu_lds_bytes, threads, registers, lds_bytes;
} CASES[] = {
#include "cases.inc"
};

int main() {
  for (const Case& test : CASES) {
    cudaOccDeviceProp device;
    device.computeMajor = test.version / 10;
    device.computeMinor = test.version % 10;
    device.warpSize = 32;
    device.numSms = 1;
    device.maxThreadsPerBlock = 1024;
    device.maxThreadsPerMultiprocessor = 32 * test.cu_waves;
    device.regsPerBlock = device.regsPerMultiprocessor = 65536;
    device.reservedSharedMemPerBlock = 1024;
    device.sharedMemPerBlock = 48 * 1024;
    device.sharedMemPerMultiprocessor = test.cu_lds_bytes;
    device.sharedMemPerBlockOptin = test.cu_lds_bytes - 1024;

    cudaOccFuncAttributes kernel;
    kernel.maxThreadsPerBlock = 1024;
    kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
    kernel.numRegs = test.registers;
    kernel.maxDynamicSharedSizeBytes = test.lds_bytes;

    cudaOccDeviceState state;
    cudaOccResult result;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, test.threads,
                                                test.lds_bytes)) {
      return 1;
    }
    printf("blocks %d\n", result.activeBlocksPerMultiprocessor);
  }
}
