#include "binding/transfer.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>

#include "binding/memory.h"

namespace torch_tpu {
namespace {

c10::Storage upload_elements(const at::Tensor &tensor, const void *first, int64_t elements,
                             int device) {
  const Shape shape = stored_shape(tensor.scalar_type(),
                                   shape_to_store(tensor.sizes(), tensor.strides(), elements));
  Storage *storage = nullptr;
  check(storage_upload(device, stored_dtype(tensor.scalar_type()), &shape, first, &storage));
  return wrap_storage(storage);
}

}  // namespace

c10::Storage download_storage(const c10::Storage &storage) {
  Storage *source = core_storage(storage);
  c10::Storage host(c10::Storage::use_byte_size_t(), storage_bytes(source), c10::GetCPUAllocator(),
                    /*resizable=*/true);
  check(storage_download(source, host.mutable_data()));
  return host;
}

at::Tensor same_view_on(c10::Storage storage, const at::Tensor &model) {
  const size_t needed = at::detail::computeStorageNbytes(model.sizes(), model.strides(),
                                                         model.itemsize(), model.storage_offset());
  TORCH_CHECK(model.numel() == 0 || needed <= storage.nbytes(), "a tensor needs ", needed,
              " bytes of a storage that has ", storage.nbytes());
  at::Tensor view = tensor_on(std::move(storage), model.scalar_type(), model.sizes(),
                              model.strides(), model.storage_offset());
  view._set_conj(model.is_conj());
  view._set_neg(model.is_neg());
  return view;
}

at::Tensor download(const at::Tensor &tensor) {
  // Below this, moving the bytes is cheaper than launching a program.
  constexpr size_t kSmallStorage = 256 << 10;
  const size_t stored = tensor.storage().nbytes();
  const bool is_small_part = stored > kSmallStorage && tensor.nbytes() * 2 < stored &&
                             !tensor.is_conj() && !tensor.is_neg() &&
                             tensor.dim() < MAX_TENSOR_RANK;
  const at::Tensor source = is_small_part ? tensor.clone() : tensor;
  return same_view_on(download_storage(source.storage()), source);
}

void download_into(const at::Tensor &target, const at::Tensor &source) {
  const bool is_same_bytes =
      target.is_cpu() && target.key_set().has(c10::DispatchKey::Dense) &&
      !target._is_zerotensor() && target.scalar_type() == source.scalar_type() &&
      target.sizes() == source.sizes() && target.strides() == source.strides() &&
      target.is_conj() == source.is_conj() && target.is_neg() == source.is_neg() &&
      source.is_non_overlapping_and_dense() && source.storage_offset() == 0 &&
      source.nbytes() == source.storage().nbytes() &&
      target.storage().nbytes() >= target.nbytes() + target.storage_offset() * target.itemsize();
  if (is_same_bytes) {
    check(storage_download(core_storage(source.storage()), target.mutable_data_ptr()));
  } else {
    target.copy_(download(source));
  }
}

c10::Storage upload_storage(const at::Tensor &tensor, int device) {
  const c10::Storage &host = tensor.storage();
  const auto bytes = static_cast<int64_t>(host.nbytes());
  const at::Tensor typed =
      bytes % tensor.element_size() == 0 ? tensor : tensor_on(host, c10::kByte, {bytes}, {1});
  return upload_elements(typed, host.data(), bytes / typed.element_size(), device);
}

at::Tensor upload(const at::Tensor &tensor, int device) {
  const bool is_plain = tensor.is_non_overlapping_and_dense() && !tensor.is_conj() &&
                        !tensor.is_neg() && !tensor._is_zerotensor();
  const at::Tensor dense = is_plain ? tensor : tensor.clone();
  return tensor_on(upload_elements(dense, dense.const_data_ptr(), dense.numel(), device),
                   dense.scalar_type(), dense.sizes(), dense.strides());
}

}  // namespace torch_tpu
