// Our kernels for RNNs, and cuDNN's and MIOpen's, as plain loops. The libraries have only f32.

#include <algorithm>
#include <cmath>
#include <vector>

#include "../../../hip/recurrence.h"
#include "fake.h"

namespace {

// Applies a cell. `x` and `sums` are in PyTorch's order of gates, and include their biases.
void apply(int cell, const float* x, const float* sums, float& h, float& c) {
  const auto gate = [&](int i) { return 1 / (1 + std::exp(-x[i] - sums[i])); };
  if (cell == CELL_LSTM) c = gate(1) * c + gate(0) * std::tanh(x[2] + sums[2]), h = gate(3) * std::tanh(c);
  if (cell == CELL_GRU) h = (1 - gate(1)) * std::tanh(x[2] + gate(0) * sums[2]) + gate(1) * h;
  if (cell == CELL_GRU_RESET_BEFORE) h = (1 - gate(1)) * std::tanh(x[2] + sums[2]) + gate(1) * h;
  if (cell == CELL_TANH) h = std::tanh(x[0] + sums[0]);
  if (cell == CELL_RELU) h = std::max(x[0] + sums[0], 0.f);
}

float dot(const float* x, const float* y, int count) {
  float sum = 0;
  for (int i = 0; i < count; i++) sum += x[i] * y[i];
  return sum;
}

// One direction of one row of one of our layers.
struct Sequence {
  const Recurrence& layer;
  int direction, row;

  int length() const { return layer.lengths ? layer.lengths[row] : layer.steps; }

  int time_of(int step) const {
    return step < length() && (layer.reversed >> direction & 1) ? length() - 1 - step : step;
  }

  Element at(Strided tensor, int unit, int time = 0, int gate = 0) const {
    const long index =
        time * tensor.step + row * tensor.row + direction * tensor.direction + unit * tensor.unit;
    return {tensor.start, index + gate * layer.gate_stride, type_of_tag(layer.dtype)};
  }

  // `state` has h and c for each unit, and `sums` each gate's units.
  void step(int step, float* state, const float* sums) const {
    const int hidden = layer.hidden, is_lstm = layer.cell == CELL_LSTM;
    const int time = time_of(step);
    for (int unit = 0; unit < hidden; unit++) {
      float &h = state[2 * unit], &c = state[2 * unit + 1], gate_sums[4] = {};
      if (step < 0) {
        h = at(layer.initial[0], unit), c = is_lstm ? at(layer.initial[1], unit) : 0.f;
        continue;
      }
      float projected[4] = {};
      for (unsigned gate = 0; gate < layer.gates; gate++) {
        gate_sums[gate] = sums[gate * hidden + unit];
        projected[gate] = at(layer.projected, unit, time, gate);
      }
      gate_sums[2] += layer.extras[4 * (direction * hidden + unit)];
      if (step < length()) apply(layer.cell, projected, gate_sums, h, c);
      at(layer.output, unit, time) = step < length() ? h : 0;
      if (step + 1u == layer.steps) at(layer.final[0], unit) = h;
      if (step + 1u == layer.steps && is_lstm) at(layer.final[1], unit) = c;
    }
  }
};

// A library's descriptor of a network, or of its sequences.
struct RnnDescriptor {
  int algorithm, cell, hidden, layers, directions, has_bias, is_built, width, steps;
  std::vector<int> lengths;

  // Each matrix has room for the widest input, and then its bias.
  static constexpr int MAX_WIDTH = 32;
  int matrix(int layer, int gate) const { return (layer * 8 + gate) * hidden * (MAX_WIDTH + 1); }
  int bias(int layer, int gate) const { return matrix(layer, gate) + hidden * MAX_WIDTH; }
  size_t bytes() const { return 4 * matrix(layers * directions, 0); }
};

// Both libraries number their cells alike. `order` has the library's number for each of PyTorch's gates.
void forward(RnnDescriptor rnn, RnnDescriptor x, std::vector<int> order, const float* from, float* to,
             const float* h_0, float* h_n, const float* c_0, float* c_n, const float* w) {
  const int cell = std::vector<int>{CELL_RELU, CELL_TANH, CELL_LSTM, CELL_GRU}[rnn.cell],
            gates = order.size();
  const int hidden = rnn.hidden, batch = x.lengths.size();
  std::vector<float> input(from, from + x.steps * batch * x.width), output;
  for (int layer = 0, width = x.width; layer < rnn.layers;
       layer++, input = output, width = rnn.directions * hidden) {
    output.assign(x.steps * batch * rnn.directions * hidden, 0);
    for (int line = 0; line < rnn.directions * batch; line++) {
      const int direction = line / batch, row = line % batch, set = layer * rnn.directions + direction;
      const int state = (set * batch + row) * hidden;
      std::vector<float> h(h_0 + state, h_0 + state + hidden), c(hidden);
      if (c_0) std::copy_n(c_0 + state, hidden, c.begin());
      for (int step = 0; step < x.lengths[row]; step++) {
        const int place = (direction ? x.lengths[row] - 1 - step : step) * batch + row;
        const std::vector<float> before = h;
        for (int unit = 0; unit < hidden; unit++) {
          float sides[2][4];
          for (int i = 0; i < 2 * gates; i++) {
            const int side = i / gates, gate = side * gates + order[i % gates], k = side ? hidden : width;
            sides[side][i % gates] =
                dot(w + rnn.matrix(set, gate) + unit * k, side ? before.data() : &input[place * width], k) +
                (rnn.has_bias ? w[rnn.bias(set, gate) + unit] : 0);
          }
          apply(cell, sides[0], sides[1], h[unit], c[unit]);
          output[(place * rnn.directions + direction) * hidden + unit] = h[unit];
        }
      }
      std::copy(h.begin(), h.end(), h_n + state);
      if (c_n) std::copy(c.begin(), c.end(), c_n + state);
    }
  }
  std::copy(output.begin(), output.end(), to);
}

constexpr int NOT_SUPPORTED = 3000, LSTM = 2, GRU = 3, DYNAMIC = 2, SMALL = 3;

}  // namespace

void compute_recurrence(const Recurrence& layer, bool is_persistent) {
  if (fault("stuck") && layer.block_groups.timeout_flag) *layer.block_groups.timeout_flag = 1;
  const int hidden = layer.hidden, lines = layer.gates * hidden;
  for (unsigned index = 0; index < layer.directions * layer.batch; index++) {
    const Sequence sequence = {layer, int(index / layer.batch), int(index % layer.batch)};
    const Type type = type_of_tag(layer.dtype);
    std::vector<float> local_state(2 * hidden), local_operand(hidden), local_sums(lines);
    float* const state =
        is_persistent ? local_state.data() : layer.cell_step.saved_state + 2 * index * hidden;
    const float* const sums = is_persistent ? local_sums.data() : layer.cell_step.sums + index * lines;
    const auto operand = [&](int unit) {
      return is_persistent ? Element{local_operand.data(), unit, type}
                           : Element{layer.cell_step.operands, index * layer.weight_row_stride + unit, type};
    };
    // Where a step has two phases, the first only scales the state by the reset gate.
    const auto advance = [&](int step, unsigned phase) {
      const bool resets = step >= 0 && phase + 1 < layer.phase_count;
      if (!resets) sequence.step(step, state, sums);
      for (int unit = 0; unit < hidden; unit++) {
        const float reset =
            resets ? sums[unit] + sequence.at(layer.projected, unit, sequence.time_of(step)) : INFINITY;
        operand(unit) = state[2 * unit] / (1 + std::exp(-reset));
      }
    };
    is_persistent ? advance(-1, 0) : advance(layer.cell_step.step, layer.cell_step.phase);
    const Matrix weights = {layer.weights + sequence.direction * layer.weight_stride_bytes, type,
                            layer.weight_row_stride, 1};
    for (unsigned turn = 0; is_persistent && turn < layer.steps * layer.phase_count; turn++) {
      const Phase phase = layer.phases[turn % layer.phase_count];
      multiply(phase.gates.value * hidden, 1, hidden, 1,
               weights.advanced(phase.first_gate * hidden * weights.row_stride),
               {local_operand.data(), type, 1}, 0, {&local_sums[phase.first_gate * hidden], F32, 1});
      advance(turn / layer.phase_count, turn % layer.phase_count);
    }
  }
}

// clang-format off
#define CREATE_AND_DESTROY(amd, nvidia) \
  BOTH(miopenCreate##amd, cudnnCreate##nvidia, (RnnDescriptor** descriptor), return give(descriptor, new RnnDescriptor{})) \
  BOTH(miopenDestroy##amd, cudnnDestroy##nvidia, (RnnDescriptor* descriptor), delete descriptor; return 0)
CREATE_AND_DESTROY(RNNDescriptor, RNNDescriptor)
CREATE_AND_DESTROY(SeqTensorDescriptor, RNNDataDescriptor)
CREATE_AND_DESTROY(DropoutDescriptor, DropoutDescriptor)
BOTH(cudnnSetDropoutDescriptor, cudnnSetTensorNdDescriptor, (), return 0)
BOTH(miopenSetRNNDataSeqTensorDescriptor, cudnnSetRNNDataDescriptor, (RnnDescriptor* x, int, int, int steps, int batch, int width, int* lengths),
     x->steps = steps; x->width = width; x->lengths.assign(lengths, lengths + batch); return 0)

// Any other math type would let cuDNN use tf32. Only its standard algorithm takes padding.
ONE(cudnnSetRNNDescriptor_v8,
    (RnnDescriptor* rnn, int algorithm, int cell, int bias, int is_both, int, int, int, int math, int, int hidden, int, int layers, void*, int is_padded),
    const int FMA = 3;
    *rnn = {algorithm, cell, hidden, layers, 1 + is_both, bias};
    return math != FMA ? INVALID : is_padded && algorithm != 0 ? NOT_SUPPORTED : 0)
ONE(cudnnBuildRNNDynamic, (void*, RnnDescriptor* rnn), return give(&rnn->is_built, true))
ONE(cudnnGetRNNWeightSpaceSize, (void*, RnnDescriptor* rnn, size_t* bytes), return give(bytes, rnn->bytes()))
ONE(cudnnGetRNNTempSpaceSizes, (void*, RnnDescriptor*, int, void*, size_t* bytes), return give(bytes, 64))
ONE(cudnnGetRNNWeightParams, (void*, RnnDescriptor* rnn, int layer, size_t, float* w, int gate, void*, float** matrix, void*, float** bias),
    *matrix = w + rnn->matrix(layer, gate); return give(bias, rnn->has_bias ? w + rnn->bias(layer, gate) : nullptr))
ONE(cudnnRNNForward,
    (Stream** handle, RnnDescriptor* rnn, int, int*, RnnDescriptor* x, float* from, void*, float* to, void*, float* h_0, float* h_n, void*, float* c_0,
     float* c_n, size_t, float* w),
    if (rnn->algorithm == DYNAMIC && !rnn->is_built) return INVALID;
    if (rnn->algorithm == SMALL && rnn->hidden > 4) return NOT_SUPPORTED;
    const auto order = rnn->cell == LSTM ? std::vector{0, 1, 2, 3} : rnn->cell == GRU ? std::vector{0, 1, 2} : std::vector{0};
    return enqueue(*handle, [=] { forward(*rnn, *x, order, from, to, h_0, h_n, c_0, c_n, w); }, 40 - 10 * rnn->algorithm))

ONE(miopenSetRNNDescriptor, (RnnDescriptor* rnn, int hidden, int layers, int, int is_both, int cell, int bias, int algorithm),
    *rnn = {algorithm, cell, hidden, layers, 1 + is_both, bias}; return 0)
ONE(miopenGetRNNParamsSize, (void*, RnnDescriptor* rnn, void*, size_t* bytes), return give(bytes, rnn->bytes()))
ONE(miopenGetRNNTempSpaceSizes, (void*, RnnDescriptor*, void*, int is_inference, size_t* bytes, size_t* reserve),
    *reserve = is_inference ? 0 : 32; return give(bytes, 64))
ONE(miopenGetRNNLayerParamOffset, (RnnDescriptor* rnn, int layer, void*, int gate, void*, size_t* at), return give(at, rnn->matrix(layer, gate)))
ONE(miopenGetRNNLayerBiasOffset, (RnnDescriptor* rnn, int layer, void*, int gate, void*, size_t* at), return give(at, rnn->bias(layer, gate)))
ONE(miopenRNNForward,
    (Stream** handle, RnnDescriptor* rnn, int, RnnDescriptor* x, float* from, void*, float* h_0, float* h_n, void*, float* c_0, float* c_n, void*,
     float* to, float* w, size_t, void*, size_t, void* reserve, size_t reserve_bytes),
    if (!reserve || reserve_bytes < 32) return INVALID;
    const auto order = rnn->cell == LSTM ? std::vector{0, 1, 3, 2} : rnn->cell == GRU ? std::vector{1, 0, 2} : std::vector{0};
    return enqueue(*handle, [=] { forward(*rnn, *x, order, from, to, h_0, h_n, c_0, c_n, w); }, 40))
// clang-format on
