// c10d passes lists of tensors, and a collective moves one array.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/cat.h>

#include <algorithm>

#include "binding/core.h"

namespace torch_tpu {

inline const at::Tensor &only(const Tensors &tensors) {
  TORCH_CHECK_VALUE(tensors.size() == 1, "a collective takes one tensor a rank, not ",
                    tensors.size());
  return tensors[0];
}

inline void write_one(const at::Tensor &output, const at::Tensor &elements) {
  output.copy_(elements.reshape(output.sizes()));
}

inline int64_t longest(const Tensors &tensors) {
  return std::ranges::max(tensors, {}, &at::Tensor::numel).numel();
}

inline std::vector<int64_t> counts(const Tensors &tensors) {
  std::vector<int64_t> elements(tensors.size());
  std::ranges::transform(tensors, elements.begin(), &at::Tensor::numel);
  return elements;
}

inline at::Tensor joined(Tensors tensors) {
  std::ranges::transform(tensors, tensors.begin(), [](const at::Tensor &x) { return x.flatten(); });
  return at::cat(tensors);
}

inline void write_all(const Tensors &outputs, const at::Tensor &joined) {
  const Tensors parts = joined.split_with_sizes(counts(outputs));
  for (size_t i = 0; i < outputs.size(); i++) {
    write_one(outputs[i], parts[i]);
  }
}

// One row a tensor, extended with zeros.
inline at::Tensor rows(const Tensors &tensors, int64_t width) {
  Tensors parts;
  for (const at::Tensor &x : tensors) {
    parts.push_back(x);
    if (x.numel() < width) {
      parts.push_back(x.new_zeros({width - x.numel()}));
    }
  }
  return joined(parts).view({static_cast<int64_t>(tensors.size()), width});
}

inline void write_rows(const Tensors &outputs, const at::Tensor &rows) {
  for (int64_t i = 0; i < rows.size(0); i++) {
    write_one(outputs[i], rows[i].narrow(0, 0, outputs[i].numel()));
  }
}

}  // namespace torch_tpu
