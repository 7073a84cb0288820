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

  // The next step's projected inputs, as they were loaded: widening them would wait for them.
  unsigned inputs[4] = {};
  // Of the inputs to load next and the output to store next, and the bytes from each step's to the next's.
  char *input_at = nullptr, *output_at = nullptr;
  long long input_step, output_step;

  DEVICE char* place_in(const Strided& tensor, int time = 0) const {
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
    input_at += input_step;
  }

 public:
  // `hidden` is always a value of the layer's type. `memory` is an LSTM's cell state, or between a GRU's two
  // phases its update gate.
  float hidden = 0, memory = 0;

  static DEVICE unsigned length_of(const Recurrence& layer, unsigned row) {
    if (!layer.lengths) return layer.steps;
    return smaller<unsigned>(larger<int>(load<4>(layer.lengths + row).at[0], 0), layer.steps);
  }

  // Ready for `step`. Backwards, a sequence starts at its own last input.
  DEVICE Neuron(const Recurrence& layer, unsigned direction, unsigned row, unsigned unit, unsigned step)
      : layer(layer),
        direction(direction),
        row(row),
        unit(unit),
        is_real(row < layer.batch && unit < layer.hidden) {
    if (is_real) {
      length = length_of(layer, row);
      extras = same_bits<Sums<float>>(load<16>(layer.extras + 4ull * (direction * layer.hidden + unit)));
    }
    const int sign = layer.reversed >> direction & 1 ? -1 : 1;
    const int time = step >= length ? 0 : sign < 0 ? length - 1 - step : step;
    if (is_real) input_at = place_in(layer.projected, time), output_at = place_in(layer.output, time);
    input_step = 1ll * sign * BYTES * layer.projected.step,
    output_step = 1ll * sign * BYTES * layer.output.step;
    fetch(step);
  }

  // No other thread reads its initial state, so the final one may take its place.
  DEVICE void begin() {
    if (!is_real) return;
    hidden = load_element<Element>(place_in(layer.initial[0]), layer.dtype);
    if (layer.cell == CELL_LSTM) memory = load_element<Element>(place_in(layer.initial[1]), layer.dtype);
  }

  DEVICE bool has(unsigned step) const { return step < length; }

  // Of a step that it has. `add_up(Gates<N>)` gives the sums of the phase's N gates. The result is what the
  // next product multiplies.
  template <class AddUp>
  DEVICE INLINED float advance(unsigned phase, AddUp add_up) {
    const auto input = [&](int gate) INLINED { return widened(inputs[gate]); };
    float next;
    if (layer.cell == CELL_LSTM) {
      // All that can be is added before the sums are there.
      const float to_admit = input(0) + extras.at[0] * memory, to_keep = input(1) + extras.at[1] * memory;
      const Sums<float> sums = add_up(Gates<4>{});
      memory = logistic(to_keep + sums.at[1]) * memory +
               logistic(to_admit + sums.at[0]) * hyperbolic_tangent(input(2) + sums.at[2]);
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
      next = layer.cell == CELL_RELU ? greatest(total, 0) : hyperbolic_tangent(total);
      if (phase) next += memory * (hidden - next);
    }
    return hidden = widened(stored(next));
  }

  // After the last phase of a step that it has.
  DEVICE void end_step(unsigned step) {
    fetch(step + 1);
    store<BYTES>(output_at, {stored(hidden)});
    output_at += output_step;
  }

  // Past a sequence's end, its outputs are zeros.
  DEVICE void end() const {
    if (!is_real) return;
    store<BYTES>(place_in(layer.final[0]), {stored(hidden)});
    if (layer.cell == CELL_LSTM) store<BYTES>(place_in(layer.final[1]), {stored(memory)});
    KEEP_ROLLED
    for (unsigned time = length; time < layer.steps; time++) store<BYTES>(place_in(layer.output, time), {0});
  }
};
