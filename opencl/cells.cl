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

INLINE __global Element* place_in(const Neuron* own, Strided tensor, int time) {
  return (__global Element*)pointer_to(own->block, tensor.start) +
         (time * tensor.step + own->row * tensor.row + own->direction * tensor.direction +
          own->unit * tensor.unit);
}

// `sums` are a gate's `hidden` apart. The result is what the next product multiplies.
INLINE float advance(Neuron* own, const Recurrence* layer, int time, __global const float* sums) {
  __global const Element* const inputs = place_in(own, layer->projected, time);
  const float4 extras = ((__global const float4*)pointer_to(
      own->block, layer->extras))[own->direction * layer->hidden + own->unit];
#define INPUT(gate) widened(inputs[gate * layer->gate_stride])
#define GATE(gate) (INPUT(gate) + sums[gate * layer->hidden])
  float next;
  if (layer->cell == CELL_LSTM) {
    own->memory = logistic(GATE(1) + extras.s1 * own->memory) * own->memory +
                  logistic(GATE(0) + extras.s0 * own->memory) * tanh(GATE(2));
    next = logistic(GATE(3) + extras.s2 * own->memory) * tanh(own->memory);
  } else if (layer->cell == CELL_GRU) {
    const float candidate = tanh(INPUT(2) + logistic(GATE(0)) * (sums[2 * layer->hidden] + extras.s0));
    next = candidate + logistic(GATE(1)) * (own->hidden - candidate);
  } else if (layer->cell == CELL_GRU_RESET_BEFORE && layer->stepping.phase == 0) {
    own->memory = logistic(GATE(1));
    return logistic(GATE(0)) * own->hidden;
  } else if (layer->cell == CELL_GRU_RESET_BEFORE) {
    const float candidate = tanh(GATE(2) + extras.s0);
    next = candidate + own->memory * (own->hidden - candidate);
  } else {
    next = layer->cell == CELL_RELU ? greatest(GATE(0), 0) : tanh(GATE(0));
  }
  return own->hidden = widened(narrowed(next));
}

INLINE void run_item(Block block, const Recurrence* layer, uint item) {
  const uint line = item / layer->hidden;
  const int step = layer->stepping.step;
  const bool is_lstm = layer->cell == CELL_LSTM, ends_step = layer->stepping.phase + 1 == layer->phase_count;
  __global float2* const kept = (__global float2*)pointer_to(block, layer->stepping.kept) + item;
  Neuron own = {block, line / layer->batch, line % layer->batch, item % layer->hidden, kept->s0, kept->s1};
  if (step < 0) own.hidden = widened(*place_in(&own, layer->initial[0], 0));
  if (step < 0 && is_lstm) own.memory = widened(*place_in(&own, layer->initial[1], 0));
  int length = layer->steps;
  if (layer->lengths)
    length = clamp(((__global const int*)pointer_to(block, layer->lengths))[own.row], 0, length);

  float operand = own.hidden;
  if (0 <= step && step < length) {
    // Backwards, a sequence starts at its own last input.
    const int time = layer->reversed >> own.direction & 1 ? length - 1 - step : step;
    __global const float* const sums = pointer_to(block, layer->stepping.sums);
    operand = advance(&own, layer, time, sums + (ulong)line * layer->gates * layer->hidden + own.unit);
    if (ends_step) *place_in(&own, layer->output, time) = narrowed(own.hidden);
  } else if (0 <= step && ends_step) {
    *place_in(&own, layer->output, step) = 0;
  }
  if (ends_step && step + 1 == layer->steps) {
    *place_in(&own, layer->final[0], 0) = narrowed(own.hidden);
    if (is_lstm) *place_in(&own, layer->final[1], 0) = narrowed(own.memory);
  }
  *kept = (float2)(own.hidden, own.memory);
  __global Element* const operands = pointer_to(block, layer->stepping.operands);
  operands[(ulong)line * layer->weight_row + own.unit] = narrowed(operand);
}

INLINE void run_block(Block block, const Arguments* layer, SHARED Scratch* unused) {
  const uint end = min((block.index + 1) * THREADS, layer->directions * layer->batch * layer->hidden);
  for (uint item = block.index * THREADS + thread_index(); item < end; item += GROUP)
    run_item(block, layer, item);
}

#include "entry.cl"
