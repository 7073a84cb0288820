// The main loop for groups bound by arithmetic. A block fetches each K-tile of A and B once and shares it
// through LDS. There are two buffers, so that the next K-tile is on its way during the multiply and a pass
// has one barrier.
#pragma once

#include "epilogue.h"
#include "loaders.h"
#include "wave_tile.h"

// In LDS, rows of A and columns of B are both lines of four pieces. Those are permuted, so that eight
// neighbouring lines fall in different banks. With padding instead, 64 KiB would hold only one block of the
// largest tile.
constexpr int LINE_PIECES = 4, LINE_BYTES = LINE_PIECES * sizeof(Piece);

DEVICE unsigned staged_byte(unsigned line, unsigned piece) {
  return line * LINE_BYTES + 16 * (piece ^ line / 2 % 4);
}

// From `staged_byte` of one place, the place that is a multiple of four lines further, and some pieces.
DEVICE Piece& staged_further(unsigned byte, unsigned lines, unsigned pieces) {
  return lds_at<Piece>((byte ^ 16 * (pieces ^ lines / 2 % 4)) + lines * LINE_BYTES);
}

// Brings one operand's K-tiles to LDS, a piece of some lines to each thread.
template <int BYTES, Access ACCESS, int LINES, int THREADS>
struct Stager {
  static constexpr int PIECE = sizeof(Piece) / BYTES;
  static constexpr int OWN = larger(LINES * LINE_PIECES / THREADS, ACCESS == ACROSS ? 2 : 1),
                       SWEEP = LINES / OWN;
  unsigned byte;  // of the first piece, in a buffer
  Loader<BYTES, Share<BYTES, ACCESS, OWN, ACCESS == ACROSS ? 1 : SWEEP, PIECE, 1, ACCESS == ALONG_K>> loader;

  static DEVICE bool is_busy() {
    return SWEEP * LINE_PIECES == THREADS || wave_index() * WAVE < SWEEP * LINE_PIECES;
  }

  // Its line, and its number in the line. Neighbouring threads take what is adjacent in memory.
  static DEVICE Place first_piece(const Lines& lines) {
    const int thread = thread_index() % (SWEEP * LINE_PIECES);
    if (ACCESS == ACROSS) return {thread % SWEEP * OWN, thread / SWEEP};
    const bool is_along_k = ACCESS != SINGLY || lines.k_stride == 1;
    return is_along_k ? Place{thread / LINE_PIECES, thread % LINE_PIECES}
                      : Place{thread % SWEEP, thread / SWEEP};
  }

  DEVICE Stager(const Job& job, const Lines& lines, int tile_k)
      : byte(staged_byte(first_piece(lines).row, first_piece(lines).col)),
        loader(job, lines, tile_k, first_piece(lines).row, first_piece(lines).col * PIECE) {}

  DEVICE void fetch_earlier() {
    if (is_busy()) loader.fetch_earlier(LINE_PIECES * PIECE);
  }

  DEVICE void stage(unsigned buffer) {
    // In idle waves too, or the compiler would wait again between A's next loads and B's.
    if (SWEEP * LINE_PIECES < THREADS) loader.wait();
    if (!is_busy()) return;
    UNROLL
    for (int i = 0; i < OWN; i++) {
      Piece& to = ACCESS == ACROSS ? lds_at<Piece>((buffer + byte) ^ staged_byte(i, 0))
                                   : staged_further(buffer + byte, i * SWEEP, 0);
      to = loader.piece(i);
    }
  }
};

template <class In, int THREADS, int TILE_ROWS, int TILE_COLS>
struct Staged {
  static constexpr int ROWS = TILE_ROWS, COLS = TILE_COLS, DEPTH = LINE_BYTES / In::BYTES;
  static constexpr int WAVE_ROWS = ROWS / (THREADS / WAVE / 2), WAVE_COLS = COLS / 2;
  using Atom = typename In::StagedAtom;
  using Tile = WaveTile<In, Atom, WAVE_ROWS, WAVE_COLS>;
  using Finish = Epilogue<In, WAVE_ROWS, WAVE_COLS, larger(8, Atom::ROW_LANES* Atom::LANE_ROWS),
                          smaller<int>(WAVE_COLS, 128 / sizeof(typename In::Sum)), THREADS>;

  static constexpr int BUFFER = (ROWS + COLS) * LINE_BYTES, LDS_BYTES = larger(2 * BUFFER, Finish::LDS_BYTES);

  // Two reads leave the vector units to the multiply, where a swap between lanes would take 12 instructions.
  static DEVICE typename Atom::Operand operand_at(unsigned byte, int lines, int piece) {
    if constexpr (WANTS_BOTH_SLOTS<Atom>) {
      const Piece both[] = {staged_further(byte, lines, piece), staged_further(byte, lines, piece + 1)};
      return same_bits<typename Atom::Operand>(both);
    } else {
      return Atom::prepare(staged_further(byte, lines, piece));
    }
  }

  static DEVICE void multiply_k_tile(Tile& tile, unsigned buffer, Place corner, ElementType dtype) {
    static_assert(Atom::ROW_LANES % 4 == 0 && Atom::COL_LANES % 4 == 0,
                  "`staged_further` steps by four lines");
    const int lane = lane_index(), slot = WANTS_BOTH_SLOTS<Atom> ? 0 : Atom::k_slot(lane);
    const unsigned a = buffer + staged_byte(corner.row + Atom::a_row(lane), slot);
    const unsigned b = buffer + staged_byte(ROWS + corner.col + Atom::b_col(lane), slot);
    KEEP_ROLLED
    for (int piece = 0; piece < LINE_PIECES; piece += Atom::K_LANES) {
      tile.take([&](int i) { return operand_at(a, i * Atom::ROW_LANES, piece); },
                [&](int j) { return operand_at(b, j * Atom::COL_LANES, piece); });
      tile.multiply(dtype);
    }
  }

  template <Access OF_A, Access OF_B>
  static DEVICE void sum_k_tiles(const Job& job, Tile& tile, Place corner) {
    int earlier = (job.depth - 1u) / DEPTH;
    Stager<In::BYTES, OF_A, ROWS, THREADS> a(job, job.a, earlier * DEPTH);
    Stager<In::BYTES, OF_B, COLS, THREADS> b(job, job.b, earlier * DEPTH);
    in_its_type<In>(job, [&](ElementType dtype) INLINED {
      KEEP_ROLLED
      do {
        const unsigned buffer = earlier % 2u * BUFFER;
        a.stage(buffer);
        b.stage(buffer + ROWS * LINE_BYTES);
        lds_barrier();
        // After the barrier, because on some AMD GPUs it waits for loads in flight.
        if (earlier > 0) {
          a.fetch_earlier();
          b.fetch_earlier();
        }
        multiply_k_tile(tile, buffer, corner, dtype);
      } while (earlier-- > 0);
    });
  }

  static DEVICE void run(const Job& job) {
    const Place corner = {wave_index() / 2 * WAVE_ROWS, wave_index() % 2 * WAVE_COLS};
    Tile tile;
    // Single words already use the memory path well.
    constexpr int LINES_ACROSS = In::BYTES == 2 ? Stager<2, ACROSS, COLS, THREADS>::OWN : 1;
    if (job.depth > 0) {
      with_widest_loads<In, LINES_ACROSS>(job, [&](auto loads) INLINED {
        sum_k_tiles<decltype(loads)::OF_A, decltype(loads)::OF_B>(job, tile, corner);
      });
    }
    typename In::Sum sums[Tile::SUMS];
    UNROLL
    for (int i = 0; i < Tile::SUMS; i++) sums[i] = tile.result(i);
    Finish::run(job, sums, corner, Tile::template origin<false>(),
                [](int i) { return Tile::template step<false>(i); });
  }
};
