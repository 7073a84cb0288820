// Our kernels for networks, and cuDNN and MIOpen, as plain loops. The libraries have only f32.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <set>
#include <vector>

#include "../../../hip/launch.h"
#include "fake.h"

namespace {

float& at(const void* start, long index) { return static_cast<float*>(const_cast<void*>(start))[index]; }

// The point-wise functions, from the build's table.
using std::erf, std::exp, std::fabs, std::floor, std::log, std::pow, std::sqrt, std::tanh;
float choose(bool condition, float if_true, float if_false) { return condition ? if_true : if_false; }
float clamped(float x, float min, float max) { return std::clamp(x, min, max); }
float max_or_nan(float x, float y) { return std::max(x, y); }
float reciprocal(float x) { return 1 / x; }
float sigmoid(float x) { return 1 / (1 + exp(-x)); }
float normal_cdf(float x) { return std::erfc(-x / sqrt(2.f)) / 2; }
float round_to_f16(float) { abort(); }
float round_to_bf16(float) { abort(); }
#define DEVICE
#include "../../../hip/transforms.h"
#include "pointwise.inc"

float activated(float x, Unary unary) { return function(unary.function, x, unary.alpha, unary.beta); }

// Calls visit(tap, the input's pixel) for the taps that lie inside the image.
template <class Visit>
void for_each_tap(const ConvAxis& down, const ConvAxis& across, unsigned pixel, Visit visit) {
  const unsigned x = pixel % across.outputs.value, y = pixel / across.outputs.value % down.outputs.value;
  const unsigned image = pixel / across.outputs.value / down.outputs.value;
  for (unsigned tap = 0; tap < down.taps.value * across.taps.value; tap++) {
    const unsigned row = y * down.stride + tap / across.taps.value * down.dilation.value - down.padding;
    const unsigned col = x * across.stride + tap % across.taps.value * across.dilation.value - across.padding;
    if (row < down.inputs && col < across.inputs)
      visit(tap, (image * down.inputs + row) * across.inputs + col);
  }
}

// How many of a window's taps along one axis a mean counts.
int counted_taps(const ConvAxis& axis, int output) {
  int count = 0;
  for (unsigned tap = 0; tap < axis.taps.value; tap++) {
    const int place = output * axis.stride + tap * axis.dilation.value - axis.padding;
    count += axis.counted_from <= place && place < axis.counted_to;
  }
  return count;
}

// Applies the epilogue, and stores the output.
void finish(const ProblemDesc& desc, const Window& window, Type type, long pixel, long channel, float x) {
  x += at(desc.c.bias, channel) +
       (window.residual ? Element{window.residual, pixel * window.residual_stride + channel, type} : 0.f);
  Element{desc.c.start, pixel * desc.c.row_stride + channel, type} =
      std::clamp(activated(x, window.activation), window.clamp_min, window.clamp_max);
}

// Computes a convolution or a pool.
void compute_window(const ProblemDesc& desc, const Window& window, Type type) {
  const auto typed = [=](const void* start, long index) { return Element{start, index, type}; };
  const bool is_product = window.kind == WINDOW_PRODUCT;
  const long channels = window.channels.value * (is_product ? 1 : 16 / bytes_of(type)),
             outputs = is_product ? desc.n : channels;
  for (long i = 0; i < desc.m * desc.count * outputs; i++) {
    const long pixel = i / outputs / desc.count, group = i / outputs % desc.count, out_channel = i % outputs;
    const char* const image = desc.a.start + group * desc.a.batch_stride_bytes;
    float x = window.kind == WINDOW_MAX ? -INFINITY : 0;
    if (window.kind == WINDOW_UNFOLD) {
      for (long tap = 0; tap < desc.k; tap++)
        typed(desc.c.start, pixel * desc.c.row_stride + tap * channels + out_channel) = 0;
    }
    for_each_tap(window.down, window.across, pixel, [&](long tap, long from) {
      const char* const input = image + from * window.pixel_bytes;
      for (long c = 0, k = tap * channels; is_product && c < channels; c++, k++) {
        const long place = window.is_interleaved ? k / 16 * 16 + k % 4 * 4 + k / 4 % 4 : k;
        x += typed(input, c) * typed(desc.b.start + group * desc.b.batch_stride_bytes,
                                     out_channel * desc.b.line_stride + place);
      }
      if (is_product) return;
      const float value = typed(input, out_channel);
      if (window.kind == WINDOW_MAX) x = std::max(x, value);
      if (window.kind == WINDOW_MEAN) x += value;
      if (window.kind == WINDOW_WEIGHTED) x += value * at(desc.b.start, tap * channels + out_channel);
      if (window.kind == WINDOW_UNFOLD)
        typed(desc.c.start, pixel * desc.c.row_stride + tap * channels + out_channel) = value;
    });
    if (window.kind == WINDOW_UNFOLD) continue;
    const long channel = group * outputs + out_channel, width = window.across.outputs.value;
    if (window.kind == WINDOW_MEAN)
      x /= counted_taps(window.down, pixel / width % window.down.outputs.value) *
           counted_taps(window.across, pixel % width);
    finish(desc, window, type, pixel, channel, x);
  }
}

// One of Winograd's transforms, on finite values.
void transform_tiles(const ProblemDesc& desc, const Window& window) {
  const unsigned m = window.winograd, n = m + 2, channels = window.channels.value;
  const ConvAxis &down = window.down, &across = window.across;
  const bool is_of_inputs = window.kind == WINDOW_WINOGRAD_INPUT;
  for (unsigned item = 0; item < desc.m; item++) {
    const unsigned channel = item % channels, line = item / channels / desc.col_tiles.value;
    const unsigned first_x = item / channels % desc.col_tiles.value * m,
                   first_y = line % desc.row_tiles.value * m;
    const unsigned image = line / desc.row_tiles.value;
    const auto input = [&](unsigned y, unsigned x) {
      const long pixel = (image * down.inputs + y) * across.inputs + x;
      return y < down.inputs && x < across.inputs ? at(desc.a.start + pixel * window.pixel_bytes, channel)
                                                  : 0;
    };
    float tile[36];
    for (unsigned i = 0; i < n * n; i++) {
      tile[i] = is_of_inputs ? input(first_y + i / n - down.padding, first_x + i % n - across.padding)
                             : at(desc.partials, i * desc.m + item);
    }
    const auto transform = is_of_inputs ? transform_inputs : transform_sums;
    for (unsigned i = 0; i < n; i++) transform(m, tile + i * n, 1);
    for (unsigned i = 0; i < n; i++) transform(m, tile + i, n);
    for (unsigned i = 0; i < n * n; i++) {
      const unsigned y = first_y + i / n, x = first_x + i % n;
      if (is_of_inputs) {
        at(desc.partials, i * desc.m + item) = tile[i];
      } else if (i / n < m && i % n < m && y < down.outputs.value && x < across.outputs.value) {
        finish(desc, window, F32, (image * down.outputs.value + y) * across.outputs.value + x, channel,
               tile[i]);
      }
    }
  }
}

// `input(which, offset)` reads a tensor this many elements on. This element is at `place` of the `length` on
// the first axis.
template <class Input>
float apply(const Mapping& mapping, long place, long length, Input input) {
  const auto along = [&](int which, long i) {
    return input(which, (i - place) * mapping.axes[0].strides[which]);
  };
  const float x = mapping.kind == MAP_GATHER ? 0 : input(0, 0), y = input(1, 0), z = input(2, 0);
  float sum = 0, mean = 0;
  switch (mapping.kind) {
    case MAP_POINTWISE:
      return arithmetic(mapping.arithmetic, x, y, z);
    case MAP_GATHER:
      for (long tap = 0; tap < mapping.taps; tap++) {
        const long index = (static_cast<long>(input(1, tap)) + mapping.index_limit) % mapping.index_limit;
        sum += (mapping.inputs[2] ? input(2, tap) : 1) * input(0, index * mapping.index_stride);
      }
      return sum;
    case MAP_LRN:
      for (long i = std::max(place - mapping.before, 0l); i < std::min(place + mapping.after + 1, length);
           i++)
        sum += along(0, i) * along(0, i);
      return x * std::pow(mapping.bias + mapping.scale * sum, -mapping.power);
    case MAP_LAYER_NORM:
      for (long i = 0; i < length; i++) mean += along(0, i) / length;
      for (long i = 0; i < length; i++) sum += (along(0, i) - mean) * (along(0, i) - mean) / length;
      return (x - mean) / sqrt(sum + mapping.bias) * (mapping.inputs[1] ? y : 1) + z;
    default:
      for (long i = 0; i < length; i++) sum += std::exp(along(0, i) + along(1, i) - (x + y));
      return mapping.kind == MAP_SOFTMAX ? 1 / sum : -std::log(sum);
  }
}

// Handles all but rounding, and indices that are out of range.
void compute_map(const ProblemDesc& desc, const Mapping& mapping, Type type) {
  for (long i = 0; i < desc.m / mapping.axes[0].size.value * desc.n; i++) {
    std::array<long, MAP_INPUTS + 1> offsets = {};
    bool is_inside = true;
    for (long axis = 0, rest = i; axis < mapping.rank; axis++) {
      const long size = axis == 0 ? desc.n : mapping.axes[axis].size.value, place = rest % size;
      rest /= size;
      is_inside &= static_cast<unsigned>(place - mapping.axes[axis].first) < mapping.axes[axis].count;
      for (int which = 0; which <= MAP_INPUTS; which++)
        offsets[which] += place * mapping.axes[axis].strides[which];
    }
    const auto input = [&](int which, long offset) -> float {
      const char* const start = mapping.inputs[which];
      const long index = offsets[which] + offset, bytes = mapping.integer_bytes[which];
      if (!start) return 0;
      if (bytes == 0) return Element{start, index, type};
      return bytes == 1 ? start[index] != 0 : *reinterpret_cast<const int*>(start + bytes * index);
    };
    const float value =
        is_inside ? activated(apply(mapping, i % desc.n, desc.n, input), mapping.activation) : mapping.fill;
    const float x = std::clamp(value, mapping.clamp_min, mapping.clamp_max);
    if (mapping.integer_bytes[MAP_INPUTS]) {
      reinterpret_cast<int*>(mapping.output)[offsets[MAP_INPUTS]] = x;
    } else {
      Element{mapping.output, offsets[MAP_INPUTS], type} = x;
    }
  }
}

// One type stands for all of the libraries' descriptors and handles.
struct Descriptor {
  Stream* stream;
  std::array<int, 4> sizes, strides;  // the strides are zeros for a dense tensor
  bool is_channels_last, is_max, has_relu;
  std::array<int, 2> taps, padding, stride, dilation = {1, 1};
  int groups = 1;
  // A convolution's find mode, a handle's tuning policy, and whether a convolution's kernels were tuned.
  bool is_find_normal, is_tuning, is_tuned;
  Descriptor *op, *filters;
  const void *weights, *bias;
  Stream* captured_on;                 // the stream of a handle's last call, if that call was captured
  std::set<std::array<int, 4>> found;  // the filters that a handle has searched for
};

struct Tensor {
  Descriptor descriptor;
  const void* start;

  int channel_stride() const {
    return descriptor.strides[0]         ? descriptor.strides[1]
           : descriptor.is_channels_last ? 1
                                         : descriptor.sizes[2] * descriptor.sizes[3];
  }

  float& operator()(int pixel, int channel) const {
    const int plane = descriptor.sizes[2] * descriptor.sizes[3], image = pixel / plane, place = pixel % plane;
    const int first = descriptor.strides[0] ? image * descriptor.strides[0] +
                                                  place / descriptor.sizes[3] * descriptor.strides[2] +
                                                  place % descriptor.sizes[3] * descriptor.strides[3]
                      : descriptor.is_channels_last ? pixel * descriptor.sizes[1]
                                                    : image * descriptor.sizes[1] * plane + place;
    return at(start, first + channel * channel_stride());
  }
};

constexpr int NOT_SUPPORTED = 3000, FIRST = 1, FAST = 6, INEXACT = 7;

// A convolution where there are weights, and otherwise a pool.
int convolve_or_pool(Descriptor* handle, Descriptor op, Tensor x, Tensor w, Tensor y, int algorithm,
                     const void* bias = nullptr, const void* added = nullptr) {
  // MIOpen's handle has one workspace for GEMMs, on which two branches of a graph would race.
  Stream* const last =
      std::exchange(handle->captured_on, handle->stream->is_capturing ? handle->stream : nullptr);
  if (has_gpu("gfx") && last && handle->captured_on && last != handle->stream) abort();
  if (w.start) op.taps = {w.descriptor.sizes[2], w.descriptor.sizes[3]};
  ConvAxis axes[2] = {};
  for (int i = 0; i < 2; i++) {
    const auto number = [](int value) { return static_cast<unsigned>(value); };
    axes[i] = {{number(y.descriptor.sizes[2 + i])}, {number(op.taps[i])}, {number(op.dilation[i])},
               number(x.descriptor.sizes[2 + i]),   number(op.stride[i]), number(op.padding[i])};
  }
  const Work work = [=] {
    const int outputs = y.descriptor.sizes[1], channels = w.descriptor.sizes[1];
    const bool spoils = fault("spoil") && !w.start, is_first_broken = fault("first");
    for (int i = 0; i < y.descriptor.sizes[0] * y.descriptor.sizes[2] * y.descriptor.sizes[3] * outputs;
         i++) {
      const int pixel = i / outputs, out_channel = i % outputs,
                first = out_channel / (outputs / op.groups) * channels;
      float sum = op.is_max ? -INFINITY : 0, taps = 0;
      for_each_tap(axes[0], axes[1], pixel, [&](long tap, long from) {
        if (w.start) {
          const float *inputs = &x(from, first),
                      *weights = &w(out_channel * op.taps[0] * op.taps[1] + tap, 0);
          for (int c = 0; c < channels; c++)
            sum += inputs[c * x.channel_stride()] * weights[c * w.channel_stride()];
        } else {
          sum = op.is_max ? std::max(sum, x(from, out_channel)) : sum + (x(from, out_channel) - sum) / ++taps;
        }
      });
      sum *= algorithm == INEXACT ? 1.01 : algorithm == FIRST && is_first_broken ? NAN : 1;
      sum +=
          (bias ? at(bias, out_channel) : 0) + (added ? Tensor{y.descriptor, added}(pixel, out_channel) : 0);
      y(pixel, out_channel) = spoils ? 1 : op.has_relu ? std::max(sum, 0.f) : sum;
    }
  };
  // The FAST algorithm is fast only with channels last.
  const double us = algorithm == INEXACT ? 1 : algorithm == FAST && x.descriptor.is_channels_last ? 2 : 5;
  return enqueue(handle->stream, work, op.is_tuned && fault("tunable") ? us / 2 : us);
}

void take_page_faults(int count, int microseconds) {
  for (; count > 0; count--) {
    void* const page = mmap(nullptr, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *static_cast<char*>(page) = 1, munmap(page, 1);
  }
  usleep(microseconds);
}

// The first search compiles for a while, and each kernel takes new memory. Even a hung one has a few page
// faults.
void tune(Descriptor* op) {
  static int kernels_left = fault("search") ? 40 : 0;
  for (; kernels_left > 0; kernels_left--) take_page_faults(300, 100000);
  while (fault("search-hang")) take_page_faults(1, 100000);
  op->is_tuned = true;
}

Descriptor with_relu(Descriptor op, bool has_relu) { return op.has_relu = has_relu, op; }

struct AlgorithmPerf {
  int algorithm;
  float time;
  size_t workspace_bytes;
};

}  // namespace

void compute_layers(const Launch& launch) {
  for (unsigned i = 0; i < launch.descriptor_count; i++) {
    if (!launch.windows) {
      compute_map(launch.descriptors[i], launch.mappings[i], type_of_tag(launch.dtype));
    } else if (launch.windows[i].winograd) {
      transform_tiles(launch.descriptors[i], launch.windows[i]);
    } else {
      compute_window(launch.descriptors[i], launch.windows[i], type_of_tag(launch.dtype));
    }
  }
}

// clang-format off
#define CREATE_AND_DESTROY(amd, nvidia) \
  BOTH(miopenCreate##amd, cudnnCreate##nvidia, (Descriptor** descriptor), return give(descriptor, new Descriptor{})) \
  BOTH(miopenDestroy##amd, cudnnDestroy##nvidia, (Descriptor* descriptor), delete descriptor; return 0)
CREATE_AND_DESTROY(TensorDescriptor, TensorDescriptor)
CREATE_AND_DESTROY(ConvolutionDescriptor, ConvolutionDescriptor)
CREATE_AND_DESTROY(PoolingDescriptor, PoolingDescriptor)
CREATE_AND_DESTROY(OperatorArgs, FilterDescriptor)
CREATE_AND_DESTROY(ActivationDescriptor, ActivationDescriptor)
CREATE_AND_DESTROY(, )
BOTH(miopenGetErrorString, cudnnGetErrorString, (int), return "fake_status")
BOTH(miopenSetStream, cudnnSetStream, (Descriptor* handle, Stream* stream), return give(&handle->stream, stream))
BOTH(miopenSetConvolutionGroupCount, cudnnSetConvolutionGroupCount, (Descriptor* op, int groups), return give(&op->groups, groups))

ONE(cudnnGetVersion, (), return size_t{91402})
ONE(cudnnSetTensor4dDescriptor, (Descriptor* tensor, int format, int type, int n, int c, int h, int w),
    tensor->sizes = {n, c, h, w}; tensor->is_channels_last = format == 1; return type == 0 ? 0 : NOT_SUPPORTED)
ONE(cudnnSetTensor4dDescriptorEx, (Descriptor* tensor, int, int n, int c, int h, int w, int of_n, int of_c, int of_h, int of_w),
    tensor->sizes = {n, c, h, w}; tensor->strides = {of_n, of_c, of_h, of_w}; return 0)
ONE(cudnnPoolingForward, (Descriptor* handle, Descriptor* op, float*, Descriptor* x, void* from, float*, Descriptor* y, void* to),
    return convolve_or_pool(handle, *op, {*x, from}, {}, {*y, to}, 0))
ONE(cudnnSetFilter4dDescriptor, (Descriptor* filters, int type, int format, int k, int c, int h, int w),
    return cudnnSetTensor4dDescriptor(filters, format, type, k, c, h, w))
ONE(cudnnSetConvolution2dDescriptor, (Descriptor* op, int pad_h, int pad_w, int u, int v, int dilation_h, int dilation_w, int mode, int),
    op->padding = {pad_h, pad_w}; op->stride = {u, v}; op->dilation = {dilation_h, dilation_w}; return mode == 1 ? 0 : INVALID)
// Any other math type would let cuDNN use tf32.
ONE(cudnnSetConvolutionMathType, (Descriptor*, int math), const int FMA = 3; return math == FMA ? 0 : INVALID)
ONE(cudnnSetActivationDescriptor, (Descriptor* activation, int mode, int, double), return give(&activation->has_relu, mode == 1))
ONE(cudnnSetPooling2dDescriptor, (Descriptor* op, int mode, int, int h, int w, int pad_h, int pad_w, int u, int v),
    op->is_max = mode == 0; op->taps = {h, w}; op->padding = {pad_h, pad_w}; op->stride = {u, v}; return 0)
ONE(cudnnGetConvolutionForwardWorkspaceSize, (Descriptor*, Descriptor*, Descriptor*, Descriptor*, Descriptor*, int algorithm, size_t* bytes),
    return algorithm == 1 || algorithm >= FAST ? give(bytes, 64 * algorithm) : NOT_SUPPORTED)
ONE(cudnnConvolutionForward,
    (Descriptor* handle, float*, Descriptor* x, void* from, Descriptor* w, void* weights, Descriptor* op, int algorithm, void*, size_t, float*, Descriptor* y, void* to),
    return convolve_or_pool(handle, *op, {*x, from}, {*w, weights}, {*y, to}, algorithm))
ONE(cudnnConvolutionBiasActivationForward,
    (Descriptor* handle, float*, Descriptor* x, void* from, Descriptor* w, void* weights, Descriptor* op, int algorithm, void*, size_t, float* of_added,
     Descriptor*, void* added, Descriptor*, void* bias, Descriptor* activation, Descriptor* y, void* to),
    return convolve_or_pool(handle, with_relu(*op, activation->has_relu), {*x, from}, {*w, weights}, {*y, to}, algorithm, bias, *of_added ? added : nullptr))

ONE(miopenGetVersion, (size_t* major, size_t* minor, size_t* patch), *major = 3; *minor = 5; return give(patch, 1))
ONE(miopenCreateWithStream, (Descriptor** handle, Stream* stream), return give(handle, new Descriptor{stream}))
ONE(miopenSetTensorDescriptor, (Descriptor* tensor, int type, int rank, int* sizes, int* strides),
    std::copy_n(sizes, rank, tensor->sizes.begin()); tensor->is_channels_last = strides[1] == 1; return type == 1 ? 0 : INVALID)
ONE(miopenInitConvolutionDescriptor, (Descriptor* op, int mode, int pad_h, int pad_w, int u, int v, int dilation_h, int dilation_w),
    return cudnnSetConvolution2dDescriptor(op, pad_h, pad_w, u, v, dilation_h, dilation_w, mode == 0, 0))
ONE(miopenSet2dPoolingDescriptor, (Descriptor* op, int mode, int h, int w, int pad_h, int pad_w, int u, int v),
    return cudnnSetPooling2dDescriptor(op, mode, 0, h, w, pad_h, pad_w, u, v))
// With channels last, the real function writes to a workspace, whether or not it was given one.
ONE(miopenPoolingForward, (Descriptor* handle, Descriptor* op, float*, Descriptor* x, void* from, float*, Descriptor* y, void* to),
    if (x->is_channels_last) abort(); return cudnnPoolingForward(handle, op, nullptr, x, from, nullptr, y, to))
ONE(miopenConvolutionForwardGetWorkSpaceSize, (Descriptor*, Descriptor*, Descriptor*, Descriptor*, Descriptor*, size_t* bytes), return give(bytes, 512))
ONE(miopenSetConvolutionFindMode, (Descriptor* op, int mode), return give(&op->is_find_normal, mode == 1))
ONE(miopenSetTuningPolicy, (Descriptor* handle, int policy), const int SEARCH = 3; return give(&handle->is_tuning, policy == SEARCH))
ONE(miopenFindConvolutionForwardAlgorithm, (Descriptor* handle, Descriptor*, void*, Descriptor* w, void*, Descriptor* op, Descriptor*, void*, int, int* count, AlgorithmPerf* found,
     void*, size_t, bool is_exhaustive),
    if (is_exhaustive && op->is_find_normal) tune(op);
    handle->found.insert(w->sizes);
    found[0] = {1, 5, 0}; found[1] = {FAST, 5, 512}; found[2] = {INEXACT, 5, 0}; return give(count, 3))
ONE(miopenConvolutionForward, (Descriptor* handle, float*, Descriptor* x, void* from, Descriptor* w, void* weights, Descriptor* op, int algorithm, float*, Descriptor* y, void* to),
    return !handle->found.count(w->sizes) ? INVALID : convolve_or_pool(handle, *op, {*x, from}, {*w, weights}, {*y, to}, algorithm))
ONE(miopenCreateFusionPlan, (Descriptor** plan, int, Descriptor*), return give(plan, new Descriptor{}))
ONE(miopenDestroyFusionPlan, (Descriptor* plan), delete plan; return 0)
ONE(miopenCreateOpConvForward, (Descriptor* plan, void**, Descriptor* op, Descriptor* filters), plan->op = op; return give(&plan->filters, filters))
ONE(miopenCreateOpBiasForward, (Descriptor*, void**, Descriptor*), return 0)
ONE(miopenCreateOpActivationForward, (Descriptor* plan, void**, int mode), const int RELU = 3; return give(&plan->has_relu, mode == RELU))
ONE(miopenCompileFusionPlan, (Descriptor* handle, Descriptor* plan),
    plan->is_tuned = handle->is_tuning && setting("MIOPEN_FIND_MODE_FUSION") == "NORMAL";
    return plan->op->groups == 1 ? 0 : INVALID)
ONE(miopenSetOpArgsConvForward, (Descriptor* arguments, void*, float*, float*, void* weights), return give(&arguments->weights, weights))
ONE(miopenSetOpArgsBiasForward, (Descriptor* arguments, void*, float*, float*, void* bias), return give(&arguments->bias, bias))
ONE(miopenSetOpArgsActivForward, (), return 0)
ONE(miopenSetActivationDescriptor, (Descriptor* activation, int mode), return miopenCreateOpActivationForward(activation, nullptr, mode))
ONE(miopenConvolutionBiasActivationForward,
    (Descriptor* handle, float*, Descriptor* x, void* from, Descriptor* w, void* weights, Descriptor* op, int, void*, size_t, float*,
     Descriptor*, void* added, Descriptor*, void* bias, Descriptor* activation, Descriptor* y, void* to),
    return convolve_or_pool(handle, with_relu(*op, activation->has_relu), {*x, from}, {*w, weights}, {*y, to}, FAST, bias, added))
ONE(miopenFusionPlanGetWorkSpaceSize, (Descriptor*, Descriptor*, size_t* bytes), return give(bytes, 256))
ONE(miopenExecuteFusionPlan_v2, (Descriptor* handle, Descriptor* plan, Descriptor* x, void* from, Descriptor* y, void* to, Descriptor* arguments, void* space, size_t bytes),
    Descriptor op = with_relu(*plan->op, plan->has_relu);
    op.is_tuned = plan->is_tuned;
    return !space || bytes < 256 ? INVALID : convolve_or_pool(handle, op, {*x, from}, {*plan->filters, arguments->weights}, {*y, to}, FAST, arguments->bias))
// clang-format on
