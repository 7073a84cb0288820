// What the library hands to a kernel. The Rust side of these structs is generated from this file.
#pragma once

// OpenCL C reads this file too, where an address is a number and there may be no doubles.
#ifndef __OPENCL_VERSION__
#define ADDRESS(to) to*
#define DOUBLE double
#endif

// The type of an operand's elements. The low four bits are its size in bytes.
typedef enum { TYPE_F16 = 0x02, TYPE_BF16 = 0x12, TYPE_F32 = 0x04, TYPE_F64 = 0x08 } ElementType;
#define BYTES_OF(dtype) ((dtype) & 0xf)

// Division by a run-time value as a multiplication and a shift. Exact for dividends under 2^31.
struct Divisor {
  unsigned value;
  unsigned magic;  // floor(2^32 (2^shift - value) / value) + 1
  unsigned shift;  // ceil(log2 value)
};

// A or B, as lines of k: the rows of op(A), or the columns of op(B). Steps are in elements, and one is 1.
struct Input {
  ADDRESS(const char) start;
  unsigned long batch_stride_bytes;  // from one product to the next
  unsigned line_stride, k_stride;
};

enum { BIAS_NONE, BIAS_BY_ROW, BIAS_BY_COLUMN };
enum { ACTIVATION_NONE, ACTIVATION_RELU, ACTIVATION_GELU };

// A row-major C = activation(alpha sums + beta C + bias). The bias has C's type.
struct Output {
  ADDRESS(char) start;
  unsigned long batch_stride_bytes;
  ADDRESS(const char) bias;
  unsigned long bias_stride_bytes;
  DOUBLE alpha, beta;
  unsigned row_stride;
  unsigned char bias_kind, activation;
  unsigned short dtype;  // an ElementType
};

// A run of equal products whose operands are evenly spaced, and how blocks share them.
struct alignas(16) ProblemDesc {
  Input a, b;
  Output c;
  ADDRESS(char) partials;      // `slice_bytes` of sums for each block, where k is split
  ADDRESS(unsigned) arrivals;  // one counter for each tile, where k is split; zero between launches
  unsigned first_block;
  unsigned m, n, k, count;
  unsigned slice_k;  // how much of k one block takes
  unsigned slice_bytes;
  Divisor row_tiles, col_tiles, slices;
  unsigned tile_rows, tile_cols;
  unsigned least_tile;  // of the entry point's tiles, the first that a block at an edge may fall back on
  unsigned short log_wave_rows, log_wave_cols;  // direct loop: how many waves stand side by side
  unsigned log_sharers;                         // thin loop: how many threads share a tile's k,
  unsigned are_sharers_adjacent;                // and whether they are neighbours
};

// How a window moves along one axis of an image.
struct ConvAxis {
  Divisor outputs, taps, dilation;
  unsigned inputs, stride, padding;  // the padding is that before the first input
  int counted_from, counted_to;      // the places that a mean is divided by
};

enum { WINDOW_PRODUCT, WINDOW_WEIGHTED, WINDOW_MEAN, WINDOW_MAX, WINDOW_UNFOLD };

// What a run needs besides, where A and C are images: pixel after pixel, each with its channels in whole
// pieces. A's steps are 0, and the bias is always there and in f32.
struct alignas(16) Window {
  unsigned outside[4];           // the piece that is read for a tap outside the image
  ADDRESS(const char) residual;  // an image that is added to C, or null
  ConvAxis down, across;
  Divisor channels;  // of one tap: in a product its elements, and otherwise its pieces
  unsigned pixel_bytes, residual_stride;
  unsigned kind;
  unsigned is_interleaved;  // see `Warpgroup::Filters`
  float least, most;        // what C is clamped to
  unsigned used_channels;   // of a product's tap; the others only pad it to 16 bytes
};

enum {
  MAP_COPY,
  MAP_ADD,
  MAP_SUBTRACT,
  MAP_MULTIPLY,
  MAP_DIVIDE,
  MAP_TANH,
  MAP_LOGISTIC,
  MAP_ROUND_TO_F16,
  MAP_ROUND_TO_BF16,
  MAP_LRN,
  MAP_SOFTMAX,
  MAP_LOG_SOFTMAX
};
enum { MAP_AXES = 6, MAP_INPUTS = 3, MAP_WIDTH = 4 };

struct MapAxis {
  Divisor size;                 // of the first axis, in what one thread or wave takes
  unsigned first, count;        // the places that the inputs have; the output is `fill` at all others
  int strides[MAP_INPUTS + 1];  // in elements, and the output's last
};

// A run that computes clamp(function(x, y) + z) on tensors of any strides. Its `m` counts the work of
// threads or waves, and its `n` is the length of the first axis.
struct alignas(16) Mapping {
  ADDRESS(const char) inputs[MAP_INPUTS];  // y and z may be null
  ADDRESS(char) output;
  MapAxis axes[MAP_AXES];  // the fastest first
  unsigned rank, function;
  float least, most, fill;
  // For MAP_NORMALISE: x (bias + scale sum of squares)^-power, over its neighbours along the first axis.
  float bias, scale, power;
  unsigned before, after;
};

// When and where a block ran: the low word of a clock that all units share, and a number unique to the unit.
struct Timestamp {
  unsigned start, end, cu;
};

enum { PREFIX_SUMS = 8 };

struct Launch {
  ADDRESS(ProblemDesc) descriptors;
  ADDRESS(Timestamp) timestamps;  // one for each block, or null where the launch is not traced
  unsigned descriptor_count;
  unsigned threads;
  ElementType dtype;  // of A and B; one kernel serves both 16-bit types
  // The first block of every `prefix_interval`-th run, or the largest unsigned past the last. Arguments
  // need no trip to memory, so a block of a small group finds its run without one.
  unsigned prefix_interval;
  unsigned prefix_sums[PREFIX_SUMS];
  // Each of these has an entry for each run, in the loops that read it.
  ADDRESS(const int) row_counts;
  ADDRESS(const Window) windows;
  ADDRESS(const Mapping) mappings;
};
