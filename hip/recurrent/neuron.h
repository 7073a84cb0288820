// One hidden unit of one sequence: all that a cell does besides its products.
#pragma once

#include "../loops/activation.h"
#include "../recurrence.h"

template <int N>
struct Gates {
  static constexpr int COUNT = N;
};

template <class Element>
class Neuron {
  static constexpr int BYTES = sizeof(Element);

  const Recurrence& layer;
  const int direction, row, unit;
  const bool is_real;  // a block group may have more units or rows than the layer
  unsigned length = 0;
  Sums<float> extras = {};

  // The next step's projected inputs, as loaded: converting them now would wait for the loads.
  unsigned inputs[4] = {};
  // The next inputs to load and output to store, and their strides in bytes from one step to the next.
  char *input_at = nullptr, *output_at = nullptr;
  long long input_stride, output_stride;

  DEVICE char* address_of(const Strided& tensor, int time = 0) const {
    return tensor.start +
           1ll * BYTES *
               (time * tensor.step + row * tensor.row + direction * tensor.direction + unit * tensor.unit);
  }

  DEVICE unsigned stored(float x) const { return BYTES == 2 ? to_half(x, layer.dtype) : bits_of(x); }
  DEVICE float widened(unsigned word) const { return element_of<Element>(&word, 0, layer.dtype); }

  DEVICE void fetch(unsigned step) {
    UNROLL
    for (unsigned gate = 0; gate < 4; gate++) {
      if (step < length && gate < layer.gates)
        inputs[gate] = load<BYTES>(input_at + gate * layer.gate_stride * BYTES).at[0];
    }
    input_at += input_stride;
  }

 public:
  // `hidden` is always a value of the layer's type. `memory` is an LSTM's cell state, or between a GRU's two
  // phases its update gate.
  float hidden = 0, memory = 0;

  static DEVICE unsigned length_of(const Recurrence& layer, unsigned row) {
    if (!layer.lengths) return layer.steps;
    return min_of<unsigned>(max_of<int>(load<4>(layer.lengths + row).at[0], 0), layer.steps);
  }

  // Prepares for `step`. In reverse, a sequence starts at its own last input.
  DEVICE Neuron(const Recurrence& layer, unsigned direction, unsigned row, unsigned unit, unsigned step)
      : layer(layer),
        direction(direction),
        row(row),
        unit(unit),
        is_real(row < layer.batch && unit < layer.hidden) {
    if (is_real) {
      length = length_of(layer, row);
      extras = bit_cast<Sums<float>>(load<16>(layer.extras + 4ull * (direction * layer.hidden + unit)));
    }
    const int sign = layer.reversed >> direction & 1 ? -1 : 1;
    const int time = step >= length ? 0 : sign < 0 ? length - 1 - step : step;
    if (is_real) input_at = address_of(layer.projected, time), output_at = address_of(layer.output, time);
    input_stride = 1ll * sign * BYTES * layer.projected.step,
    output_stride = 1ll * sign * BYTES * layer.output.step;
    fetch(step);
  }

  // Loads the initial state. No other thread reads it, so the final state may overwrite it.
  DEVICE void begin() {
    if (!is_real) return;
    hidden = load_element<Element>(address_of(layer.initial[0]), layer.dtype);
    if (layer.cell == CELL_LSTM) memory = load_element<Element>(address_of(layer.initial[1]), layer.dtype);
  }

  DEVICE bool has(unsigned step) const { return step < length; }

  // Applies the cell in one phase of a step that the sequence has. `add_up(Gates<N>)` gives the sums of the
  // phase's N gates. Returns the next product's operand.
  template <class AddUp>
  DEVICE INLINED float advance(unsigned phase, AddUp add_up) {
    const auto input = [&](int gate) INLINED { return widened(inputs[gate]); };
    float next;
    if (layer.cell == CELL_LSTM) {
      // Whatever does not need the sums is added first, while they are on their way.
      const float input_gate = input(0) + extras.at[0] * memory,
                  forget_gate = input(1) + extras.at[1] * memory;
      const Sums<float> sums = add_up(Gates<4>{});
      memory = logistic(forget_gate + sums.at[1]) * memory +
               logistic(input_gate + sums.at[0]) * hyperbolic_tangent(input(2) + sums.at[2]);
      next = logistic(input(3) + sums.at[3] + extras.at[2] * memory) * hyperbolic_tangent(memory);
    } else if (layer.gates == 3 && layer.phase_count == 1) {
      const Sums<float> sums = add_up(Gates<3>{});
      const float candidate =
          hyperbolic_tangent(input(2) + logistic(input(0) + sums.at[0]) * (sums.at[2] + extras.at[0]));
      next = candidate + logistic(input(1) + sums.at[1]) * (hidden - candidate);
    } else if (layer.gates == 3 && phase == 0) {
      const Sums<float> sums = add_up(Gates<2>{});
      memory = logistic(input(1) + sums.at[1]);
      return widened(stored(logistic(input(0) + sums.at[0]) * hidden));
    } else {
      const float total = (phase ? input(2) + extras.at[0] : input(0)) + add_up(Gates<1>{}).at[0];
      next = layer.cell == CELL_RELU ? max_or_nan(total, 0) : hyperbolic_tangent(total);
      if (phase) next += memory * (hidden - next);
    }
    return hidden = widened(stored(next));
  }

  // Stores a step's output after its last phase, and prefetches the next step's inputs.
  DEVICE void end_step(unsigned step) {
    fetch(step + 1);
    store<BYTES>(output_at, {stored(hidden)});
    output_at += output_stride;
  }

  // Stores the final state, and zeros for the outputs past the sequence's end.
  DEVICE void end() const {
    if (!is_real) return;
    store<BYTES>(address_of(layer.final[0]), {stored(hidden)});
    if (layer.cell == CELL_LSTM) store<BYTES>(address_of(layer.final[1]), {stored(memory)});
    KEEP_ROLLED
    for (unsigned time = length; time < layer.steps; time++)
      store<BYTES>(address_of(layer.output, time), {0});
  }
};
