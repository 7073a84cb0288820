// A whole sequence in one launch, after Holmes et al.'s GRNN.
//
// A block owns some hidden units of some rows, with all their gates, so a thread keeps one unit's state from
// the first step to the last. In each phase, the block group exchanges the state; each wave multiplies it by
// the weights in its registers; and the units' threads add up the waves' sums and apply the cell.
//
// A block with more tasks than waves loads their weights in turn. That is the slower path for large layers.
#pragma once

#include "../atoms/register_weights.h"
#include "exchange.h"
#include "neuron.h"

template <class In, int THREADS, int TILE_ROWS, int K_TILE>
class Persistent {
  using Element = typename In::Element;
  using Weights = RegisterWeights<In, K_TILE>;
  using State = typename Weights::State;
  static_assert(Weights::ROWS == TILE_ROWS, "the table gives the tile other rows");
  static constexpr unsigned NONE = ~0u;

  const Recurrence& layer;
  const BlockGroups& block_groups;
  const unsigned first_unit, wave, waves, wave_tasks;
  // False where the wave has one task and the layer one phase, so that the weights never change.
  const bool switches_tasks;
  unsigned direction = NONE;

  // The task whose weights are held: its number, and where this lane's state and sums start in LDS.
  Weights weights;
  unsigned task = NONE, state_start, sums_start;

  DEVICE Persistent(const Recurrence& layer, unsigned rank)
      : layer(layer),
        block_groups(layer.block_groups),
        first_unit(rank * block_groups.units.value),
        wave(wave_index()),
        waves(block_groups.threads / WAVE),
        wave_tasks((block_groups.tasks + waves - 1 - wave) / waves),
        switches_tasks(wave_tasks != 1 || layer.phase_count > 1) {}

  DEVICE unsigned phase_of(unsigned task) const {
    return task >= layer.phases[1].first_tile * block_groups.slices.value;
  }

  DEVICE Phase phase_numbered(unsigned number) const { return number ? layer.phases[1] : layer.phases[0]; }

  // Loads a task's weights. A phase's rows are by unit, then by gate. Those past the last unit repeat it.
  DEVICE INLINED void load_task(unsigned wanted) {
    unsigned tile = task = wanted;
    const unsigned slice = divmod(tile, block_groups.slices);
    const Phase phase = phase_numbered(phase_of(task));
    const char* const all = direction ? layer.weights + layer.weight_stride_bytes : layer.weights;
    const auto row_start = [&](unsigned row) INLINED {
      unsigned unit = (tile - phase.first_tile) * TILE_ROWS + row;
      const unsigned gate = phase.first_gate + divmod(unit, phase.gates);
      const unsigned line = gate * layer.hidden + min_of(first_unit + unit, layer.hidden - 1);
      return all + In::BYTES * (mul_wide(line, layer.weight_row_stride) + slice * K_TILE);
    };
    weights.load_rows(row_start, layer.weight_row_stride - slice * K_TILE, layer.dtype);
    state_start = lds_handle(slice * K_TILE * sizeof(State) + Weights::first_byte());
    sums_start = lds_handle(block_groups.sums +
                            (slice * block_groups.rows + Weights::first_col()) * block_groups.sums_row_bytes +
                            4 * (tile * TILE_ROWS + Weights::first_row()));
  }

  DEVICE INLINED void multiply_held() const {
    unsigned first = 0;
    KEEP_ROLLED
    do {
      const unsigned row =
          Weights::COLS == 1 ? first : min_of(first + Weights::lane_state_row(), block_groups.rows - 1);
      weights.multiply(
          state_start + row * block_groups.state_row_bytes, layer.dtype,
          [&](int m, int n, float sum) INLINED {
            if (Weights::COLS == 1 || first + Weights::first_col() + n < block_groups.rows)
              at_lds_handle<float>(sums_start + (first + n) * block_groups.sums_row_bytes + 4 * m) = sum;
          });
      first += Weights::COLS;
    } while (first < block_groups.rows);
  }

  // Alternate steps take the tasks in reverse, so that one step's last weights are the next one's first,
  // still in registers and in the caches.
  DEVICE INLINED void multiply(unsigned step, unsigned phase) {
    unsigned done = 0;
    KEEP_ROLLED
    do {
      // With a `continue` instead of this flag, ROCm 5.2 keeps two copies of the weights.
      bool is_due = true;
      if (UNLIKELY(switches_tasks || task == NONE)) {
        const unsigned wanted = wave + waves * (step % 2 ? wave_tasks - 1 - done : done);
        is_due = wave_tasks && phase_of(wanted) == phase;
        if (is_due && wanted != task) load_task(wanted);
      }
      if (is_due) multiply_held();
    } while (UNLIKELY(++done < wave_tasks));
    lds_barrier();
  }

  // Adds the slices' sums in order, so that results repeat bit for bit.
  template <int GATES>
  DEVICE INLINED Sums<float> add_slices(unsigned place) const {
    const auto read = [&](unsigned slice) INLINED {
      const unsigned at = place + slice * block_groups.rows * block_groups.sums_row_bytes;
      if (GATES == 4) return at_lds_handle<Sums<float>>(at);
      Sums<float> sums = {};
      UNROLL
      for (int gate = 0; gate < GATES; gate++) sums.at[gate] = at_lds_handle<float>(at + 4 * gate);
      return sums;
    };
    Sums<float> all = read(0);
    const auto add = [&](Sums<float> more) INLINED {
      UNROLL
      for (int gate = 0; gate < GATES; gate++) all.at[gate] += more.at[gate];
    };
    // Up to three reads from LDS are in flight at once.
    KEEP_ROLLED
    for (unsigned slice = 1; slice < block_groups.slices.value; slice += 3) {
      Sums<float> more[3] = {};
      UNROLL
      for (int i = 0; i < 3; i++) {
        if (slice + i < block_groups.slices.value) more[i] = read(slice + i);
      }
      add(more[0]), add(more[1]), add(more[2]);
    }
    return all;
  }

  // Runs a tile of rows through every step. The thread has the block's `unit` of `row`, if those exist.
  DEVICE INLINED void run_rows(FlaggedExchange<State>& exchange, unsigned first_row, unsigned row,
                               unsigned unit) {
    unsigned steps = 0;
    KEEP_ROLLED
    for (unsigned batch_row = first_row; batch_row < min_of(first_row + block_groups.rows, layer.batch);
         batch_row++)
      steps = max_of(steps, Neuron<Element>::length_of(layer, batch_row));
    const auto sums_of = [&](Phase phase) INLINED {
      return lds_handle(block_groups.sums + row * block_groups.sums_row_bytes +
                        4 * (phase.first_tile * TILE_ROWS + unit * phase.gates.value));
    };
    const unsigned sums[] = {sums_of(layer.phases[0]), sums_of(layer.phases[1])};

    Neuron<Element> neuron(layer, direction, row < block_groups.rows ? first_row + row : layer.batch,
                           first_unit + unit, 0);
    neuron.begin();
    if (steps > 0) exchange.send(neuron.hidden);
    KEEP_ROLLED
    for (unsigned step = 0, phase = 0; step < steps;) {
      exchange.receive();
      const unsigned phase_sums = phase ? sums[1] : sums[0];
      const bool ends_step = phase + 1 == layer.phase_count, goes_on = step + ends_step < steps;
      multiply(step, phase);
      float operand = neuron.hidden;
      if (neuron.has(step))
        operand =
            neuron.advance(phase, [&](auto gates) INLINED { return add_slices<gates.COUNT>(phase_sums); });
      if (goes_on) exchange.send(operand);
      if (ends_step && neuron.has(step)) neuron.end_step(step);
      step += ends_step, phase = !ends_step;
    }
    neuron.end();
  }

 public:
  // The planner lays LDS out.
  static DEVICE constexpr int lds_bytes() { return 0; }

  static DEVICE void run(const Recurrence& layer) {
    const BlockGroups& block_groups = layer.block_groups;
    unsigned place = block_index();
    Persistent block(layer, divmod(place, block_groups.blocks));
    // A tile's K may exceed the state's length, so the state must be padded with zeros.
    KEEP_ROLLED
    for (unsigned at = 16 * thread_index(); at < block_groups.lds_bytes; at += 16 * block_groups.threads)
      lds_at<Vec16>(at) = {};
    wait_for_previous_launch();
    unsigned row = thread_index();
    const unsigned unit = divmod(row, block_groups.units);
    FlaggedExchange<State> exchange(layer, place, row, block.first_unit + unit);
    KEEP_ROLLED
    for (unsigned block_group = place; block_group < block_groups.count;
         block_group += block_groups.resident) {
      unsigned direction = block_group;
      const unsigned row_tile = divmod(direction, block_groups.row_tiles);
      if (direction != block.direction) block.direction = direction, block.task = NONE;
      block.run_rows(exchange, row_tile * block_groups.rows, row, unit);
    }
    exchange.close();
  }
};
