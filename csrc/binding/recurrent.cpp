// Runs nn.LSTM, GRU and RNN a whole layer at a time, through the operator that the CPU device has
// for an LSTM.
// Every doubtful call takes PyTorch's own loop over the steps, which also raises its errors.
#include <ATen/autocast_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/gru_native.h>
#include <ATen/ops/lstm_native.h>
#include <ATen/ops/mkldnn_rnn_layer.h>
#include <ATen/ops/mkldnn_rnn_layer_backward.h>
#include <ATen/ops/rnn_relu_native.h>
#include <ATen/ops/rnn_tanh_native.h>
#include <ATen/ops/stack.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include "binding/core.h"
#include "binding/kernels.h"

namespace torch_tpu {
namespace {

enum Kind : uint8_t { kRelu, kTanh, kLstm, kGru };
constexpr std::array<int64_t, 4> kGates = {1, 1, 4, 3};

// The arguments that every kind has after its input and state.
struct Network {
  at::TensorList weights;
  bool has_biases;
  int64_t layers;
  double dropout;
  bool trains, is_bidirectional, batch_first;
};

bool is_plain(Kind kind, const at::Tensor &input, at::TensorList state, const Network &network) {
  const auto [weights, has_biases, layers, dropout, trains, is_bidirectional, batch_first] =
      network;
  const int64_t directions = is_bidirectional ? 2 : 1;
  const auto fits = [&](const at::Tensor &tensor, c10::IntArrayRef sizes) {
    return !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides() && tensor.sizes() == sizes &&
           tensor.numel() > 0 && tensor.scalar_type() == input.scalar_type() &&
           tensor.device() == input.device();
  };
  const int64_t each = has_biases ? 4 : 2;
  if (input.unsafeGetTensorImpl()->has_symbolic_sizes_strides() || input.dim() != 3 ||
      input.numel() == 0 || !input.is_floating_point() || !device_dtype(input.scalar_type()) ||
      at::autocast::is_autocast_enabled(kTpu) || state.size() != 2 || state[0].dim() != 3 ||
      std::cmp_not_equal(weights.size(), layers * directions * each)) {
    return false;
  }
  const int64_t width = state[0].size(2);
  bool plain = std::ranges::all_of(state, [&](const at::Tensor &part) {
    return fits(part, {layers * directions, input.size(batch_first ? 0 : 1), width});
  });
  const int64_t sums = kGates.at(kind) * width;
  for (int64_t index = 0; index < layers * directions; index++) {
    const at::TensorList own = weights.slice(index * each, each);
    plain = plain &&
            fits(own[0], {sums, index < directions ? input.size(2) : directions * width}) &&
            fits(own[1], {sums, width}) &&
            (!has_biases || (fits(own[2], {sums}) && fits(own[3], {sums})));
  }
  return plain;
}

auto by_steps(Kind kind) {
  using WithoutCell =
      std::tuple<at::Tensor, at::Tensor> (*)(const at::Tensor &, const at::Tensor &, at::TensorList,
                                             bool, int64_t, double, bool, bool, bool);
  const WithoutCell gru = at::native::gru;
  const WithoutCell tanh = at::native::rnn_tanh;
  const WithoutCell relu = at::native::rnn_relu;
  return kind == kGru ? gru : kind == kTanh ? tanh : relu;
}

using torch::autograd::AutogradContext;
// A layer's tensors are the series, two weights, two biases and two states.
enum : uint8_t { kSeries, kWeights, kHidden = 5, kCell, kOutput, kWorkspace = kOutput + 3 };

Tensors run_layer(at::TensorList x, Kind kind, bool is_reversed) {
  const auto [output, hidden, cell, workspace] = at::mkldnn_rnn_layer(
      x[0], x[1], x[2], x[3], x[4], x[kHidden], x[kCell], is_reversed, /*batch_sizes=*/{}, kind,
      x[kHidden].size(1), /*num_layers=*/1, /*has_biases=*/true, /*bidirectional=*/false,
      /*batch_first=*/false, /*train=*/true);
  return {output, hidden, cell, workspace};
}

// That operator's own second derivative is an LSTM's, whatever the kind.
struct LayerWithoutCell : torch::autograd::Function<LayerWithoutCell> {
  static Tensors forward(AutogradContext *context, at::TensorList x, int64_t kind,
                         bool is_reversed) {
    const Tensors results = run_layer(x, static_cast<Kind>(kind), is_reversed);
    Tensors saved = x.vec();
    saved.insert(saved.end(), results.begin(), results.end());
    context->save_for_backward(saved);
    context->saved_data = {{"kind", kind}, {"is_reversed", is_reversed}};
    return {results[0], results[1]};
  }

  static Tensors backward(AutogradContext *context, const Tensors &incoming) {
    const Tensors x = context->get_saved_variables();
    const auto kind = static_cast<Kind>(context->saved_data["kind"].toInt());
    const bool is_reversed = context->saved_data["is_reversed"].toBool();
    Tensors gradients = (at::GradMode::is_enabled() ? differentiable_gradients : plain_gradients)(
        x, incoming, kind, is_reversed);
    gradients.resize(kOutput + 2);
    return gradients;
  }

  static Tensors plain_gradients(const Tensors &x, const Tensors &incoming, Kind kind,
                                 bool is_reversed) {
    const auto gradients = at::mkldnn_rnn_layer_backward(
        x[0], x[1], x[2], x[3], x[4], x[kHidden], x[kCell], x[kOutput], x[kOutput + 1],
        x[kOutput + 2], incoming[0], incoming[1], std::nullopt, is_reversed, kind,
        x[kHidden].size(1), 1, true, true, false, {}, false, x[kWorkspace]);
    return std::apply([](const auto &...each) { return Tensors{each...}; }, gradients);
  }

  static Tensors differentiable_gradients(const Tensors &saved, const Tensors &incoming, Kind kind,
                                          bool is_reversed) {
    // Aliases keep apart the gradients of a tensor that is passed twice.
    Tensors x;
    for (int i = 0; i < kCell; i++) {
      x.push_back(saved[i].requires_grad() ? saved[i].alias() : saved[i].detach().requires_grad_());
    }
    const auto in_order = [&](const at::Tensor &series) {
      return is_reversed ? series.flip(0) : series;
    };
    const auto [output, hidden] =
        by_steps(kind)(in_order(x[kSeries]), x[kHidden].unsqueeze(0),
                       at::TensorList(x).slice(kWeights, 4), true, 1, 0, true, false, false);
    return torch::autograd::grad({in_order(output), hidden[0]}, x, incoming, true, true);
  }
};

using Results = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

Results by_layers(Kind kind, const at::Tensor &input, at::TensorList state,
                  const Network &network) {
  const auto [weights, has_biases, layers, dropout, trains, is_bidirectional, batch_first] =
      network;
  const int64_t directions = is_bidirectional ? 2 : 1;
  const at::Tensor no_bias = has_biases ? at::Tensor() : input.new_zeros({weights[0].size(0)});
  at::Tensor series = batch_first ? input.transpose(0, 1) : input;
  std::vector<at::Tensor> hiddens;
  std::vector<at::Tensor> cells;
  for (int64_t layer = 0; layer < layers; layer++) {
    series = layer > 0 ? at::dropout(series, dropout, trains) : series;
    std::vector<at::Tensor> outputs;
    for (int64_t direction = 0; direction < directions; direction++) {
      const int64_t index = layer * directions + direction;
      const at::TensorList own = weights.slice(index * (has_biases ? 4 : 2));
      const Tensors x = {series,
                         own[0],
                         own[1],
                         has_biases ? own[2] : no_bias,
                         has_biases ? own[3] : no_bias,
                         state[0][index],
                         state[1][index]};
      const Tensors results =
          kind == kLstm ? run_layer(x, kind, direction == 1)
                        : LayerWithoutCell::apply(at::TensorList(x), int64_t{kind}, direction == 1);
      outputs.push_back(results[0]);
      hiddens.push_back(results[1]);
      cells.push_back(results[kind == kLstm ? 2 : 1]);
    }
    // Also a copy, so that the caller may overwrite what the gradient needs.
    series = at::cat(outputs, 2);
  }
  return {batch_first ? series.transpose(0, 1) : series, at::stack(hiddens), at::stack(cells)};
}

Results lstm(const at::Tensor &input, at::TensorList state, at::TensorList weights, bool has_biases,
             int64_t layers, double dropout, bool trains, bool is_bidirectional, bool batch_first) {
  const Network network = {weights, has_biases,       layers,     dropout,
                           trains,  is_bidirectional, batch_first};
  return is_plain(kLstm, input, state, network)
             ? by_layers(kLstm, input, state, network)
             : at::native::lstm(input, state, weights, has_biases, layers, dropout, trains,
                                is_bidirectional, batch_first);
}

template <Kind kind>
std::tuple<at::Tensor, at::Tensor> without_cell(const at::Tensor &input, const at::Tensor &hidden,
                                                at::TensorList weights, bool has_biases,
                                                int64_t layers, double dropout, bool trains,
                                                bool is_bidirectional, bool batch_first) {
  const Network network = {weights, has_biases,       layers,     dropout,
                           trains,  is_bidirectional, batch_first};
  const std::array state = {hidden, hidden.detach()};
  // torch.func refuses a C++ autograd function.
  const bool is_transformed =
      c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerBackMode);
  if (is_transformed || !is_plain(kind, input, state, network)) {
    return by_steps(kind)(input, hidden, weights, has_biases, layers, dropout, trains,
                          is_bidirectional, batch_first);
  }
  const auto [output, last_hidden, unused] = by_layers(kind, input, state, network);
  return {output, last_hidden};
}

}  // namespace

void register_recurrent_networks(torch::Library &aten) {
  aten.impl("lstm.input", TORCH_FN(lstm));
  aten.impl("gru.input", TORCH_FN(without_cell<kGru>));
  aten.impl("rnn_tanh.input", TORCH_FN(without_cell<kTanh>));
  aten.impl("rnn_relu.input", TORCH_FN(without_cell<kRelu>));
}

}  // namespace torch_tpu
