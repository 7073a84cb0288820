// One time step of nn.LSTM and nn.GRU. PyTorch loops over time, layers and directions, and runs the GEMMs.
#include "checked.h"

namespace wavefill {

// A matrix with `parts` elements for each of `state`'s.
static Tensor rows_for(const Tensor& state, int64_t parts = 1) {
  return empty({state.size(0), parts * state.size(1)}, state.scalar_type());
}

static Tensor dense(const MaybeTensor& tensor) {
  return tensor && tensor->defined() ? tensor->contiguous() : Tensor();
}

static Triple lstm_cell(const Tensor& from_input, const Tensor& from_state, const Tensor& cx,
                        const MaybeTensor& input_bias, const MaybeTensor& state_bias) {
  const Tensor saved = rows_for(cx, 4), hy = rows_for(cx), cy = rows_for(cx);
  run("lstm_cell",
      {saved, hy, cy, cx, dense(from_input), dense(from_state), dense(input_bias), dense(state_bias)});
  return {hy, cy, saved};
}

static Triple lstm_cell_backward(const MaybeTensor& grad_hy, const MaybeTensor& grad_cy, const Tensor& cx,
                                 const Tensor& cy, const Tensor& saved, bool is_biased) {
  const Tensor grad_cx = rows_for(cx), grad_gates = rows_for(cx, 4);
  run("lstm_cell_backward", {grad_cx, dense(saved), grad_gates, cx, cy, grad_hy, grad_cy});
  return {grad_gates, grad_cx, is_biased ? grad_gates.sum(0) : Tensor()};
}

static Pair gru_cell(const Tensor& from_input, const Tensor& from_state, const Tensor& hx,
                     const MaybeTensor& input_bias, const MaybeTensor& state_bias) {
  const Tensor saved = rows_for(hx, 5), hy = rows_for(hx);
  run("gru_cell", {saved, hy, std::nullopt, hx, dense(from_input), dense(from_state), dense(input_bias),
                   dense(state_bias)});
  return {hy, saved};
}

static std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> gru_cell_backward(const Tensor& grad,
                                                                            const Tensor& saved,
                                                                            bool is_biased) {
  const Tensor grad_hx = rows_for(grad), grad_input = rows_for(grad, 3), grad_state = rows_for(grad, 3);
  run("gru_cell_backward", {grad_hx, dense(saved), grad_input, grad_state, grad});
  return {grad_input, grad_state, grad_hx, is_biased ? grad_input.sum(0) : Tensor(),
          is_biased ? grad_state.sum(0) : Tensor()};
}

WAVEFILL_OPERATORS(cells) {
  implement({"_thnn_fused_lstm_cell"}, lstm_cell);
  implement({"_thnn_fused_lstm_cell_backward_impl"}, lstm_cell_backward);
  implement({"_thnn_fused_gru_cell"}, gru_cell);
  implement({"_thnn_fused_gru_cell_backward"}, gru_cell_backward);
}

}  // namespace wavefill
