// Stand-ins for the vendors' runtimes and libraries, so that the harness's side of them is tested with no
// GPU. Work runs as plain loops, or joins a graph; the clock counts operations, at 5 us each unless said
// otherwise.
//
//   FAKE_ARCH    the GPUs, such as gfx942, sm_90 or gfx1103,gfx906; there is none without it
//   FAKE_FAULT   what a BLAS gets wrong: silent, spoil, abort, hang, capture, synchronize or wait;
//                or its time: instant, slow (by half as much again) or jitter (by up to 30% each sample);
//                or what else does: lt, magma, occupancy, timestamps, foreign (Lt and MAGMA are for another
//                GPU), cheat (a solution skips its work), integrated (the first GPU is), launch (more blocks
//                make one faster), throttle (an NVIDIA GPU is too hot), lonely (there is no cooperative
//                launch, and no room for a cluster) or stuck (blocks give up waiting)
#pragma once

#include <cstdlib>
#include <functional>
#include <string>
#include <thread>
#include <tuple>
#include <utility>

using Work = std::function<void()>;

struct Stream {
  bool is_capturing = false, is_joined = true;
  bool is_spoilt = false;  // as HIP leaves it after a spoilt capture, until the next
  std::thread callback;
  Work held;  // a fill behind a callback waits, so that work on other streams can overtake it

  void release() {
    if (held) std::exchange(held, nullptr)();
  }

  void drain() {
    if (callback.joinable()) callback.join();
    release();
  }
};

constexpr int INVALID = 1;
inline int last_error = 0;
inline double clock_ms = 0;
inline double jitter = 1;  // drawn anew whenever a sample's time is read

int enqueue(Stream* stream, Work work, double microseconds = 5);

struct Launch;
void compute_layers(const Launch& launch);
struct Recurrence;
void compute_recurrence(const Recurrence& layer, bool is_whole);

enum Type { F32, F64, F16, BF16, I8, I32, E4M3, E5M2, E4M3_FNUZ, E5M2_FNUZ, UNKNOWN };

inline int bytes_of(Type type) {
  return type == F64 ? 8 : type == F32 || type == I32 ? 4 : type == F16 || type == BF16 ? 2 : 1;
}

// Steps are to the next row, and to the next column.
struct Matrix {
  const void* start;
  Type type;
  long row_stride, col_stride;

  Matrix further(long elements) const {
    return {static_cast<const char*>(start) + elements * bytes_of(type), type, row_stride, col_stride};
  }
};

struct Epilogue {
  Matrix bias = {};  // none if it starts at null
  bool has_relu = false, has_gelu = false;
};

// C = activation(alpha A B + beta C + bias). GELU is in its tanh form, as the libraries have it.
void multiply(int m, int n, int k, double alpha, Matrix a, Matrix b, double beta, Matrix c,
              Epilogue epilogue = {});

inline std::string setting(const char* name) { return getenv(name) ? getenv(name) : ""; }
inline bool has_gpu(const char* prefix) { return setting("FAKE_ARCH").rfind(prefix, 0) == 0; }
inline bool fault(const char* name) { return setting("FAKE_FAULT") == name; }

template <class T, class Value>
int give(T* to, Value value) {
  *to = value;
  return 0;
}

#define ONE(name, parameters, ...) \
  extern "C" auto name parameters { __VA_ARGS__; }
#define BOTH(amd, nvidia, parameters, ...) \
  ONE(amd, parameters, __VA_ARGS__) ONE(nvidia, parameters, __VA_ARGS__)
