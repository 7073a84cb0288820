// The arguments and tables that the library passes to kernels. Their Rust side is generated from this file.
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

// A or B, as lines along K: the rows of op(A), or the columns of op(B). Strides are in elements; one is 1.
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

// A problem descriptor: `count` equal products with evenly spaced operands, and how blocks divide them.
struct alignas(16) ProblemDesc {
  Input a, b;
  Output c;
  ADDRESS(char) partials;      // split-K: `slice_bytes` of partial sums for each block
  ADDRESS(unsigned) arrivals;  // split-K: a counter for each tile, zero between launches
  unsigned first_block;
  unsigned m, n, k, count;
  unsigned slice_k;  // the K of one split-K slice
  unsigned slice_bytes;
  Divisor row_tiles, col_tiles, slices;
  unsigned tile_rows, tile_cols;
  unsigned short min_tile;    // index of the smallest of the entry point's tiles that an edge block may use
  unsigned short is_chunked;  // whether the launch is
  unsigned short log_wave_rows, log_wave_cols;  // direct loop: the grid of waves over a tile
  unsigned log_k_threads;                       // skinny loop: how many threads split a tile's K,
  unsigned are_k_threads_adjacent;              // and whether they are neighbours
};

// How a window moves along one axis of an image.
struct ConvAxis {
  Divisor outputs, taps, dilation;
  unsigned inputs, stride, padding;  // `padding` is what precedes the first input
  int counted_from, counted_to;      // the range of positions that a mean's divisor counts
};

// One of the functions of src/problem/pointwise/table.rs, by its number. 0 is the identity.
struct Unary {
  unsigned function;
  float alpha, beta;
};

// With the last two, a descriptor's `partials` has the matrices of Winograd's GEMMs, `m` counts the elements
// of one of them, and `row_tiles` and `col_tiles` count an image's tiles.
enum {
  WINDOW_PRODUCT,
  WINDOW_WEIGHTED,
  WINDOW_MEAN,
  WINDOW_MAX,
  WINDOW_UNFOLD,
  WINDOW_WINOGRAD_INPUT,
  WINDOW_WINOGRAD_OUTPUT
};

// See transforms.h. This point rounds about a quarter as much as the usual 1 and 2.
#define WINOGRAD_POINT 1.6f
// No transform overflows while a tile's largest input, times the sum of a filter's magnitudes, is below this.
#define WINOGRAD_SAFE_MAGNITUDE 1e32f

// What a problem also needs where A and C are channels-last images, with each pixel padded to whole 16-byte
// vectors. A's strides are 0, and there is always a bias, in f32.
struct alignas(16) Window {
  unsigned outside[4];           // the vector that is read for a tap outside the image
  ADDRESS(const char) residual;  // an image that is added to C, or null
  ConvAxis down, across;
  Divisor channels;  // per tap: in elements for WINDOW_PRODUCT, and otherwise in vectors
  unsigned pixel_bytes, residual_stride;
  unsigned kind;
  unsigned is_interleaved;     // see `Warpgroup::Filters`
  float clamp_min, clamp_max;  // what C is clamped to
  unsigned used_channels;      // of `channels` in a product; the rest pad a tap to 16 bytes
  Unary activation;            // applied to C before the clamp
  unsigned winograd;           // the m of Winograd's F(m x m, 3 x 3), or 0
};

// From MAP_SOFTMAX on, a work item is a whole row of the first axis.
enum { MAP_POINTWISE, MAP_GATHER, MAP_LRN, MAP_SOFTMAX, MAP_LOG_SOFTMAX, MAP_LAYER_NORM };
enum { MAP_AXES = 6, MAP_INPUTS = 3, MAP_WIDTH = 4 };

struct MapAxis {
  Divisor size;                 // the first axis counts work items, not elements
  unsigned first, count;        // the positions that the inputs cover; elsewhere the output is `fill`
  int strides[MAP_INPUTS + 1];  // in elements; the last is the output's
};

// A problem on tensors of any strides, such as clamp(activation(arithmetic(x, y, z))). Its descriptor's `m`
// counts work items, one for each thread or wave, and `n` is the length of the first axis. Along that axis, a
// softmax takes x + y, and a layer normalisation takes x, with the scale y and the bias z.
struct alignas(16) Mapping {
  ADDRESS(const char) inputs[MAP_INPUTS];  // y and z may be null
  ADDRESS(char) output;
  MapAxis axes[MAP_AXES];  // the fastest first
  unsigned rank, kind, arithmetic;
  Unary activation;
  float clamp_min, clamp_max, fill;
  unsigned char integer_bytes[MAP_INPUTS + 1];  // 0 for a tensor of the launch's type
  // MAP_LRN is x (bias + scale * sum of squares)^-power, over x's neighbours along the first axis. In a layer
  // normalisation, `bias` is added to the variance.
  float bias, scale, power;
  unsigned before, after;
  // MAP_GATHER is the sum of z x[y] over `taps` adjacent indices y and weights z. An index steps through x by
  // `index_stride`, and is below `index_limit`.
  unsigned taps, index_limit;
  int index_stride;
};

// When and where a block ran: the low word of a clock that all CUs share, and a number unique to the CU.
struct Timestamp {
  unsigned start, end, cu;
};

// The consecutive blocks that one die takes in a chunked launch, and the rows of tiles in a band. A chunk of
// a banded problem is then 4 x 8 tiles. See schedule.h.
enum { CHUNK_BLOCKS = 32, BAND_ROWS = 4, MAX_UNBANDED_ROWS = 8 };

// Between them, the prefix sums divide the descriptors into PREFIX_SUMS + 1 ranges.
enum { PREFIX_SUMS = 7 };

// MI300 and later preload this many 8-byte words of a kernel's arguments into scalar registers.
enum { PRELOADED_WORDS = 7 };

struct Launch {
  // The preloaded words: all that a block needs to find its descriptor, in a group of up to eight.
  ADDRESS(ProblemDesc) descriptors;
  ADDRESS(const Window) windows;  // parallel to `descriptors`, for convolutions and pools
  // The first block of every `prefix_interval`-th descriptor but the first, and UINT_MAX past the last.
  unsigned prefix_interval;
  unsigned prefix_sums[PREFIX_SUMS];
  unsigned blocks;
  unsigned short chunked_dies;  // the number of dies if they take blocks in chunks, or else 0
  unsigned short is_traced;

  ADDRESS(Timestamp) timestamps;  // one for each block, if the launch is traced
  unsigned descriptor_count;
  unsigned threads;
  ElementType dtype;  // of A and B; one kernel serves both 16-bit types
  // These are parallel to `descriptors`, and set only for the loops that read them.
  ADDRESS(const int) row_counts;
  ADDRESS(const Mapping) mappings;
};
