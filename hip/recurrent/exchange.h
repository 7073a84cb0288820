// How a block group's blocks give each other the state, with no barrier between them.
//
// Every word says itself whether it is fresh. Turns use two boxes alternately, and a word's lowest bit flips
// each time that its box is used. A block posts all of its words in each turn, and then polls all the block
// group's.
//
// Relaxed atomics are enough, in NVIDIA's model and in LLVM's for AMD, if their scope has both blocks:
// - A value and its flag are one atomic word, and no other memory is passed, so nothing needs releasing.
// - The word of four turns ago has the same flag, but cannot come back: the same thread has since read
//   that of two turns ago, and reads of one location are coherent.
// - A word is overwritten only by a block that has the next turn's words of all. Each of those was posted
//   after a barrier that followed its block's polls, and depends on their having ended.
//
// In memory, the turns go on from launch to launch, so nothing is cleared and a graph can be replayed.
#pragma once

#include "../loops/schedule.h"
#include "../recurrence.h"

// `Held` is the state's type in LDS. A step is a few hundred cycles, so all that can be is worked out once.
template <class Held>
class FlaggedExchange {
  static constexpr unsigned NOT_A_NUMBER = 0x7fc00000, POLLS_BETWEEN_CHECKS = 256;
  static constexpr int POLL_BYTES = 4 * POLLED_WORDS, MOST_IN_FLIGHT = POLLED_WORDS == 1 ? 8 : 4;
  using Polled = Words<POLL_BYTES>;
  struct alignas(sizeof(Held) * POLLED_WORDS) Values {
    Held at[POLLED_WORDS];
  };

  const BlockGroups& block_groups;
  const ElementType dtype;
  const unsigned polls;  // that cover one box
  char* const boxes;
  // Boxes start as zeros, so the first flag is 1.
  unsigned turn = 0;
  bool has_given_up = false;

  // Where this thread posts, what it polls first, and where it keeps that.
  bool has_post;
  unsigned post_at, poll_at, keep_at;

  DEVICE unsigned flag() const { return ~turn >> 1 & 1; }
  DEVICE unsigned box() const { return turn % 2 * polls * POLL_BYTES; }
  DEVICE bool is_cluster() const { return HAS_CLUSTERS && block_groups.exchange == WITHIN_CLUSTER; }

  DEVICE Held held(unsigned word) const {
    if constexpr (sizeof(Held) == 2) {
      return to_half(float_of(word), dtype);
    } else {
      return float_of(word);
    }
  }

  // A thread with nothing to poll repeats the last, which spares a branch.
  DEVICE unsigned byte_of(unsigned index) const { return smaller(index, polls - 1) * POLL_BYTES; }

  DEVICE unsigned state_byte_of(unsigned index) const {
    const unsigned place = take_digit(index, block_groups.row_polls);
    return index * block_groups.state_row + place * sizeof(Values);
  }

  // By a whole wave. Once any has given up, the others soon do, and the launch runs to its end on NaN.
  DEVICE bool gives_up(unsigned tries) {
    if (!has_given_up && tries % POLLS_BETWEEN_CHECKS == 0) {
      if (tries >= block_groups.spin_limit) post_to_host(block_groups.timeout_flag, 1);
      has_given_up =
          count_lanes(tries >= block_groups.spin_limit || poll_host(block_groups.timeout_flag)) > 0;
    }
    return has_given_up;
  }

  // By a whole wave, until `poll(i)` is fresh for each i.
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
      if (gives_up(tries)) {
        got[0].at[0] = NOT_A_NUMBER;
        break;
      }
      let_others_run();
    }
    UNROLL
    for (int i = 0; i < N * POLLED_WORDS; i++)
      values[i / POLLED_WORDS].at[i % POLLED_WORDS] = held(got[i / POLLED_WORDS].at[i % POLLED_WORDS] & ~1u);
  }

  template <class Poll>
  DEVICE INLINED void collect_one(Poll poll) {
    if (thread_index() / WAVE * WAVE >= polls) return;
    Values values[1];
    await(values, poll);
    if (thread_index() < polls) at_lds_place<Values>(keep_at) = values[0];
  }

  DEVICE INLINED void collect_many() {
    KEEP_ROLLED
    for (unsigned first = wave_index() * WAVE; first < polls;
         first += MOST_IN_FLIGHT * block_groups.threads) {
      const auto index = [&](int i) INLINED { return first + i * block_groups.threads + lane_index(); };
      Values values[MOST_IN_FLIGHT];
      await(values, [&](int i) INLINED { return poll_device(boxes + (box() + byte_of(index(i)))); });
      UNROLL
      for (int i = 0; i < MOST_IN_FLIGHT; i++) {
        if (index(i) < polls) lds_at<Values>(state_byte_of(index(i))) = values[i];
      }
    }
  }

 public:
  // All of the block makes it, once LDS is cleared and the launch before has ended. The thread posts the
  // `unit` of the block group's `row`, if there is such. In a cluster, no thread has more than one poll.
  DEVICE FlaggedExchange(const Recurrence& layer, unsigned block_group, unsigned row, unsigned unit)
      : block_groups(layer.block_groups),
        dtype(layer.dtype),
        polls(block_groups.rows * block_groups.row_polls.value),
        boxes(reinterpret_cast<char*>(block_groups.exchange_buffer) +
              wide_product(block_group, 2 * polls * POLL_BYTES)) {
    const unsigned row_words = block_groups.row_polls.value * POLLED_WORDS;
    const unsigned first = is_cluster() ? lds_place(block_groups.cluster_exchange) : 0;
    has_post = row < block_groups.rows && unit < row_words;
    post_at = afresh(block_groups.exchange == WITHIN_BLOCK
                         ? lds_place(row * block_groups.state_row + unit * sizeof(Held))
                         : first + 4 * (row * row_words + unit));
    poll_at = afresh(first + byte_of(thread_index()));
    keep_at = lds_place(state_byte_of(thread_index()));
    if (block_groups.exchange == THROUGH_MEMORY) turn = load<4>(block_groups.turns + block_index()).at[0];
    is_cluster() ? cluster_barrier() : barrier();
  }

  // A block's LDS must outlast the others' posts to it.
  DEVICE void close() const {
    if (is_cluster()) cluster_barrier();
    if (block_groups.exchange == THROUGH_MEMORY && thread_index() == 0)
      store_number(block_groups.turns + block_index(), turn);
  }

  DEVICE void post(float value) const {
    if (!has_post) return;
    if (block_groups.exchange == WITHIN_BLOCK) {
      at_lds_place<Held>(post_at) = held(bits_of(value));
      return;
    }
    // The flag's bit is rounded away to odd, which has no bias and keeps Inf and NaN. Halves lose nothing.
    const unsigned bits = bits_of(value), word = (bits & ~1u) | (bits & 1) << 1 | flag();
    if (!is_cluster()) return post_to_device(boxes + (post_at + box()), word);
    // Posting twice to the last block takes less time than a branch.
    UNROLL
    for (unsigned rank = 0; rank < MOST_CLUSTER_BLOCKS; rank++) {
      if (rank == MOST_CLUSTER_BLOCKS / 2 && rank >= block_groups.blocks.value) break;
      post_to_cluster(smaller(rank, block_groups.blocks.value - 1), post_at + box(), word);
    }
  }

  // By all of the block. Afterwards LDS has all that the block group posted.
  DEVICE void receive() {
    if (block_groups.exchange != WITHIN_BLOCK) {
      if (is_cluster()) {
        collect_one([&](int) INLINED { return poll_cluster(poll_at + box()); });
      } else if (polls <= block_groups.threads) {
        collect_one([&](int) INLINED { return poll_device(boxes + (poll_at + box())); });
      } else {
        collect_many();
      }
      turn++;
    }
    lds_barrier();
  }
};
