// Stand-ins for the vendors' runtimes and libraries, so that the harness's side of them is tested with no
// GPU. Work runs as plain loops, or joins a graph; the clock counts operations, at 5 us each unless said
// otherwise.
//
//   FAKE_ARCH    the GPUs, such as gfx942, sm_90 or gfx1103,gfx906; there is none without it
//   FAKE_FAULT   what a BLAS gets wrong: silent, spoil, abort, capture or synchronize;
//                or what else does: lt, magma, occupancy, stamps, foreign (Lt and MAGMA are for another GPU),
//                cheat (a solution skips its work), integrated (the first GPU is), or launch (more blocks
//                make one faster)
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

int enqueue(Stream* stream, Work work, double microseconds = 5);

enum Type { F32, F64, F16, BF16, UNKNOWN };

// Steps are to the next row, and to the next column.
struct Matrix {
  const void* start;
  Type type;
  long row_step, col_step;

  Matrix further(long elements) const {
    const long bytes = type == F64 ? 8 : type == F32 ? 4 : 2;
    return {static_cast<const char*>(start) + elements * bytes, type, row_step, col_step};
  }
};

// C = alpha A B + beta C.
void multiply(int m, int n, int k, double alpha, Matrix a, Matrix b, double beta, Matrix c);

inline std::string setting(const char* name) { return getenv(name) ? getenv(name) : ""; }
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
