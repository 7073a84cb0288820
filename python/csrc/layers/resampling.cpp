// Interpolation and padding, in 1D, 2D and 3D.
#include <ATen/ops/native_channel_shuffle_native.h>

#include "checked.h"

namespace wavefill {

static bool are_positive(IntArrayRef sizes) {
  return std::all_of(sizes.begin(), sizes.end(), [](int64_t size) { return size > 0; });
}

// The schemas differ only in which arguments they have: the source, the output's spatial sizes, the input's
// sizes (backward only), `align_corners` (linear only), and a scale factor for each axis.
static void implement_interpolation(const std::string& name, const char* mode, int axes, bool is_backward) {
  const bool is_linear = std::string_view(mode) == "linear";
  const size_t count = 2 + is_backward + is_linear + axes;
  implement_boxed({name.c_str()}, count, [=](c10::IValue* arguments, c10::Stack& results) {
    const Tensor& source = arguments[0].toTensor();
    const at::DimVector last_sizes = arguments[1].toDimVector();
    const at::DimVector input = is_backward ? arguments[2].toDimVector() : at::DimVector(source.sizes());
    TORCH_CHECK(int(last_sizes.size()) == axes && int(input.size()) == axes + 2 && are_positive(last_sizes) &&
                    are_positive(IntArrayRef(input).slice(1)),
                "wavefill: ", name, " cannot make ", IntArrayRef(last_sizes), " of a tensor of ",
                IntArrayRef(input));
    at::DimVector output{input[0], input[1]};
    output.append(last_sizes);
    TORCH_CHECK(!is_backward || source.sizes() == IntArrayRef(output), "wavefill: ", name,
                " needs a gradient of ", IntArrayRef(output), ", not ", source.sizes());

    const Tensor out = empty_as(source, is_backward ? input : output);
    const c10::IValue* factors = arguments + count - axes;
    c10::SmallVector<Value, 9> values{out,         source, axes,
                                      is_backward, mode,   is_linear && factors[-1].toBool()};
    for (int axis = 0; axis < axes; ++axis) values.push_back(factors[axis].toOptional<double>());
    run("interpolate", values);
    results.emplace_back(out);
  });
}

static at::DimVector padded_sizes(const Tensor& self, IntArrayRef padding, int axes, bool reflects) {
  TORCH_CHECK(int(padding.size()) == 2 * axes && (self.dim() == axes + 1 || self.dim() == axes + 2) &&
                  are_positive(self.sizes().slice(self.dim() - axes - 1)),
              "wavefill: a tensor of ", self.sizes(), " cannot be padded by ", padding);
  at::DimVector sizes(self.sizes());
  for (int pair = 0; pair < axes; ++pair) {
    const int64_t before = padding[2 * pair], after = padding[2 * pair + 1];
    int64_t& size = sizes[self.dim() - 1 - pair];
    TORCH_CHECK(!reflects || std::max(before, after) < size, "wavefill: padding of ", padding,
                " is too wide to be reflected from a tensor of ", self.sizes());
    size += before + after;
  }
  return sizes;
}

template <int axes, bool reflects>
static Tensor pad(const Tensor& self, IntArrayRef padding) {
  const Tensor out = empty_as(self, padded_sizes(self, padding, axes, reflects));
  run("pad", {out, self, axes, false, reflects, padding});
  return out;
}

template <int axes, bool reflects>
static Tensor pad_backward(const Tensor& grad, const Tensor& self, IntArrayRef padding) {
  TORCH_CHECK(grad.sizes() == IntArrayRef(padded_sizes(self, padding, axes, reflects)),
              "wavefill: a gradient of ", grad.sizes(), " does not fit ", self.sizes(), " padded by ",
              padding);
  const Tensor out = empty_as(self);
  run("pad", {out, grad, axes, true, reflects, padding});
  return out;
}

template <int axes, bool reflects>
static void implement_padding() {
  const std::string name = c10::str(reflects ? "reflection" : "replication", "_pad", axes, "d");
  implement({name.c_str(), (name + ".out").c_str()}, pad<axes, reflects>);
  implement({(name + "_backward").c_str()}, pad_backward<axes, reflects>);
}

WAVEFILL_OPERATORS(resampling) {
  for (const int axes : {1, 2, 3}) {
    const char* const linear[] = {"upsample_linear", "upsample_bilinear", "upsample_trilinear"};
    for (const auto& [name, mode] :
         {std::pair{"upsample_nearest", "nearest"}, std::pair{"_upsample_nearest_exact", "nearest-exact"},
          std::pair{linear[axes - 1], "linear"}}) {
      implement_interpolation(c10::str(name, axes, "d"), mode, axes, false);
      implement_interpolation(c10::str(name, axes, "d_backward"), mode, axes, true);
    }
  }
  implement_padding<1, true>(), implement_padding<2, true>(), implement_padding<3, true>();
  implement_padding<1, false>(), implement_padding<2, false>(), implement_padding<3, false>();
  implement({"channel_shuffle"}, at::native::math_channel_shuffle);
}

}  // namespace wavefill
