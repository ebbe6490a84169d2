#pragma once

#include <torch/library.h>

namespace torch_tpu {

// A kernel for every row of the core's table and for each of the space-separated overloads that
// Python decomposes, and for their in-place and out= forms.
void register_listed_kernels(torch::Library &aten, const char *decomposed_names);
// Defines the operators of the rows that have a schema.
void register_own_kernels(torch::Library &own);
// Creating, viewing and resizing tensors.
void register_tensor_kernels(torch::Library &aten);
// The operators whose result's size depends on values. They read back only that size.
void register_mask_kernels(torch::Library &aten);
void register_counting_kernels(torch::Library &aten);
// The operators in `torch_tpu::` that capture and run the regions of compiled graphs.
void register_regions(torch::Library &own);
// Those that create a `tpu_dist` process group and mark its lockstep regions.
void register_process_group(torch::Library &own);
void register_autocast(torch::Library &aten);
void register_attention();
// These replace composite operators, so autograd needs them too.
void register_recurrent_networks(torch::Library &aten);

// Index tensors for `tensor` on its device, with each mask replaced by the positions that it holds.
c10::List<std::optional<at::Tensor>> positional_indices(const at::Tensor &tensor,
                                                        c10::ArrayRef<c10::IValue> indices);

}  // namespace torch_tpu
