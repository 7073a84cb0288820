// The steps of nn.LSTM and nn.GRU. PyTorch loops over time, layers and directions, and makes the products.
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
  const Tensor of_cx = rows_for(cx), of_gates = rows_for(cx, 4);
  run("lstm_cell_backward", {of_cx, dense(saved), of_gates, cx, cy, grad_hy, grad_cy});
  return {of_gates, of_cx, is_biased ? of_gates.sum(0) : Tensor()};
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
  const Tensor of_hx = rows_for(grad), of_input = rows_for(grad, 3), of_state = rows_for(grad, 3);
  run("gru_cell_backward", {of_hx, dense(saved), of_input, of_state, grad});
  return {of_input, of_state, of_hx, is_biased ? of_input.sum(0) : Tensor(),
          is_biased ? of_state.sum(0) : Tensor()};
}

WAVEFILL_OPERATORS(cells) {
  serve({"_thnn_fused_lstm_cell"}, lstm_cell);
  serve({"_thnn_fused_lstm_cell_backward_impl"}, lstm_cell_backward);
  serve({"_thnn_fused_gru_cell"}, gru_cell);
  serve({"_thnn_fused_gru_cell_backward"}, gru_cell_backward);
}

}  // namespace wavefill
