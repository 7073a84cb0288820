// The C API on the stand-in runtimes, which this program links as a caller links the real ones.
#include <string>
#include <vector>

// What wavefill.h needs of MAGMA's header.
#define MAGMA_TYPES_H
#define MAGMA_HAVE_HIP
typedef struct magma_queue {
  void* stream;
}* magma_queue_t;
static void* magma_queue_get_hip_stream(magma_queue* queue) { return queue->stream; }

#include "expect.h"

extern "C" {
extern int fake_slow_calls, fake_frees, fake_launched_on;
int hipSetDevice(int);
int hipGetDevice(int*);
int hipStreamCreateWithFlags(void**, unsigned);
int hipStreamBeginCapture(void*, int);
int hipStreamEndCapture(void*, void**);
int hipGraphLaunch(void*, void*);
}

static wavefill_device* device;
static wavefill_stream* stream;
static void* native;
// The stand-ins' device memory is the host's.
static float a[] = {1, 2, 3, 4}, b[] = {10, 100}, c[4];
static const wavefill_operands OPERANDS = {a, b, c, nullptr};

static void a_captured_run_follows_the_row_counts_and_neither_allocates_nor_waits() {
  const wavefill_product layer = wavefill_product_of(4, 1, 1);
  int32_t rows[2] = {};
  wavefill_plan* plan;
  wavefill_binding* binding;
  OK(wavefill_plan_create_experts(device, WAVEFILL_F32, WAVEFILL_F32, &layer, 2, &plan));
  REFUSED(wavefill_bind(plan, stream, &OPERANDS, 1, &binding), "2 experts need 2 row counts");
  OK(wavefill_bind_experts(plan, stream, &OPERANDS, rows, &binding));

  const int slow_calls = fake_slow_calls;
  void* graph;
  hipStreamBeginCapture(native, 0);
  OK(wavefill_run(binding));
  wavefill_binding* too_late;
  REFUSED(wavefill_bind_experts(plan, stream, &OPERANDS, rows, &too_late), "before its capture begins");
  hipStreamEndCapture(native, &graph);
  wavefill_plan_destroy(plan);
  EXPECT(fake_slow_calls == slow_calls && c[0] == 0);
  for (int first : {1, 3}) {
    rows[0] = first, rows[1] = 4 - first;
    hipGraphLaunch(graph, native);
    EXPECT(c[0] == 10 && c[2] == (first == 1 ? 300 : 30) && c[3] == 400);
  }
  wavefill_binding_destroy(binding);
}

static void binding_again_reuses_scratch_and_leaves_the_threads_gpu_alone() {
  const int slow_calls = fake_slow_calls;
  for (int m = 1; m <= 4; m++) {
    const wavefill_product product = wavefill_product_of(m, 1, 1);
    wavefill_plan* plan;
    wavefill_binding* binding;
    OK(wavefill_plan_create(device, WAVEFILL_F32, WAVEFILL_F32, &product, 1, &plan));
    OK(wavefill_bind(plan, stream, &OPERANDS, 1, &binding));
    OK(wavefill_run(binding));
    wavefill_binding_destroy(binding);
    wavefill_plan_destroy(plan);
    EXPECT(c[m - 1] == 10 * m);
  }
  int chosen = -1;
  hipGetDevice(&chosen);
  EXPECT(fake_slow_calls == slow_calls && fake_launched_on == 1 && chosen == 0);
}

static void magmas_call_runs_on_the_threads_gpu() {
  double x[] = {1, 2, 3, 4}, y[] = {10, 100}, z[] = {1, 1};
  const double *xs[] = {x}, *ys[] = {y};
  double* zs[] = {z};
  int one[] = {1}, two[] = {2}, negative[] = {-2};
  magma_queue queue = {native};
  for (int chosen : {0, 1}) {
    hipSetDevice(chosen);
    OK(wavefill_magmablas_dgemm_vbatched(112, 111, two, one, two, 1, xs, two, ys, two, -1, zs, two, 1,
                                         &queue));
    EXPECT(fake_launched_on == chosen && z[0] == (chosen ? 1 : 209) && z[1] == (chosen ? 1 : 429));
  }
  const auto call = [&](int trans, int* m, int* lda, int count) {
    return wavefill_dgemm_vbatched(trans, 111, m, one, two, 1, xs, lda, ys, two, 0, zs, two, count, native);
  };
  OK(call(111, nullptr, nullptr, 0));
  REFUSED(call('N', two, two, 1), "`trans_a` is 78");
  REFUSED(call(111, negative, two, 1), "product 0: `m` is -2");
  REFUSED(call(111, two, one, 1), "lda is 1, less than the 2 elements of a column of A");
  REFUSED(call(111, nullptr, two, 1), "`m` is null");
}

static void mistakes_get_a_status_and_their_cause() {
  wavefill_product product = wavefill_product_of(2, 2, 1);
  wavefill_device* other = device;
  wavefill_plan* plan;
  wavefill_binding* binding;
  const auto plan_as = [&](int c_type) {
    return wavefill_plan_create(device, WAVEFILL_F16, c_type, &product, 1, &plan);
  };
  REFUSED(wavefill_device_open("tpu", &other), "cannot open `tpu`");
  EXPECT(other == nullptr);
  REFUSED(wavefill_device_open(nullptr, &other), "`name` is null");
  REFUSED(wavefill_run(nullptr), "`binding` is null");
  REFUSED(plan_as(WAVEFILL_F64), "f16 cannot be written as f64");
  REFUSED(plan_as(9), "`c_type` is 9");
  OK(plan_as(WAVEFILL_F32));
  const wavefill_operands no_b = {a, nullptr, c, nullptr}, misaligned = {a, b, (char*)c + 2, nullptr},
                          in_place = {c, b, c, nullptr};
  REFUSED(wavefill_bind(plan, stream, &no_b, 1, &binding), "B of 2x2x1 is null");
  REFUSED(wavefill_bind(plan, stream, &misaligned, 1, &binding), "C of 2x2x1 does not start on a whole f32");
  REFUSED(wavefill_bind(plan, stream, &in_place, 1, &binding), "overlaps");
  REFUSED(wavefill_bind(plan, stream, nullptr, 1, &binding), "`operands` is null");
  REFUSED(wavefill_bind_experts(plan, stream, &OPERANDS, nullptr, &binding), "not one of experts");
  product.struct_size = 0;
  REFUSED(plan_as(WAVEFILL_F32), "`struct_size` is 0");
  wavefill_plan_destroy(nullptr);
}

// This RNN is too large for one block, so its blocks wait for each other. Each hidden unit adds one to its
// state in every step.
static void an_rnn_continues_from_its_last_state_also_in_a_graph() {
  const int UNITS = 512, STEPS = 40;
  std::vector<float> ones(UNITS, 1), identity(UNITS * UNITS), output(STEPS * UNITS), state(UNITS, 100);
  for (int unit = 0; unit < UNITS; unit++) identity[unit * (UNITS + 1)] = 1;
  wavefill_rnn rnn = wavefill_rnn_of(WAVEFILL_RNN_RELU, 1, UNITS, STEPS, 1);
  const wavefill_rnn_weights weights = {ones.data(), identity.data(), nullptr, nullptr};
  wavefill_rnn_plan* plan;
  wavefill_binding* binding;
  OK(wavefill_rnn_plan_create(device, WAVEFILL_F32, &rnn, &weights, 1, &plan));
  wavefill_rnn_operands operands = {ones.data(),  output.data(), state.data(), nullptr,
                                    state.data(), nullptr,       nullptr};
  OK(wavefill_rnn_bind(plan, stream, &operands, &binding));
  EXPECT(state[7] == 100);

  const int slow_calls = fake_slow_calls;
  void* graph;
  OK(wavefill_run(binding));
  hipStreamBeginCapture(native, 0);
  OK(wavefill_run(binding));
  hipStreamEndCapture(native, &graph);
  EXPECT(fake_slow_calls == slow_calls && state[7] == 100 + STEPS);
  hipGraphLaunch(graph, native);
  EXPECT(state[7] == 100 + 2 * STEPS && output[0] == 101 + STEPS);
  wavefill_binding_destroy(binding);

  operands.output = nullptr;
  REFUSED(wavefill_rnn_bind(plan, stream, &operands, &binding), "`output` is null");
  wavefill_rnn_plan_destroy(plan);
  rnn.bidirectional = 1;
  REFUSED(wavefill_rnn_plan_create(device, WAVEFILL_F32, &rnn, &weights, 1, &plan),
          "needs 2 sets of weights");
  REFUSED(wavefill_rnn_plan_create(device, WAVEFILL_F32, nullptr, &weights, 1, &plan), "`rnn` is null");
}

static void a_free_during_a_capture_is_deferred_to_the_next_free() {
  void *first, *second, *graph;
  OK(wavefill_malloc(device, 64, &first));
  OK(wavefill_malloc(device, 64, &second));
  const int frees = fake_frees;
  hipStreamBeginCapture(native, 0);
  OK(wavefill_free(device, first));
  hipStreamEndCapture(native, &graph);
  EXPECT(fake_frees == frees);
  OK(wavefill_free(device, second));
  EXPECT(fake_frees == frees + 2);
}

int main(int, char** arguments) {
  OK(wavefill_device_open((std::string(arguments[1]) + ":1").c_str(), &device));
  hipStreamCreateWithFlags(&native, 0);
  OK(wavefill_stream_wrap(device, native, &stream));
  a_captured_run_follows_the_row_counts_and_neither_allocates_nor_waits();
  binding_again_reuses_scratch_and_leaves_the_threads_gpu_alone();
  magmas_call_runs_on_the_threads_gpu();
  mistakes_get_a_status_and_their_cause();
  an_rnn_continues_from_its_last_state_also_in_a_graph();
  a_free_during_a_capture_is_deferred_to_the_next_free();
}
