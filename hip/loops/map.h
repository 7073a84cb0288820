// A network's layers that have no window: arithmetic with broadcasting, changes of layout, padding,
// activations, gathers, normalisations and softmax. Strides are arbitrary, so elements move one at a time.
#pragma once

#include "pointwise.h"
#include "schedule.h"

template <class In, int THREADS>
struct Map {
  static DEVICE constexpr int lds_bytes() { return 0; }

  const Mapping& mapping;
  ElementType dtype;
  bool is_inside = true;
  // Where this row of the first axis starts in each tensor, in elements. Negative strides wrap around.
  unsigned offsets[MAP_INPUTS + 1] = {};

  static DEVICE bool has(const MapAxis& axis, unsigned place) { return place - axis.first < axis.count; }

  DEVICE Map(const Mapping& mapping, unsigned row, ElementType dtype) : mapping(mapping), dtype(dtype) {
    UNROLL
    for (unsigned i = 1; i < MAP_AXES; i++) {
      if (i >= mapping.rank) continue;
      const unsigned place = divmod(row, mapping.axes[i].size);
      is_inside &= has(mapping.axes[i], place);
      UNROLL
      for (int which = 0; which <= MAP_INPUTS; which++)
        offsets[which] += place * mapping.axes[i].strides[which];
    }
  }

  DEVICE long long element_at(int which, unsigned place) const {
    return static_cast<int>(offsets[which] + place * mapping.axes[0].strides[which]);
  }

  DEVICE float read_float(int which, long long element) const {
    return load_element<typename In::Element>(mapping.inputs[which] + In::BYTES * element, dtype);
  }

  DEVICE float read(int which, unsigned place) const { return read_float(which, element_at(which, place)); }

  DEVICE void write(unsigned place, float x) const {
    store<In::BYTES>(mapping.output + In::BYTES * element_at(MAP_INPUTS, place),
                     {In::BYTES == 2 ? to_half(x, dtype) : bits_of(x)});
  }

  DEVICE long long read_integer(int which, long long element) const {
    const unsigned bytes = mapping.integer_bytes[which];
    const char* const at = mapping.inputs[which] + bytes * element;
    if (bytes == 1) return load<1>(at).at[0] != 0;
    return bytes == 4 ? static_cast<int>(load<4>(at).at[0]) : bit_cast<long long>(load<8>(at));
  }

  // These two take integers too. A computed integer has four bytes.
  DEVICE float read_any(int which, long long element) const {
    return mapping.integer_bytes[which] ? read_integer(which, element) : read_float(which, element);
  }

  DEVICE void write_any(unsigned place, float x) const {
    if (!mapping.integer_bytes[MAP_INPUTS]) return write(place, x);
    const int integer = x == x ? static_cast<int>(clamped(x, -0x1p31f, 0x1.fffffep30f)) : 0;
    store_number(mapping.output + 4 * element_at(MAP_INPUTS, place), integer);
  }

  DEVICE float lrn(float x, unsigned place) const {
    const unsigned end = min_of(place + mapping.after + 1, mapping.axes[0].count);
    float squares = 0;
    KEEP_ROLLED
    for (unsigned other = place - min_of(place, mapping.before); other < end; other++) {
      const float neighbour = read(0, other);
      squares += neighbour * neighbour;
    }
    return x * fast_exp2(-mapping.power * fast_log2(mapping.bias + mapping.scale * squares));
  }

  DEVICE float gathered(unsigned place) const {
    float sum = 0;
    KEEP_ROLLED
    for (unsigned tap = 0; tap < mapping.taps; tap++) {
      const float weight = mapping.inputs[2] ? read_float(2, element_at(2, place) + tap) : 1;
      if (weight == 0) continue;
      long long index = read_integer(1, element_at(1, place) + tap);
      if (index < 0) index += mapping.index_limit;
      if (index < 0 || index >= mapping.index_limit) return float_of(0x7fc00000);
      sum += weight * read_any(0, element_at(0, place) + index * mapping.index_stride);
    }
    return sum;
  }

  DEVICE bool covers(unsigned place) const { return is_inside && has(mapping.axes[0], place); }

  // The inputs of a thread's elements, where they are all floats. The loads go out together, so it waits
  // once.
  DEVICE void load_floats(unsigned first, float (&inputs)[MAP_INPUTS][MAP_WIDTH]) const {
    UNROLL
    for (int i = 0; i < MAP_INPUTS * MAP_WIDTH; i++) {
      const int which = i / MAP_WIDTH, e = i % MAP_WIDTH;
      if (mapping.inputs[which] && covers(first + e)) inputs[which][e] = read(which, first + e);
    }
  }

  DEVICE void apply(unsigned first, unsigned length) const {
    float inputs[MAP_INPUTS][MAP_WIDTH] = {};
    const bool reads_floats =
        mapping.kind != MAP_GATHER &&
        !(mapping.integer_bytes[0] | mapping.integer_bytes[1] | mapping.integer_bytes[2]);
    if (reads_floats) load_floats(first, inputs);
    KEEP_ROLLED
    for (unsigned place = first; place < min_of(first + MAP_WIDTH, length); place++) {
      float x = mapping.fill;
      if (covers(place)) {
        if (mapping.kind == MAP_GATHER) {
          x = gathered(place);
        } else {
          UNROLL
          for (int which = 0; which < MAP_INPUTS; which++) {
            if (!reads_floats && mapping.inputs[which])
              inputs[which][0] = read_any(which, element_at(which, place));
          }
          x = mapping.kind == MAP_LRN
                  ? lrn(inputs[0][0], place)
                  : pointwise::arithmetic(mapping.arithmetic, inputs[0][0], inputs[1][0], inputs[2][0]);
        }
        x = clamped(activated(x, mapping.activation), mapping.clamp_min, mapping.clamp_max);
      }
      write_any(place, x);
      // Shifting the inputs down keeps them in registers, with one copy of the functions' code.
      UNROLL
      for (auto& input : inputs) input[0] = input[1], input[1] = input[2], input[2] = input[3];
    }
  }

  // Reduces `of(place)` over the row with `fold`, across the wave.
  template <class Of, class Fold>
  static DEVICE float reduce_row(unsigned length, float all, Of of, Fold fold) {
    UNROLL_BY(4)
    for (unsigned place = lane_index(); place < length; place += WAVE) all = fold(all, of(place));
    UNROLL
    for (int mask = 1; mask < WAVE; mask *= 2) all = fold(all, float_of(shuffle_xor(bits_of(all), mask)));
    return all;
  }

  DEVICE void softmax(unsigned length) const {
    const auto input = [&](unsigned place) {
      return read(0, place) + (mapping.inputs[1] ? read(1, place) : 0);
    };
    const float top =
        reduce_row(length, float_of(0xff800000), input, [](float x, float y) { return max_or_nan(x, y); });
    const auto power = [&](unsigned place) { return fast_exp2(1.44269504f * (input(place) - top)); };
    const auto add = [](float x, float y) { return x + y; };
    if (mapping.kind == MAP_SOFTMAX) {
      const float scale = 1 / reduce_row(length, 0, power, add);
      UNROLL_BY(4)
      for (unsigned place = lane_index(); place < length; place += WAVE) write(place, scale * power(place));
      return;
    }
    // The maximum's own term, 1, is kept out of the sum, or it would swallow the small terms.
    const float ties = reduce_row(length, 0, [&](unsigned place) { return input(place) == top; }, add);
    const float rest =
        ties - 1 +
        reduce_row(length, 0, [&](unsigned place) { return input(place) == top ? 0 : power(place); }, add);
    const float logarithm =
        rest < 0.01f ? rest * (1 - rest * (0.5f - rest / 3)) : 0.69314718f * fast_log2(1 + rest);
    KEEP_ROLLED
    for (unsigned place = lane_index(); place < length; place += WAVE)
      write(place, input(place) - top - logarithm);
  }

  // The variance takes a second pass, since a sum of squares cancels where the mean is large.
  DEVICE void layer_norm(unsigned length) const {
    const auto add = [](float x, float y) { return x + y; };
    const float mean = reduce_row(length, 0, [&](unsigned place) { return read(0, place); }, add) / length;
    const auto square = [&](unsigned place) {
      const float deviation = read(0, place) - mean;
      return deviation * deviation;
    };
    const float scale =
        fast_reciprocal(fast_sqrt(reduce_row(length, 0, square, add) / length + mapping.bias));
    UNROLL_BY(2)
    for (unsigned place = lane_index(); place < length; place += WAVE) {
      const float gain = mapping.inputs[1] ? read(1, place) : 1,
                  bias = mapping.inputs[2] ? read(2, place) : 0;
      write(place, (read(0, place) - mean) * scale * gain + bias);
    }
  }

  static DEVICE void run(const Launch& launch) {
    const ProblemDesc* const at = find_problem(launch, block_index());
    const ProblemDesc desc = read_table(at);
    const Mapping mapping = read_table(launch.mappings + (at - launch.descriptors));
    const unsigned block = block_index() - desc.first_block;
    wait_for_previous_launch();
    if (mapping.kind >= MAP_SOFTMAX) {
      const unsigned row = block * (THREADS / WAVE) + wave_index();
      if (row >= desc.m) return;
      const Map of_row(mapping, row, launch.dtype);
      mapping.kind == MAP_LAYER_NORM ? of_row.layer_norm(desc.n) : of_row.softmax(desc.n);
    } else if (unsigned item = block * THREADS + thread_index(); item < desc.m) {
      const unsigned first = MAP_WIDTH * divmod(item, mapping.axes[0].size);
      Map(mapping, item, launch.dtype).apply(first, desc.n);
    }
  }
};
