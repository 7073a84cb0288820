// rocBLAS, cuBLAS, their Lt libraries, and MAGMA.

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "fake.h"

namespace {

struct Handle {
  Stream* stream = nullptr;
};

struct Operations {
  int of[2] = {};
};

struct Layout {
  int type;
  long rows, cols, leading, stride = 0;
  int count = 1;
};

template <int ALGORITHM_WORDS>
struct Heuristic {
  long algorithm[ALGORITHM_WORDS], workspace_bytes;
  int state, unused[5];
};

// Beside a library's own choice, 0: one that is slower, one that is faster, and one that it then refuses.
constexpr int SOLUTIONS = 4, FASTER = 2, REFUSED = 3;

constexpr double CHEATS_TIME = 1;

double microseconds_of(long solution) {
  return solution == 0 ? 5 : solution == FASTER ? 2 : fault("cheat") ? CHEATS_TIME : 9;
}

template <class Result>
int list_solutions(int room, Result* results, int* found) {
  constexpr int INVALID_VALUE = 3;
  if (fault("foreign")) return INVALID_VALUE;
  for (*found = 0; *found < room && *found < SOLUTIONS; ++*found) results[*found] = {{*found}};
  return 0;
}

int set_layout(Layout* layout, int attribute, int count_attribute, const void* value) {
  if (attribute == count_attribute) return give(&layout->count, *static_cast<const int*>(value));
  return attribute == count_attribute + 1 ? give(&layout->stride, *static_cast<const long*>(value)) : INVALID;
}

// rocBLAS has numbers of its own for types. All but NVIDIA's libraries call a transpose 112.
Type type_of(int number) {
  const std::pair<int, int> names[] = {{0, 151}, {1, 152}, {2, 150}, {14, 168}};
  return Type(std::find_if(names, names + UNKNOWN,
                           [&](auto both) { return number == both.first || number == both.second; }) -
              names);
}

struct Stored {
  const void* start;
  int type;
  long leading, stride = 0;
  int operation = 0;

  bool is_transposed() const { return operation == 1 || operation == 112; }
  bool holds(int rows, int cols) const {
    return type_of(type) != UNKNOWN && leading >= std::max(1, is_transposed() ? cols : rows);
  }
  Matrix at(long index) const {
    return Matrix{start, type_of(type), is_transposed() ? leading : 1, is_transposed() ? 1 : leading}.further(
        index * stride);
  }
};

double scalar(const void* list, int type, int index = 0) {
  return type_of(type) == F64 ? static_cast<const double*>(list)[index]
                              : static_cast<const float*>(list)[index];
}

int batched(Handle* handle, int m, int n, int k, double alpha, Stored a, Stored b, double beta, Stored c,
            int count = 1, double microseconds = 5) {
  if (fault("abort")) puts("a library's last words"), fflush(stdout), abort();
  if (fault("capture") && handle->stream->is_capturing) return INVALID;
  if (fault("synchronize")) handle->stream->drain();
  if (!a.holds(m, k) || !b.holds(k, n) || !c.holds(m, n)) return INVALID;
  return enqueue(
      handle->stream,
      [=] {
        if (fault("silent") || (fault("cheat") && microseconds == CHEATS_TIME)) return;
        for (int i = 0; i < count; i++) multiply(m, n, k, alpha, a.at(i), b.at(i), beta, c.at(i));
        if (fault("spoil")) *(float*)c.at(count - 1).further(m * n - 1).start += 0.01f;
      },
      microseconds);
}

}  // namespace

// clang-format off
ONE(rocblas_get_version_string, (char* text, size_t), strcpy(text, "5.2.0"); return 0)
ONE(cublasGetProperty, (int part, int* value), return give(value, part == 0 ? 13 : 0))
ONE(rocblas_set_atomics_mode, (Handle*, int), return 0)
ONE(cublasSetWorkspace_v2, (Handle*, void*, size_t), return 0)
BOTH(rocblas_status_to_string, cublasGetStatusName, (int), return "fake_status")
BOTH(rocblas_create_handle, cublasCreate_v2, (Handle** handle), return give(handle, new Handle))
BOTH(rocblas_set_stream, cublasSetStream_v2, (Handle* handle, Stream* stream), return give(&handle->stream, stream))
#define SIZES Handle* handle, int op_a, int op_b, int m, int n, int k
#define TYPED(letter, T, type) \
  ONE(rocblas_##letter##gemm, (SIZES, T* alpha, T* a, int lda, T* b, int ldb, T* beta, T* c, int ldc), \
      return batched(handle, m, n, k, *alpha, {a, type, lda, 0, op_a}, {b, type, ldb, 0, op_b}, *beta, {c, type, ldc})) \
  ONE(rocblas_##letter##gemm_strided_batched, \
      (SIZES, T* alpha, T* a, int lda, long stride_a, T* b, int ldb, long stride_b, T* beta, T* c, int ldc, long stride_c, int count), \
      return batched(handle, m, n, k, *alpha, {a, type, lda, stride_a, op_a}, {b, type, ldb, stride_b, op_b}, *beta, \
                     {c, type, ldc, stride_c}, count)) \
  ONE(magmablas_##letter##gemm_vbatched_max_nocheck, \
      (int op_a, int op_b, int* m, int* n, int* k, T alpha, T** a, int* lda, T** b, int* ldb, T beta, T** c, int* ldc, \
       int count, int most_m, int most_n, int most_k, Stream* queue), \
      if (fault("foreign")) last_error = INVALID; \
      else enqueue(queue, [=] { \
        for (int i = 0; i < count; i++) { \
          multiply(std::min(m[i], most_m), std::min(n[i], most_n), std::min(k[i], most_k), alpha, \
                   Stored{a[i], type, lda[i], 0, op_a}.at(0), Stored{b[i], type, ldb[i], 0, op_b}.at(0), beta, \
                   Stored{c[i], type, ldc[i]}.at(0)); \
        } \
      }, 7))
TYPED(s, float, 0)
TYPED(d, double, 1)

ONE(cublasGemmEx,
    (SIZES, void* alpha, void* a, int of_a, int lda, void* b, int of_b, int ldb, void* beta, void* c, int of_c, int ldc),
    return batched(handle, m, n, k, scalar(alpha, of_c), {a, of_a, lda, 0, op_a}, {b, of_b, ldb, 0, op_b}, scalar(beta, of_c), {c, of_c, ldc}))
#define STRIDED \
  SIZES, void* alpha, void* a, int of_a, int lda, long stride_a, void* b, int of_b, int ldb, long stride_b, void* beta, \
  void* c, int of_c, int ldc, long stride_c
#define MULTIPLY_STRIDED(...) \
  batched(handle, m, n, k, scalar(alpha, of_c), {a, of_a, lda, stride_a, op_a}, {b, of_b, ldb, stride_b, op_b}, \
          scalar(beta, of_c), {c, of_c, ldc, stride_c}, __VA_ARGS__)
ONE(cublasGemmStridedBatchedEx, (STRIDED, int count), return MULTIPLY_STRIDED(count))
ONE(cublasGemmGroupedBatchedEx,
    (Handle* handle, int* op_a, int* op_b, int* m, int* n, int* k, void* alpha, void** a, int of_a, int* lda, void** b, int of_b,
     int* ldb, void* beta, void** c, int of_c, int* ldc, int shapes, int* counts),
    int status = 0;
    for (int s = 0; s < shapes; s++) {
      for (int i = 0; i < counts[s]; i++) {
        status |= batched(handle, m[s], n[s], k[s], scalar(alpha, of_c, s), {*a++, of_a, lda[s], 0, op_a[s]},
                          {*b++, of_b, ldb[s], 0, op_b[s]}, scalar(beta, of_c, s), {*c++, of_c, ldc[s]});
      }
    }
    return status)

// Its arguments up to the algorithm are those of the call that it lists solutions for.
#define EXTENDED STRIDED, void* d, int, int, long, int count, int, int
ONE(rocblas_gemm_strided_batched_ex_get_solutions, (EXTENDED, unsigned, int* list, int* size),
    for (int i = 1; list && i < SOLUTIONS; i++) list[i - 1] = i;
    return give(size, SOLUTIONS - 1))
ONE(rocblas_gemm_strided_batched_ex, (EXTENDED, int solution, unsigned),
    return solution == REFUSED || c != d ? INVALID : MULTIPLY_STRIDED(count, microseconds_of(solution)))

ONE(hipblasLtGetVersion, (void*, int* version), return give(version, 100200))
ONE(cublasLtGetVersion, (), return size_t{130100})
BOTH(hipblasLtCreate, cublasLtCreate, (void**), return fault("lt") ? INVALID : 0)
BOTH(hipblasLtDestroy, cublasLtDestroy, (void*), return 0)
BOTH(hipblasLtMatmulDescCreate, cublasLtMatmulDescCreate, (Operations** operations, int, int), return give(operations, new Operations))
ONE(hipblasLtMatmulDescSetAttribute, (Operations* operations, int attribute, int* value, size_t), return give(operations->of + attribute, *value))
ONE(cublasLtMatmulDescSetAttribute, (Operations* operations, int attribute, int* value, size_t), return give(operations->of + attribute - 3, *value))
BOTH(hipblasLtMatmulDescDestroy, cublasLtMatmulDescDestroy, (Operations* operations), delete operations; return 0)
BOTH(hipblasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceCreate, (void**), return 0)
BOTH(hipblasLtMatmulPreferenceDestroy, cublasLtMatmulPreferenceDestroy, (void*), return 0)
BOTH(hipblasLtMatmulPreferenceSetAttribute, cublasLtMatmulPreferenceSetAttribute, (void*, int, void*, size_t), return 0)
BOTH(hipblasLtMatrixLayoutCreate, cublasLtMatrixLayoutCreate, (Layout** layout, int type, long rows, long cols, long leading),
     return give(layout, new Layout{type, rows, cols, leading}))
BOTH(hipblasLtMatrixLayoutDestroy, cublasLtMatrixLayoutDestroy, (Layout* layout), delete layout; return 0)
ONE(hipblasLtMatrixLayoutSetAttribute, (Layout* layout, int attribute, void* value, size_t), return set_layout(layout, attribute, 0, value))
ONE(cublasLtMatrixLayoutSetAttribute, (Layout* layout, int attribute, void* value, size_t), return set_layout(layout, attribute, 5, value))
ONE(hipblasLtMatmulAlgoGetHeuristic, (void*, void*, void*, void*, void*, void*, void*, int room, Heuristic<3>* results, int* found),
    return list_solutions(room, results, found))
ONE(cublasLtMatmulAlgoGetHeuristic, (void*, void*, void*, void*, void*, void*, void*, int room, Heuristic<8>* results, int* found),
    return list_solutions(room, results, found))
BOTH(hipblasLtMatmul, cublasLtMatmul,
     (void*, Operations* operations, void* alpha, void* a, Layout* of_a, void* b, Layout* of_b, void* beta, void*, Layout*,
      void* d, Layout* of_d, long* solution, void*, size_t, Stream* stream),
     Handle handle{stream};
     const Stored left = {a, of_a->type, of_a->leading, of_a->stride, operations->of[0]};
     const Stored right = {b, of_b->type, of_b->leading, of_b->stride, operations->of[1]};
     const long k = left.is_transposed() ? of_a->rows : of_a->cols;
     if (*solution == REFUSED || k != (right.is_transposed() ? of_b->cols : of_b->rows)) return INVALID;
     return batched(&handle, of_d->rows, of_d->cols, k, scalar(alpha, of_d->type), left, right, scalar(beta, of_d->type),
                    {d, of_d->type, of_d->leading, of_d->stride}, of_d->count, microseconds_of(*solution)))

ONE(magma_init, (), if (fault("magma")) abort(); return 0)
ONE(magma_version, (int* major, int* minor, int* micro), *major = 2, *minor = 9, *micro = 0)
BOTH(magma_queue_create_from_hip_internal, magma_queue_create_from_cuda_internal,
     (int, Stream* stream, void*, void*, Stream** queue), *queue = stream)
// clang-format on
