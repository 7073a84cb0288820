// A recurrent layer's cell, between the GEMMs of two steps. An item is one hidden unit of one sequence.
#include "launch.cl"

typedef Recurrence Arguments;
typedef char Scratch;

typedef struct {
  Block block;
  int direction, row, unit;
  // `hidden` is always a value of the layer's type. `memory` is an LSTM's cell state, or between a GRU's two
  // phases its update gate.
  float hidden, memory;
} Neuron;

INLINE __global Element* address_of(const Neuron* neuron, Strided tensor, int time) {
  return (__global Element*)pointer_to(neuron->block, tensor.start) +
         (time * tensor.step + neuron->row * tensor.row + neuron->direction * tensor.direction +
          neuron->unit * tensor.unit);
}

// Applies the cell in one phase. Each gate's `sums` are `hidden` apart. Returns the next product's operand.
INLINE float advance(Neuron* neuron, const Recurrence* layer, int time, __global const float* sums) {
  __global const Element* const inputs = address_of(neuron, layer->projected, time);
  const float4 extras = ((__global const float4*)pointer_to(
      neuron->block, layer->extras))[neuron->direction * layer->hidden + neuron->unit];
#define INPUT(gate) widened(inputs[gate * layer->gate_stride])
#define GATE(gate) (INPUT(gate) + sums[gate * layer->hidden])
  float next;
  if (layer->cell == CELL_LSTM) {
    neuron->memory = logistic(GATE(1) + extras.s1 * neuron->memory) * neuron->memory +
                     logistic(GATE(0) + extras.s0 * neuron->memory) * tanh(GATE(2));
    next = logistic(GATE(3) + extras.s2 * neuron->memory) * tanh(neuron->memory);
  } else if (layer->cell == CELL_GRU) {
    const float candidate = tanh(INPUT(2) + logistic(GATE(0)) * (sums[2 * layer->hidden] + extras.s0));
    next = candidate + logistic(GATE(1)) * (neuron->hidden - candidate);
  } else if (layer->cell == CELL_GRU_RESET_BEFORE && layer->cell_step.phase == 0) {
    neuron->memory = logistic(GATE(1));
    return logistic(GATE(0)) * neuron->hidden;
  } else if (layer->cell == CELL_GRU_RESET_BEFORE) {
    const float candidate = tanh(GATE(2) + extras.s0);
    next = candidate + neuron->memory * (neuron->hidden - candidate);
  } else {
    next = layer->cell == CELL_RELU ? max_or_nan(GATE(0), 0) : tanh(GATE(0));
  }
  return neuron->hidden = widened(narrowed(next));
}

INLINE void run_item(Block block, const Recurrence* layer, uint item) {
  const uint line = item / layer->hidden;
  const int step = layer->cell_step.step;
  const bool is_lstm = layer->cell == CELL_LSTM, ends_step = layer->cell_step.phase + 1 == layer->phase_count;
  __global float2* const saved = (__global float2*)pointer_to(block, layer->cell_step.saved_state) + item;
  Neuron neuron = {block,    line / layer->batch, line % layer->batch, item % layer->hidden, saved->s0,
                   saved->s1};
  if (step < 0) neuron.hidden = widened(*address_of(&neuron, layer->initial[0], 0));
  if (step < 0 && is_lstm) neuron.memory = widened(*address_of(&neuron, layer->initial[1], 0));
  int length = layer->steps;
  if (layer->lengths)
    length = clamp(((__global const int*)pointer_to(block, layer->lengths))[neuron.row], 0, length);

  float operand = neuron.hidden;
  if (0 <= step && step < length) {
    // In reverse, a sequence starts at its own last input.
    const int time = layer->reversed >> neuron.direction & 1 ? length - 1 - step : step;
    __global const float* const sums = pointer_to(block, layer->cell_step.sums);
    operand = advance(&neuron, layer, time, sums + (ulong)line * layer->gates * layer->hidden + neuron.unit);
    if (ends_step) *address_of(&neuron, layer->output, time) = narrowed(neuron.hidden);
  } else if (0 <= step && ends_step) {
    *address_of(&neuron, layer->output, step) = 0;
  }
  if (ends_step && step + 1 == layer->steps) {
    *address_of(&neuron, layer->final[0], 0) = narrowed(neuron.hidden);
    if (is_lstm) *address_of(&neuron, layer->final[1], 0) = narrowed(neuron.memory);
  }
  *saved = (float2)(neuron.hidden, neuron.memory);
  __global Element* const operands = pointer_to(block, layer->cell_step.operands);
  operands[(ulong)line * layer->weight_row_stride + neuron.unit] = narrowed(operand);
}

INLINE void run_block(Block block, const Arguments* layer, SHARED Scratch* unused) {
  const uint end = min((block.index + 1) * THREADS, layer->directions * layer->batch * layer->hidden);
  for (uint item = block.index * THREADS + thread_index(); item < end; item += GROUP)
    run_item(block, layer, item);
}

#include "entry.cl"
