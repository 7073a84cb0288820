// Our kernels for networks, and cuDNN and MIOpen, as plain loops. All in f32.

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

// Its means do not count padding.
void compute_window(const ProblemDesc& run, const Window& window) {
  const bool is_product = window.kind == WINDOW_PRODUCT;
  const long channels = window.channels.value * (is_product ? 1 : 4), outputs = is_product ? run.n : channels;
  for (long i = 0; i < run.m * run.count * outputs; i++) {
    const long pixel = i / outputs / run.count, group = i / outputs % run.count, own = i % outputs;
    const char* const image = run.a.start + group * run.a.batch_stride_bytes;
    float x = window.kind == WINDOW_MAX ? -INFINITY : 0, taps = 0;
    if (window.kind == WINDOW_UNFOLD) {
      for (long tap = 0; tap < run.k; tap++)
        at(run.c.start, pixel * run.c.row_stride + tap * channels + own) = 0;
    }
    for_each_tap(window.down, window.across, pixel, [&](long tap, long from) {
      const char* const input = image + from * window.pixel_bytes;
      taps++;
      for (long c = 0, k = tap * channels; is_product && c < channels; c++, k++) {
        const long place = window.is_interleaved ? k / 16 * 16 + k % 4 * 4 + k / 4 % 4 : k;
        x += at(input, c) *
             at(run.b.start + group * run.b.batch_stride_bytes, own * run.b.line_stride + place);
      }
      if (window.kind == WINDOW_MAX) x = std::max(x, at(input, own));
      if (window.kind == WINDOW_MEAN) x += (at(input, own) - x) / taps;
      if (window.kind == WINDOW_WEIGHTED) x += at(input, own) * at(run.b.start, tap * channels + own);
      if (window.kind == WINDOW_UNFOLD)
        at(run.c.start, pixel * run.c.row_stride + tap * channels + own) = at(input, own);
    });
    if (window.kind == WINDOW_UNFOLD) continue;
    const long channel = group * outputs + own;
    x += at(run.c.bias, channel) +
         (window.residual ? at(window.residual, pixel * window.residual_stride + channel) : 0);
    at(run.c.start, pixel * run.c.row_stride + channel) = std::clamp(x, window.least, window.most);
  }
}

// Only copies, sums and zero padding.
void compute_map(const ProblemDesc& run, const Mapping& mapping) {
  for (long i = 0; i < run.m / mapping.axes[0].size.value * run.n; i++) {
    std::array<long, MAP_INPUTS + 1> offsets = {};
    bool is_inside = true;
    for (long axis = 0, rest = i; axis < mapping.rank; axis++) {
      const long size = axis == 0 ? run.n : mapping.axes[axis].size.value, place = rest % size;
      rest /= size;
      is_inside &= static_cast<unsigned>(place - mapping.axes[axis].first) < mapping.axes[axis].count;
      for (int which = 0; which <= MAP_INPUTS; which++)
        offsets[which] += place * mapping.axes[axis].strides[which];
    }
    float x = 0;
    for (int which = 0; is_inside && which < MAP_INPUTS; which++) {
      if (mapping.inputs[which]) x += at(mapping.inputs[which], offsets[which]);
    }
    at(mapping.output, offsets[MAP_INPUTS]) = is_inside ? std::clamp(x, mapping.least, mapping.most) : 0;
  }
}

// Every one of the libraries' descriptors, and their handles.
struct Thing {
  Stream* stream;
  std::array<int, 4> sizes, strides;  // the steps are zeros unless it has gaps
  bool is_channels_last, is_max, has_relu;
  std::array<int, 2> taps, padding, stride, dilation = {1, 1};
  int groups = 1;
  const Thing *how, *filters;
  const void *weights, *bias;
  Stream* captured_on;                 // of a handle's last call, if that joined a graph
  std::set<std::array<int, 4>> found;  // the filters that a handle has searched for
};

struct Tensor {
  Thing is;
  const void* start;

  int channel_step() const {
    return is.strides[0] ? is.strides[1] : is.is_channels_last ? 1 : is.sizes[2] * is.sizes[3];
  }

  float& operator()(int pixel, int channel) const {
    const int plane = is.sizes[2] * is.sizes[3], image = pixel / plane, place = pixel % plane;
    const int first = is.strides[0]         ? image * is.strides[0] + place / is.sizes[3] * is.strides[2] +
                                                  place % is.sizes[3] * is.strides[3]
                      : is.is_channels_last ? pixel * is.sizes[1]
                                            : image * is.sizes[1] * plane + place;
    return at(start, first + channel * channel_step());
  }
};

constexpr int NOT_SUPPORTED = 3000, FAST = 6, INEXACT = 7;

// A convolution where there are weights, and otherwise a pool.
int slide(Thing* handle, Thing how, Tensor x, Tensor w, Tensor y, int algorithm, const void* bias = nullptr,
          const void* added = nullptr) {
  // MIOpen's handle has one workspace for GEMMs, on which two branches of a graph would race.
  Stream* const last =
      std::exchange(handle->captured_on, handle->stream->is_capturing ? handle->stream : nullptr);
  if (has_gpu("gfx") && last && handle->captured_on && last != handle->stream) abort();
  if (w.start) how.taps = {w.is.sizes[2], w.is.sizes[3]};
  ConvAxis slides[2] = {};
  for (int i = 0; i < 2; i++) {
    const auto number = [](int value) { return static_cast<unsigned>(value); };
    slides[i] = {{number(y.is.sizes[2 + i])}, {number(how.taps[i])}, {number(how.dilation[i])},
                 number(x.is.sizes[2 + i]),   number(how.stride[i]), number(how.padding[i])};
  }
  const Work work = [=] {
    const int outputs = y.is.sizes[1], channels = w.is.sizes[1];
    const bool spoils = fault("spoil") && !w.start;
    for (int i = 0; i < y.is.sizes[0] * y.is.sizes[2] * y.is.sizes[3] * outputs; i++) {
      const int pixel = i / outputs, own = i % outputs, first = own / (outputs / how.groups) * channels;
      float sum = how.is_max ? -INFINITY : 0, taps = 0;
      for_each_tap(slides[0], slides[1], pixel, [&](long tap, long from) {
        if (w.start) {
          const float *inputs = &x(from, first), *weights = &w(own * how.taps[0] * how.taps[1] + tap, 0);
          for (int c = 0; c < channels; c++)
            sum += inputs[c * x.channel_step()] * weights[c * w.channel_step()];
        } else {
          sum = how.is_max ? std::max(sum, x(from, own)) : sum + (x(from, own) - sum) / ++taps;
        }
      });
      sum *= algorithm == INEXACT ? 1.01 : 1;
      sum += (bias ? at(bias, own) : 0) + (added ? Tensor{y.is, added}(pixel, own) : 0);
      y(pixel, own) = spoils ? 1 : how.has_relu ? std::max(sum, 0.f) : sum;
    }
  };
  // Only with channels last is the fast one fast.
  return enqueue(handle->stream, work,
                 algorithm == INEXACT                         ? 1
                 : algorithm == FAST && x.is.is_channels_last ? 2
                                                              : 5);
}

Thing with_relu(Thing how, bool has_relu) { return how.has_relu = has_relu, how; }

struct Found {
  int algorithm;
  float time;
  size_t workspace_bytes;
};

}  // namespace

void compute_layers(const Launch& launch) {
  for (unsigned i = 0; i < launch.descriptor_count; i++) {
    launch.windows ? compute_window(launch.descriptors[i], launch.windows[i])
                   : compute_map(launch.descriptors[i], launch.mappings[i]);
  }
}

// clang-format off
#define MADE(amd, nvidia) \
  BOTH(miopenCreate##amd, cudnnCreate##nvidia, (Thing** thing), return give(thing, new Thing{})) \
  BOTH(miopenDestroy##amd, cudnnDestroy##nvidia, (Thing* thing), delete thing; return 0)
MADE(TensorDescriptor, TensorDescriptor)
MADE(ConvolutionDescriptor, ConvolutionDescriptor)
MADE(PoolingDescriptor, PoolingDescriptor)
MADE(OperatorArgs, FilterDescriptor)
MADE(ActivationDescriptor, ActivationDescriptor)
MADE(, )
BOTH(miopenGetErrorString, cudnnGetErrorString, (int), return "fake_status")
BOTH(miopenSetStream, cudnnSetStream, (Thing* handle, Stream* stream), return give(&handle->stream, stream))
BOTH(miopenSetConvolutionGroupCount, cudnnSetConvolutionGroupCount, (Thing* how, int groups), return give(&how->groups, groups))

ONE(cudnnGetVersion, (), return size_t{91402})
ONE(cudnnSetTensor4dDescriptor, (Thing* tensor, int format, int type, int n, int c, int h, int w),
    tensor->sizes = {n, c, h, w}; tensor->is_channels_last = format == 1; return type == 0 ? 0 : NOT_SUPPORTED)
ONE(cudnnSetTensor4dDescriptorEx, (Thing* tensor, int, int n, int c, int h, int w, int of_n, int of_c, int of_h, int of_w),
    tensor->sizes = {n, c, h, w}; tensor->strides = {of_n, of_c, of_h, of_w}; return 0)
ONE(cudnnPoolingForward, (Thing* handle, Thing* how, float*, Thing* x, void* from, float*, Thing* y, void* to),
    return slide(handle, *how, {*x, from}, {}, {*y, to}, 0))
ONE(cudnnSetFilter4dDescriptor, (Thing* filters, int type, int format, int k, int c, int h, int w),
    return cudnnSetTensor4dDescriptor(filters, format, type, k, c, h, w))
ONE(cudnnSetConvolution2dDescriptor, (Thing* how, int pad_h, int pad_w, int u, int v, int dilation_h, int dilation_w, int mode, int),
    how->padding = {pad_h, pad_w}; how->stride = {u, v}; how->dilation = {dilation_h, dilation_w}; return mode == 1 ? 0 : INVALID)
// Any other would let it use tf32.
ONE(cudnnSetConvolutionMathType, (Thing*, int math), const int FMA = 3; return math == FMA ? 0 : INVALID)
ONE(cudnnSetActivationDescriptor, (Thing* activation, int mode, int, double), return give(&activation->has_relu, mode == 1))
ONE(cudnnSetPooling2dDescriptor, (Thing* how, int mode, int, int h, int w, int pad_h, int pad_w, int u, int v),
    how->is_max = mode == 0; how->taps = {h, w}; how->padding = {pad_h, pad_w}; how->stride = {u, v}; return 0)
ONE(cudnnGetConvolutionForwardWorkspaceSize, (Thing*, Thing*, Thing*, Thing*, Thing*, int algorithm, size_t* bytes),
    return algorithm == 1 || algorithm >= FAST ? give(bytes, 64 * algorithm) : NOT_SUPPORTED)
ONE(cudnnConvolutionForward,
    (Thing* handle, float*, Thing* x, void* from, Thing* w, void* weights, Thing* how, int algorithm, void*, size_t, float*, Thing* y, void* to),
    return slide(handle, *how, {*x, from}, {*w, weights}, {*y, to}, algorithm))
ONE(cudnnConvolutionBiasActivationForward,
    (Thing* handle, float*, Thing* x, void* from, Thing* w, void* weights, Thing* how, int algorithm, void*, size_t, float* of_added,
     Thing*, void* added, Thing*, void* bias, Thing* activation, Thing* y, void* to),
    return slide(handle, with_relu(*how, activation->has_relu), {*x, from}, {*w, weights}, {*y, to}, algorithm, bias, *of_added ? added : nullptr))

ONE(miopenGetVersion, (size_t* major, size_t* minor, size_t* patch), *major = 3; *minor = 5; return give(patch, 1))
ONE(miopenCreateWithStream, (Thing** handle, Stream* stream), return give(handle, new Thing{stream}))
ONE(miopenSetTensorDescriptor, (Thing* tensor, int type, int rank, int* sizes, int* strides),
    std::copy_n(sizes, rank, tensor->sizes.begin()); tensor->is_channels_last = strides[1] == 1; return type == 1 ? 0 : INVALID)
ONE(miopenInitConvolutionDescriptor, (Thing* how, int mode, int pad_h, int pad_w, int u, int v, int dilation_h, int dilation_w),
    return cudnnSetConvolution2dDescriptor(how, pad_h, pad_w, u, v, dilation_h, dilation_w, mode == 0, 0))
ONE(miopenSet2dPoolingDescriptor, (Thing* how, int mode, int h, int w, int pad_h, int pad_w, int u, int v),
    return cudnnSetPooling2dDescriptor(how, mode, 0, h, w, pad_h, pad_w, u, v))
// With channels last, the real one writes to its workspace, whatever that is.
ONE(miopenPoolingForward, (Thing* handle, Thing* how, float*, Thing* x, void* from, float*, Thing* y, void* to),
    if (x->is_channels_last) abort(); return cudnnPoolingForward(handle, how, nullptr, x, from, nullptr, y, to))
ONE(miopenConvolutionForwardGetWorkSpaceSize, (Thing*, Thing*, Thing*, Thing*, Thing*, size_t* bytes), return give(bytes, 512))
ONE(miopenFindConvolutionForwardAlgorithm, (Thing* handle, Thing*, void*, Thing* w, void*, Thing*, Thing*, void*, int, int* count, Found* found),
    handle->found.insert(w->sizes);
    found[0] = {1, 5, 0}; found[1] = {FAST, 5, 512}; found[2] = {INEXACT, 5, 0}; return give(count, 3))
ONE(miopenConvolutionForward, (Thing* handle, float*, Thing* x, void* from, Thing* w, void* weights, Thing* how, int algorithm, float*, Thing* y, void* to),
    return !handle->found.count(w->sizes) ? INVALID : slide(handle, *how, {*x, from}, {*w, weights}, {*y, to}, algorithm))
ONE(miopenCreateFusionPlan, (Thing** plan, int, Thing*), return give(plan, new Thing{}))
ONE(miopenDestroyFusionPlan, (Thing* plan), delete plan; return 0)
ONE(miopenCreateOpConvForward, (Thing* plan, void**, Thing* how, Thing* filters), plan->how = how; return give(&plan->filters, filters))
ONE(miopenCreateOpBiasForward, (Thing*, void**, Thing*), return 0)
ONE(miopenCreateOpActivationForward, (Thing* plan, void**, int mode), const int RELU = 3; return give(&plan->has_relu, mode == RELU))
ONE(miopenCompileFusionPlan, (Thing*, Thing* plan), return plan->how->groups == 1 ? 0 : INVALID)
ONE(miopenSetOpArgsConvForward, (Thing* arguments, void*, float*, float*, void* weights), return give(&arguments->weights, weights))
ONE(miopenSetOpArgsBiasForward, (Thing* arguments, void*, float*, float*, void* bias), return give(&arguments->bias, bias))
ONE(miopenSetOpArgsActivForward, (), return 0)
ONE(miopenSetActivationDescriptor, (Thing* activation, int mode), return miopenCreateOpActivationForward(activation, nullptr, mode))
ONE(miopenConvolutionBiasActivationForward,
    (Thing* handle, float*, Thing* x, void* from, Thing* w, void* weights, Thing* how, int, void*, size_t, float*,
     Thing*, void* added, Thing*, void* bias, Thing* activation, Thing* y, void* to),
    return slide(handle, with_relu(*how, activation->has_relu), {*x, from}, {*w, weights}, {*y, to}, FAST, bias, added))
ONE(miopenFusionPlanGetWorkSpaceSize, (Thing*, Thing*, size_t* bytes), return give(bytes, 256))
ONE(miopenExecuteFusionPlan_v2, (Thing* handle, Thing* plan, Thing* x, void* from, Thing* y, void* to, Thing* arguments, void* space, size_t bytes),
    return !space || bytes < 256 ? INVALID : slide(handle, with_relu(*plan->how, plan->has_relu), {*x, from}, {*plan->filters, arguments->weights}, {*y, to}, FAST, arguments->bias))
// clang-format on
