// The flagged exchange: how the blocks of a group pass each other the state, with no barrier between them.
//
// Every word carries a flag that says whether it is fresh. Epochs use two buffers alternately, and a word's
// lowest bit flips each time that its buffer is used. In each epoch a block sends all of its words, and then
// polls all of the group's.
//
// Relaxed atomics are enough, in NVIDIA's model and in LLVM's for AMD, if their scope has both blocks:
// - A value and its flag are one atomic word, and no other memory is passed, so nothing needs releasing.
// - The word of four epochs ago has the same flag, but cannot come back: the same thread has since read
//   that of two epochs ago, and reads of one location are coherent.
// - A word is overwritten only by a block that has every block's words of the next epoch. Each was sent
//   after a barrier that followed its block's polls, and depends on their having ended.
//
// In global memory, epochs go on from launch to launch, so nothing is cleared and a graph can be replayed.
#pragma once

#include "../loops/schedule.h"
#include "../recurrence.h"

// `State` is the state's type in LDS. A time step is a few hundred cycles, so addresses are computed once.
template <class State>
class FlaggedExchange {
  static constexpr unsigned NOT_A_NUMBER = 0x7fc00000, POLLS_BETWEEN_CHECKS = 256;
  static constexpr int POLL_BYTES = 4 * POLLED_WORDS, MAX_IN_FLIGHT = POLLED_WORDS == 1 ? 8 : 4;
  using Polled = Words<POLL_BYTES>;
  struct alignas(sizeof(State) * POLLED_WORDS) Values {
    State at[POLLED_WORDS];
  };

  const BlockGroups& block_groups;
  const ElementType dtype;
  const unsigned polls;  // how many polls cover one buffer
  char* const buffers;
  // Buffers start as zeros, so the first flag is 1.
  unsigned epoch = 0;
  bool has_timed_out = false;

  // Where this thread sends its word, where it polls first, and where it stores what it polled.
  bool has_word;
  unsigned send_at, poll_at, store_at;

  DEVICE unsigned flag() const { return ~epoch >> 1 & 1; }
  DEVICE unsigned buffer_offset() const { return epoch % 2 * polls * POLL_BYTES; }
  DEVICE bool is_cluster() const { return HAS_CLUSTERS && block_groups.exchange == WITHIN_CLUSTER; }

  DEVICE State to_state(unsigned word) const {
    if constexpr (sizeof(State) == 2) {
      return to_half(float_of(word), dtype);
    } else {
      return float_of(word);
    }
  }

  // A thread with nothing to poll repeats the last, which spares a branch.
  DEVICE unsigned byte_of(unsigned index) const { return min_of(index, polls - 1) * POLL_BYTES; }

  DEVICE unsigned state_byte_of(unsigned index) const {
    const unsigned place = divmod(index, block_groups.row_polls);
    return index * block_groups.state_row_bytes + place * sizeof(Values);
  }

  // A whole wave calls this. Once any wave times out the others soon do, and the launch finishes on NaN.
  DEVICE bool times_out(unsigned tries) {
    if (!has_timed_out && tries % POLLS_BETWEEN_CHECKS == 0) {
      if (tries >= block_groups.spin_limit) send_to_host(block_groups.timeout_flag, 1);
      has_timed_out =
          count_lanes(tries >= block_groups.spin_limit || poll_host(block_groups.timeout_flag)) > 0;
    }
    return has_timed_out;
  }

  // A whole wave calls this. It spins until `poll(i)` is fresh for each i.
  template <int N, class Poll>
  DEVICE INLINED void await(Values (&values)[N], Poll poll) {
    Polled got[N];
    for (unsigned tries = 1;; tries++) {
      unsigned stale = 0;
      UNROLL
      for (int i = 0; i < N; i++) got[i] = poll(i);
      UNROLL
      for (int i = 0; i < N * POLLED_WORDS; i++) stale |= got[i / POLLED_WORDS].at[i % POLLED_WORDS] ^ flag();
      if (count_lanes(stale & 1) == 0) break;
      if (times_out(tries)) {
        got[0].at[0] = NOT_A_NUMBER;
        break;
      }
      yield_to_other_blocks();
    }
    UNROLL
    for (int i = 0; i < N * POLLED_WORDS; i++)
      values[i / POLLED_WORDS].at[i % POLLED_WORDS] =
          to_state(got[i / POLLED_WORDS].at[i % POLLED_WORDS] & ~1u);
  }

  template <class Poll>
  DEVICE INLINED void collect_one(Poll poll) {
    if (thread_index() / WAVE * WAVE >= polls) return;
    Values values[1];
    await(values, poll);
    if (thread_index() < polls) at_lds_handle<Values>(store_at) = values[0];
  }

  DEVICE INLINED void collect_many() {
    KEEP_ROLLED
    for (unsigned first = wave_index() * WAVE; first < polls; first += MAX_IN_FLIGHT * block_groups.threads) {
      const auto index = [&](int i) INLINED { return first + i * block_groups.threads + lane_index(); };
      Values values[MAX_IN_FLIGHT];
      await(values,
            [&](int i) INLINED { return poll_device(buffers + (buffer_offset() + byte_of(index(i)))); });
      UNROLL
      for (int i = 0; i < MAX_IN_FLIGHT; i++) {
        if (index(i) < polls) lds_at<Values>(state_byte_of(index(i))) = values[i];
      }
    }
  }

 public:
  // The whole block constructs this, once LDS is cleared and the previous launch has ended. The thread sends
  // `unit` of the group's `row`, if those exist. In a cluster, no thread has more than one poll.
  DEVICE FlaggedExchange(const Recurrence& layer, unsigned block_group, unsigned row, unsigned unit)
      : block_groups(layer.block_groups),
        dtype(layer.dtype),
        polls(block_groups.rows * block_groups.row_polls.value),
        buffers(reinterpret_cast<char*>(block_groups.exchange_buffer) +
                mul_wide(block_group, 2 * polls * POLL_BYTES)) {
    const unsigned row_words = block_groups.row_polls.value * POLLED_WORDS;
    const unsigned first = is_cluster() ? lds_handle(block_groups.cluster_exchange) : 0;
    has_word = row < block_groups.rows && unit < row_words;
    send_at = opaque(block_groups.exchange == WITHIN_BLOCK
                         ? lds_handle(row * block_groups.state_row_bytes + unit * sizeof(State))
                         : first + 4 * (row * row_words + unit));
    poll_at = opaque(first + byte_of(thread_index()));
    store_at = lds_handle(state_byte_of(thread_index()));
    if (block_groups.exchange == THROUGH_MEMORY) epoch = load<4>(block_groups.epochs + block_index()).at[0];
    is_cluster() ? cluster_barrier() : barrier();
  }

  // A block's LDS must outlast the other blocks' stores to it.
  DEVICE void close() const {
    if (is_cluster()) cluster_barrier();
    if (block_groups.exchange == THROUGH_MEMORY && thread_index() == 0)
      store_number(block_groups.epochs + block_index(), epoch);
  }

  DEVICE void send(float value) const {
    if (!has_word) return;
    if (block_groups.exchange == WITHIN_BLOCK) {
      at_lds_handle<State>(send_at) = to_state(bits_of(value));
      return;
    }
    // Rounding to odd frees the flag's bit, has no bias, and keeps Inf and NaN. 16-bit values lose nothing.
    const unsigned bits = bits_of(value), word = (bits & ~1u) | (bits & 1) << 1 | flag();
    if (!is_cluster()) return send_to_device(buffers + (send_at + buffer_offset()), word);
    // Sending twice to the last block takes less time than a branch.
    UNROLL
    for (unsigned rank = 0; rank < MAX_CLUSTER_BLOCKS; rank++) {
      if (rank == MAX_CLUSTER_BLOCKS / 2 && rank >= block_groups.blocks.value) break;
      send_to_cluster(min_of(rank, block_groups.blocks.value - 1), send_at + buffer_offset(), word);
    }
  }

  // The whole block calls this. Afterwards LDS has everything that the group sent.
  DEVICE void receive() {
    if (block_groups.exchange != WITHIN_BLOCK) {
      if (is_cluster()) {
        collect_one([&](int) INLINED { return poll_cluster(poll_at + buffer_offset()); });
      } else if (polls <= block_groups.threads) {
        collect_one([&](int) INLINED { return poll_device(buffers + (poll_at + buffer_offset())); });
      } else {
        collect_many();
      }
      epoch++;
    }
    lds_barrier();
  }
};
