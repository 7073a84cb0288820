// Our kernels for RNNs, and cuDNN's and MIOpen's, as plain loops. All in f32, and with PyTorch's GRU alone.

#include <algorithm>
#include <cmath>
#include <vector>

#include "../../../hip/recurrence.h"
#include "fake.h"

namespace {

// Both have PyTorch's order of gates, and their biases.
void apply(int cell, const float* x, const float* sums, float& h, float& c) {
  const auto gate = [&](int i) { return 1 / (1 + std::exp(-x[i] - sums[i])); };
  if (cell == CELL_LSTM) c = gate(1) * c + gate(0) * std::tanh(x[2] + sums[2]), h = gate(3) * std::tanh(c);
  if (cell == CELL_GRU) h = (1 - gate(1)) * std::tanh(x[2] + gate(0) * sums[2]) + gate(1) * h;
  if (cell == CELL_TANH) h = std::tanh(x[0] + sums[0]);
  if (cell == CELL_RELU) h = std::max(x[0] + sums[0], 0.f);
}

float dot(const float* x, const float* y, int count) {
  float sum = 0;
  for (int i = 0; i < count; i++) sum += x[i] * y[i];
  return sum;
}

// One direction of one row of one of our layers.
struct Line {
  const Recurrence& layer;
  int direction, row;

  int length() const { return layer.lengths ? layer.lengths[row] : layer.steps; }

  float& at(Strided tensor, int unit, int time = 0) const {
    return reinterpret_cast<float*>(tensor.start)[time * tensor.step + row * tensor.row +
                                                  direction * tensor.direction + unit * tensor.unit];
  }

  // `state` has h and c for each unit, and `sums` each gate's units.
  void step(int step, float* state, const float* sums) const {
    const int hidden = layer.hidden, is_lstm = layer.cell == CELL_LSTM;
    const int time = step < length() && (layer.reversed >> direction & 1) ? length() - 1 - step : step;
    for (int unit = 0; unit < hidden; unit++) {
      float &h = state[2 * unit], &c = state[2 * unit + 1], own[4] = {};
      if (step < 0) {
        h = at(layer.initial[0], unit), c = is_lstm ? at(layer.initial[1], unit) : 0;
        continue;
      }
      float projected[4] = {};
      for (unsigned gate = 0; gate < layer.gates; gate++) {
        own[gate] = sums[gate * hidden + unit];
        projected[gate] = (&at(layer.projected, unit, time))[gate * layer.gate_stride];
      }
      own[2] += layer.extras[4 * (direction * hidden + unit)];
      if (step < length()) apply(layer.cell, projected, own, h, c);
      at(layer.output, unit, time) = step < length() ? h : 0;
      if (step + 1u == layer.steps) at(layer.final[0], unit) = h;
      if (step + 1u == layer.steps && is_lstm) at(layer.final[1], unit) = c;
    }
  }
};

// A library's descriptor of a network, or of its sequences.
struct Described {
  int algorithm, cell, hidden, layers, directions, has_bias, is_built, width, steps;
  std::vector<int> lengths;

  // Each matrix has room for the widest input, and then its bias.
  static constexpr int WIDEST = 32;
  int matrix(int layer, int gate) const { return (layer * 8 + gate) * hidden * (WIDEST + 1); }
  int bias(int layer, int gate) const { return matrix(layer, gate) + hidden * WIDEST; }
  size_t bytes() const { return 4 * matrix(layers * directions, 0); }
};

// The libraries number their cells alike. `order` has a library's number for each of PyTorch's gates.
void forward(Described how, Described x, std::vector<int> order, const float* from, float* to,
             const float* h_0, float* h_n, const float* c_0, float* c_n, const float* w) {
  const int cell = std::vector<int>{CELL_RELU, CELL_TANH, CELL_LSTM, CELL_GRU}[how.cell],
            gates = order.size();
  const int hidden = how.hidden, batch = x.lengths.size();
  std::vector<float> input(from, from + x.steps * batch * x.width), output;
  for (int layer = 0, width = x.width; layer < how.layers;
       layer++, input = output, width = how.directions * hidden) {
    output.assign(x.steps * batch * how.directions * hidden, 0);
    for (int line = 0; line < how.directions * batch; line++) {
      const int direction = line / batch, row = line % batch, own = layer * how.directions + direction;
      const int state = (own * batch + row) * hidden;
      std::vector<float> h(h_0 + state, h_0 + state + hidden), c(hidden);
      if (c_0) std::copy_n(c_0 + state, hidden, c.begin());
      for (int step = 0; step < x.lengths[row]; step++) {
        const int place = (direction ? x.lengths[row] - 1 - step : step) * batch + row;
        const std::vector<float> before = h;
        for (int unit = 0; unit < hidden; unit++) {
          float sides[2][4];
          for (int i = 0; i < 2 * gates; i++) {
            const int side = i / gates, gate = side * gates + order[i % gates], depth = side ? hidden : width;
            sides[side][i % gates] = dot(w + how.matrix(own, gate) + unit * depth,
                                         side ? before.data() : &input[place * width], depth) +
                                     (how.has_bias ? w[how.bias(own, gate) + unit] : 0);
          }
          apply(cell, sides[0], sides[1], h[unit], c[unit]);
          output[(place * how.directions + direction) * hidden + unit] = h[unit];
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

void compute_recurrence(const Recurrence& layer, bool is_whole) {
  if (fault("stuck") && layer.block_groups.timeout_flag) *layer.block_groups.timeout_flag = 1;
  const int hidden = layer.hidden, lines = layer.gates * hidden;
  for (unsigned index = 0; index < layer.directions * layer.batch; index++) {
    const Line line = {layer, int(index / layer.batch), int(index % layer.batch)};
    std::vector<float> own_state(2 * hidden), own_operand(hidden), sums(lines);
    float* const state = is_whole ? own_state.data() : layer.stepping.kept + 2 * index * hidden;
    float* const operand = is_whole
                               ? own_operand.data()
                               : reinterpret_cast<float*>(layer.stepping.operands) + index * layer.weight_row;
    const auto advance = [&](int step, const float* given) {
      line.step(step, state, given);
      for (int unit = 0; unit < hidden; unit++) operand[unit] = state[2 * unit];
    };
    is_whole ? advance(-1, nullptr) : advance(layer.stepping.step, layer.stepping.sums + index * lines);
    const float* const weights =
        reinterpret_cast<const float*>(layer.weights + line.direction * layer.weight_stride_bytes);
    for (unsigned step = 0; is_whole && step < layer.steps; step++) {
      for (int i = 0; i < lines; i++) sums[i] = dot(weights + i * layer.weight_row, operand, hidden);
      advance(step, sums.data());
    }
  }
}

// clang-format off
#define MADE(amd, nvidia) \
  BOTH(miopenCreate##amd, cudnnCreate##nvidia, (Described** own), return give(own, new Described{})) \
  BOTH(miopenDestroy##amd, cudnnDestroy##nvidia, (Described* own), delete own; return 0)
MADE(RNNDescriptor, RNNDescriptor)
MADE(SeqTensorDescriptor, RNNDataDescriptor)
MADE(DropoutDescriptor, DropoutDescriptor)
BOTH(cudnnSetDropoutDescriptor, cudnnSetTensorNdDescriptor, (), return 0)
BOTH(miopenSetRNNDataSeqTensorDescriptor, cudnnSetRNNDataDescriptor, (Described* x, int, int, int steps, int batch, int width, int* lengths),
     x->steps = steps; x->width = width; x->lengths.assign(lengths, lengths + batch); return 0)

// Any other kind of arithmetic would let it use tf32. Only its standard algorithm takes padding.
ONE(cudnnSetRNNDescriptor_v8,
    (Described* how, int algorithm, int cell, int bias, int is_both, int, int, int, int math, int, int hidden, int, int layers, void*, int is_padded),
    const int FMA = 3;
    *how = {algorithm, cell, hidden, layers, 1 + is_both, bias};
    return math != FMA ? INVALID : is_padded && algorithm != 0 ? NOT_SUPPORTED : 0)
ONE(cudnnBuildRNNDynamic, (void*, Described* how), return give(&how->is_built, true))
ONE(cudnnGetRNNWeightSpaceSize, (void*, Described* how, size_t* bytes), return give(bytes, how->bytes()))
ONE(cudnnGetRNNTempSpaceSizes, (void*, Described*, int, void*, size_t* bytes), return give(bytes, 64))
ONE(cudnnGetRNNWeightParams, (void*, Described* how, int layer, size_t, float* w, int gate, void*, float** matrix, void*, float** bias),
    *matrix = w + how->matrix(layer, gate); return give(bias, how->has_bias ? w + how->bias(layer, gate) : nullptr))
ONE(cudnnRNNForward,
    (Stream** handle, Described* how, int, int*, Described* x, float* from, void*, float* to, void*, float* h_0, float* h_n, void*, float* c_0,
     float* c_n, size_t, float* w),
    if (how->algorithm == DYNAMIC && !how->is_built) return INVALID;
    if (how->algorithm == SMALL && how->hidden > 4) return NOT_SUPPORTED;
    const auto order = how->cell == LSTM ? std::vector{0, 1, 2, 3} : how->cell == GRU ? std::vector{0, 1, 2} : std::vector{0};
    return enqueue(*handle, [=] { forward(*how, *x, order, from, to, h_0, h_n, c_0, c_n, w); }, 40 - 10 * how->algorithm))

ONE(miopenSetRNNDescriptor, (Described* how, int hidden, int layers, int, int is_both, int cell, int bias, int algorithm),
    *how = {algorithm, cell, hidden, layers, 1 + is_both, bias}; return 0)
ONE(miopenGetRNNParamsSize, (void*, Described* how, void*, size_t* bytes), return give(bytes, how->bytes()))
ONE(miopenGetRNNTempSpaceSizes, (void*, Described*, void*, int is_inference, size_t* bytes, size_t* reserve),
    *reserve = is_inference ? 0 : 32; return give(bytes, 64))
ONE(miopenGetRNNLayerParamOffset, (Described* how, int layer, void*, int gate, void*, size_t* at), return give(at, how->matrix(layer, gate)))
ONE(miopenGetRNNLayerBiasOffset, (Described* how, int layer, void*, int gate, void*, size_t* at), return give(at, how->bias(layer, gate)))
ONE(miopenRNNForward,
    (Stream** handle, Described* how, int, Described* x, float* from, void*, float* h_0, float* h_n, void*, float* c_0, float* c_n, void*,
     float* to, float* w, size_t, void*, size_t, void* reserve, size_t reserve_bytes),
    if (!reserve || reserve_bytes < 32) return INVALID;
    const auto order = how->cell == LSTM ? std::vector{0, 1, 3, 2} : how->cell == GRU ? std::vector{1, 0, 2} : std::vector{0};
    return enqueue(*handle, [=] { forward(*how, *x, order, from, to, h_0, h_n, c_0, c_n, w); }, 40))
// clang-format on
