// The main loop for Hopper's wgmma on f16 and bf16. That instruction reads both operands from LDS and can
// transpose either, so K-tiles are copied just as they lie in memory, two or three ahead of the one being
// multiplied.
#pragma once

#include "../atoms/wgmma.h"
#include "../primitives/copies.h"
#include "epilogue.h"

// Copies one operand's K-tiles to LDS, as a panel of 64 x 64 for each 64 lines. All past an edge is zeros.
// A convolution's filters ARE_PACKED: along k, and aligned.
template <int LINES, int THREADS, bool ARE_PACKED>
struct PanelCopier {
  static constexpr int PANELS = LINES / 64, PAIR_ROWS = THREADS / 32, PAIRS = 64 / PAIR_ROWS;
  const char* k_tile;
  unsigned row_bytes;
  int lines;
  bool is_across;  // whether rows in memory run across the lines, and not along k
  int width;       // in bytes, of the widest access that every row's start and end allow

  DEVICE PanelCopier(const Job& job, const Lines& from)
      : k_tile(from.start), lines(from.count), is_across(!ARE_PACKED && from.k_stride != 1) {
    row_bytes = 2 * (is_across ? from.k_stride : from.line_stride);
    const auto allows = [&](int bytes) {
      return rows_are_aligned(k_tile, row_bytes | 2 * (is_across ? lines : job.depth), bytes);
    };
    width = ARE_PACKED || allows(16) ? 16 : allows(8) ? 8 : allows(4) ? 4 : 2;
  }

  // Calls visit(i, its byte in LDS, its address, how many bytes from there on are inside) for this thread's
  // shares of BYTES in a panel.
  template <int BYTES, class Visit>
  DEVICE void for_each_share(int panel, int depth, Visit visit) const {
    constexpr int ROW_STRIDE = THREADS * BYTES / WGMMA_ROW;
    const int row = afresh(thread_index()) * BYTES / WGMMA_ROW, byte = thread_index() * BYTES % WGMMA_ROW;
    const int left = lines - 64 * panel, rows = (is_across ? depth : left) - row;
    const int inside = 2 * smaller(is_across ? left : depth, 64) - byte;
    const char* from = k_tile + (row * row_bytes + byte + 64 * panel * (is_across ? 2 : row_bytes));
    UNROLL
    for (int i = 0; i < 64 / ROW_STRIDE; i++, from += wide_product(ROW_STRIDE, row_bytes)) {
      const int below = i * ROW_STRIDE;
      const unsigned to =
          panel * WGMMA_PANEL + wgmma_place(row + below % 8, byte) + below / 8 * 8 * WGMMA_ROW;
      visit(i, to, from, below < rows ? inside : 0);
    }
  }

  template <int BYTES>
  DEVICE void start_copies(Copies& copies, unsigned stage, int depth) const {
    UNROLL
    for (int panel = 0; panel < PANELS; panel++) {
      for_each_share<BYTES>(panel, depth, [&](int, unsigned to, const char* from, int inside) {
        copies.start<BYTES>(stage + to, from, inside > 0);
      });
    }
  }

  DEVICE void start_if_aligned(Copies& copies, unsigned stage, int depth) const {
    if (width == 16) start_copies<16>(copies, stage, depth);
    if (width == 8) start_copies<8>(copies, stage, depth);
    if (width == 4) start_copies<4>(copies, stage, depth);
  }

  // Other rows go through registers, an element to a load and a pair to a store.
  using Pairs = unsigned[PAIRS][2];

  DEVICE void fetch(Pairs& pairs, int panel, int depth) const {
    for_each_share<4>(panel, depth, [&](int i, unsigned, const char* from, int inside) {
      pairs[i][0] = inside > 0 ? load<2>(from).at[0] : 0;
      pairs[i][1] = inside > 2 ? load<2>(from + 2).at[0] : 0;
    });
  }

  DEVICE void put(const Pairs& pairs, int panel, unsigned stage) const {
    for_each_share<4>(panel, 0, [&](int i, unsigned to, const char*, int) {
      lds_at<unsigned>(stage + to) = pair_up(pairs[i][0], pairs[i][1], false);
    });
  }

  DEVICE void advance() { k_tile += is_across ? wide_product(64, row_bytes) : WGMMA_ROW; }
};

// The same for a convolution's A. Eight threads take a window's K-tile, so each has the same k in all its
// rows.
template <int LINES, int THREADS>
struct WindowCopier {
  static constexpr int ROW_STRIDE = THREADS / 8;
  static constexpr bool is_across = false;
  Windows<2, LINES / ROW_STRIDE, ROW_STRIDE> windows;
  unsigned k;

  DEVICE WindowCopier(const Job& job, const Lines&)
      : windows(job, thread_index() / 8), k(job.patch.k + thread_index() % 8 * 8) {}

  DEVICE void start_if_aligned(Copies& copies, unsigned stage, int depth) const {
    const unsigned first = stage + wgmma_place(thread_index() / 8, thread_index() % 8 * 16);
    const bool is_in_range = static_cast<int>(thread_index() % 8 * 8) < depth;
    windows.for_each_piece(k, is_in_range, [&](int i, const char* from, bool is_inside) INLINED {
      copies.start<16>(first + i * ROW_STRIDE * WGMMA_ROW, from, is_inside);
    });
  }

  DEVICE void advance() { k += 64; }
};

template <class In, int THREADS, int TILE_ROWS, int TILE_COLS>
struct Pipelined {
  static constexpr int ROWS = TILE_ROWS, COLS = TILE_COLS, DEPTH = 64;
  // The smaller tile of an entry point has room for one more.
  static constexpr int STAGES = ROWS < COLS ? 4 : 3;
  // Each warpgroup has 64 rows, and they share the columns if there are not rows enough.
  static constexpr int ABREAST = THREADS / 128 / (ROWS / 64), GROUP_COLS = COLS / ABREAST,
                       SUMS = GROUP_COLS / 2;
  static constexpr int A_BYTES = ROWS * WGMMA_ROW, STAGE = A_BYTES + COLS * WGMMA_ROW;
  static constexpr int LDS_BYTES = STAGES * STAGE + WGMMA_ALIGNMENT;
  using Finish = Epilogue<In, 16, GROUP_COLS, 16, GROUP_COLS, THREADS>;
  static_assert(Finish::LDS_BYTES <= LDS_BYTES, "the epilogue reuses the stages");
  using OfA = Either<In::IS_CONVOLVING, WindowCopier<ROWS, THREADS>, PanelCopier<ROWS, THREADS, false>>;
  using OfB = PanelCopier<COLS, THREADS, In::IS_CONVOLVING>;

  static DEVICE void fill_unaligned(const OfA& a, const OfB& b, unsigned stage, int depth) {
    if (a.width != 2 && b.width != 2) return;
    KEEP_ROLLED
    for (int panel = 0; panel < OfB::PANELS; panel++) {
      const bool takes_a = a.width == 2 && panel < OfA::PANELS;
      typename OfA::Pairs of_a = {}, of_b = {};
      if (takes_a) a.fetch(of_a, panel, depth);
      if (b.width == 2) b.fetch(of_b, panel, depth);
      if (takes_a) a.put(of_a, panel, stage);
      if (b.width == 2) b.put(of_b, panel, stage + A_BYTES);
    }
  }

  // `depth` is what is left of k from this K-tile on. A batch is closed even when it is empty, so that waits
  // can count them.
  static DEVICE void fill(Copies& copies, OfA& a, OfB& b, unsigned stage, int depth) {
    if (depth > 0) {
      a.start_if_aligned(copies, stage, depth);
      b.start_if_aligned(copies, stage + A_BYTES, depth);
      if constexpr (!In::IS_CONVOLVING) fill_unaligned(a, b, stage, depth);
      a.advance();
      b.advance();
    }
    copies.commit();
  }

  template <bool IS_BF16, bool A_ACROSS, bool B_ACROSS>
  static DEVICE void start_product(float (&sums)[SUMS], u64 a, u64 b) {
    constexpr ElementType DTYPE = IS_BF16 ? TYPE_BF16 : TYPE_F16;
    wgmma_begin();
    UNROLL
    for (int k = 0; k < DEPTH; k += 16) {
      wgmma_half<GROUP_COLS, DTYPE, A_ACROSS, B_ACROSS>(sums,
                                                        wgmma_advance(a, k * (A_ACROSS ? WGMMA_ROW : 2)),
                                                        wgmma_advance(b, k * (B_ACROSS ? WGMMA_ROW : 2)));
    }
    wgmma_commit();
  }

  // The type and the transposes are part of the instruction.
  template <bool... KNOWN>
  static DEVICE void start_product_as(float (&sums)[SUMS], u64 a, u64 b, const bool (&flags)[3]) {
    if constexpr (sizeof...(KNOWN) == 3) {
      start_product<KNOWN...>(sums, a, b);
    } else if (flags[sizeof...(KNOWN)]) {
      start_product_as<KNOWN..., true>(sums, a, b, flags);
    } else {
      start_product_as<KNOWN..., false>(sums, a, b, flags);
    }
  }

  static DEVICE void run(const Job& job) {
    static_assert(ROWS <= COLS, "`fill` counts B's panels");
    const int group = wave_index() / 4;
    const Place first = {group / ABREAST * 64, group % ABREAST * GROUP_COLS};
    const unsigned stages = wgmma_first_byte();
    Copies copies;
    OfA a(job, job.a);
    OfB b(job, job.b);
    float sums[SUMS] = {};
    // The first passes only fill, so that the code for that stands once.
    KEEP_ROLLED
    for (int k = (1 - STAGES) * DEPTH, filled = 0; k < job.depth; k += DEPTH) {
      const int next = filled + 1 == STAGES ? 0 : filled + 1;
      if (k >= 0) {
        copies.wait<STAGES - 2>();
        wgmma_publish_lds();
        // Past this the K-tile is whole, and no wave still reads the one before, whose stage is filled next.
        barrier();
        const u64 k_tile = wgmma_descriptor(stages + next * STAGE);
        start_product_as<>(sums, wgmma_advance(k_tile, first.row * WGMMA_ROW),
                           wgmma_advance(k_tile, A_BYTES + first.col * WGMMA_ROW),
                           {job.dtype == TYPE_BF16, a.is_across, b.is_across});
      }
      fill(copies, a, b, stages + filled * STAGE, job.depth - k - (STAGES - 1) * DEPTH);
      wgmma_wait();
      wgmma_pin(sums);
      filled = next;
    }
    const int lane = afresh(lane_index());
    Finish::run(job, sums, {first.row + wave_index() % 4 * 16, first.col}, {lane / 4, lane % 4 * 2},
                [](int i) { return Place{i / 2 % 2 * 8, i / 4 * 8 + i % 2}; });
  }
};
