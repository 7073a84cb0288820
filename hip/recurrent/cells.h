// The cell alone, between two GEMMs, for a layer that is launched step by step. No block waits for another.
#pragma once

#include "neuron.h"

template <class In, int THREADS>
struct Cells {
  static DEVICE constexpr int lds_bytes() { return 0; }

  static DEVICE void run(const Recurrence& layer) {
    const auto& [operands, all_sums, all_saved, step, phase] = layer.cell_step;
    const unsigned item = block_index() * THREADS + thread_index();
    const unsigned line = item / layer.hidden, unit = item % layer.hidden;
    if (line >= layer.directions * layer.batch) return;
    Neuron<typename In::Element> neuron(layer, line / layer.batch, line % layer.batch, unit, max_of(step, 0));
    float* const saved = all_saved + 2ull * item;
    if (step < 0) {
      neuron.begin();
    } else {
      neuron.hidden = load_element<float>(saved), neuron.memory = load_element<float>(saved + 1);
    }

    float operand = neuron.hidden;
    const bool ends_step = phase + 1 == layer.phase_count;
    if (step >= 0 && neuron.has(step)) {
      const unsigned first_gate = phase ? layer.phases[1].first_gate : 0;
      const float* const first = all_sums + mul_wide(line * layer.gates + first_gate, layer.hidden) + unit;
      operand = neuron.advance(phase, [&](auto gates) INLINED {
        Sums<float> sums = {};
        UNROLL
        for (int gate = 0; gate < gates.COUNT; gate++)
          sums.at[gate] = load_element<float>(first + gate * layer.hidden);
        return sums;
      });
      if (ends_step) neuron.end_step(step);
    }
    if (ends_step && step + 1u == layer.steps) neuron.end();
    store<8>(saved, {bits_of(neuron.hidden), bits_of(neuron.memory)});
    store<In::BYTES>(operands + In::BYTES * (mul_wide(line, layer.weight_row_stride) + unit),
                     {In::BYTES == 2 ? to_half(operand, layer.dtype) : bits_of(operand)});
  }
};
