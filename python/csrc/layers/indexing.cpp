// `tensor[indices]`, read and written.
#include <ATen/MemoryOverlap.h>
#include <ATen/native/IndexingUtils.h>

#include "checked.h"

namespace wavefill {

using Indices = c10::List<MaybeTensor>;

// Applies NumPy's rules: masks become coordinates, and the indices broadcast together. Their shape replaces
// the indexed dimensions if those are adjacent, and comes first otherwise.
struct Indexed {
  Indexed(const Tensor& self, const Indices& given) : tensor(self) {
    TORCH_CHECK_INDEX(int64_t(given.size()) <= self.dim(), "wavefill: ", given.size(),
                      " indices are too many for a tensor of ", self.sizes());
    at::native::checkIndexTensorTypes(given, /*allow_int=*/true);
    std::vector<Tensor> indices = at::native::expandTensors(self, given);
    try {
      indices = at::expand_outplace(indices);
    } catch (const c10::Error& error) {
      TORCH_CHECK_INDEX(false,
                        "wavefill: the indices do not broadcast together: ", error.what_without_backtrace());
    }
    TORCH_CHECK_INDEX(int64_t(indices.size()) <= self.dim(), "wavefill: a mask has too many dimensions");
    indices.resize(self.dim());
    if (!at::native::hasContiguousSubspace(indices)) {
      std::tie(tensor, indices) = at::native::transposeToFront(self, indices);
    }
    for (int64_t dimension = 0; dimension < tensor.dim(); ++dimension) {
      const Tensor& index = indices[dimension];
      if (!index.defined()) {
        sizes.push_back(tensor.size(dimension)), flat_sizes.push_back(tensor.size(dimension));
        continue;
      }
      if (vectors.empty()) {
        axis = dimension;
        sizes.append(index.sizes().begin(), index.sizes().end()), flat_sizes.push_back(index.numel());
      }
      vectors.push_back(index.reshape(-1).to(self.device()));
    }
    if (vectors.empty()) decline("it has no index");
  }

  void run_with(const char* name, c10::SmallVector<Value, 10> values) const {
    values.append(vectors.begin(), vectors.end());
    run(name, values);
  }

  Tensor tensor;
  int64_t axis = 0;
  std::vector<Tensor> vectors;
  // The shape of the selection, and that shape with the indices' dimensions flattened into one.
  at::DimVector sizes, flat_sizes;
};

static Tensor index(const Tensor& self, const Indices& indices) {
  const Indexed indexed(self, indices);
  const Tensor out = empty(indexed.sizes, self.scalar_type());
  indexed.run_with("gather", {out.view(indexed.flat_sizes), indexed.tensor, indexed.axis, true});
  return out;
}

static Tensor index_put(const Tensor& self, const Indices& indices, const Tensor& values, bool accumulates) {
  if (at::has_internal_overlap(self) == at::MemOverlap::Yes) decline("its tensor overlaps itself");
  at::assert_no_overlap(self, values);
  int given = 0, masks = 0;
  for (const MaybeTensor index : indices) {
    if (!index || !index->defined()) continue;
    at::assert_no_overlap(self, *index);
    ++given, masks += index->scalar_type() == at::kBool;
  }
  const Indexed indexed(self, indices);
  TORCH_CHECK(at::is_expandable_to(values.sizes(), indexed.sizes), "wavefill: values of ", values.sizes(),
              " do not broadcast to the ", IntArrayRef(indexed.sizes), " that the indices choose");
  const Tensor flat = values.to(self.device()).expand(indexed.sizes).reshape(indexed.flat_sizes);
  const char* combine = accumulates ? "add" : given == 1 && masks == 1 ? "replace distinct" : "replace";
  indexed.run_with("scatter", {flat, indexed.tensor, indexed.axis, true, combine, true});
  return self;
}

WAVEFILL_OPERATORS(indexing) {
  implement({"index.Tensor", "index.Tensor_out"}, index);
  implement({"_index_put_impl_"}, index_put);
}

}  // namespace wavefill
