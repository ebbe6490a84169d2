// The kernels that only handle metadata and storages.
#include <ATen/EmptyTensor.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/_has_compatible_shallow_copy_type_native.h>
#include <ATen/ops/_local_scalar_dense_cpu_dispatch.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/stack_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/util/strides.h>

#include "binding/device.h"
#include "binding/kernels.h"
#include "binding/memory.h"
#include "binding/transfer.h"

namespace torch_tpu {
namespace {

c10::Storage storage_for(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType type,
                         c10::DeviceIndex index) {
  const size_t item_size = c10::elementSize(type);
  const auto elements =
      static_cast<int64_t>(at::detail::computeStorageNbytes(sizes, strides, item_size) / item_size);
  return empty_storage(ready_device(index), type, shape_to_store(sizes, strides, elements));
}

at::Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                         std::optional<c10::ScalarType> dtype,
                         std::optional<c10::Layout> /*layout*/, std::optional<c10::Device> device,
                         std::optional<bool> pinned) {
  TORCH_CHECK(!pinned.value_or(false), "Only dense CPU tensors can be pinned");
  at::detail::check_size_nonnegative(sizes);
  const c10::ScalarType type = c10::dtype_or_default(dtype);
  return tensor_on(storage_for(sizes, strides, type, device ? device->index() : -1), type, sizes,
                   strides);
}

c10::DimVector strides_for(c10::IntArrayRef sizes, std::optional<c10::MemoryFormat> format) {
  at::detail::check_size_nonnegative(sizes);
  at::detail::computeStorageNbytesContiguous(sizes, 1);  // Refuses an overflow.
  if (format.value_or(c10::MemoryFormat::Contiguous) == c10::MemoryFormat::Contiguous) {
    return c10::contiguous_strides(sizes);
  }
  return c10::DimVector(at::detail::empty_meta(sizes, c10::kByte, format).strides());
}

at::Tensor empty(c10::IntArrayRef sizes, std::optional<c10::ScalarType> dtype,
                 std::optional<c10::Layout> layout, std::optional<c10::Device> device,
                 std::optional<bool> pinned, std::optional<c10::MemoryFormat> format) {
  return empty_strided(sizes, strides_for(sizes, format), dtype, layout, device, pinned);
}

// Autograd asks for this. A storage that was never written reads as zeros, and takes no memory.
at::Tensor free_zeros(c10::IntArrayRef sizes, std::optional<c10::ScalarType> dtype,
                      std::optional<c10::Layout> layout, std::optional<c10::Device> device,
                      std::optional<bool> pinned) {
  return empty(sizes, dtype, layout, device, pinned, std::nullopt);
}

// Grows the storage first, so that a refusal leaves the tensor as it was.
void set_view(const at::Tensor &tensor, c10::IntArrayRef sizes, c10::IntArrayRef strides,
              int64_t offset) {
  const c10::Storage &storage = tensor.storage();
  const size_t needed = at::detail::computeStorageNbytes(sizes, strides, tensor.itemsize(), offset);
  if (storage.nbytes() == 0 && offset == 0) {
    replace_storage(storage,
                    storage_for(sizes, strides, tensor.scalar_type(), tensor.device().index()));
  } else if (needed > storage.nbytes()) {
    resize_storage(storage, needed);
  }
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
}

const at::Tensor &resize(const at::Tensor &tensor, c10::IntArrayRef sizes,
                         std::optional<c10::MemoryFormat> format) {
  const bool keeps_strides = tensor.sizes() == sizes && !format;
  set_view(tensor, sizes,
           keeps_strides ? c10::DimVector(tensor.strides()) : strides_for(sizes, format),
           tensor.storage_offset());
  return tensor;  // NOLINT(bugprone-return-const-ref-from-parameter): ATen's signature.
}

at::Tensor &set_view_of(at::Tensor &tensor, c10::Storage storage, int64_t offset,
                        c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  const std::vector<int64_t> own_sizes = sizes.vec();
  const c10::DimVector own_strides =
      strides.empty() ? strides_for(sizes, std::nullopt) : c10::DimVector(strides);
  at::native::checkSetStorage(tensor, std::move(storage), offset, sizes, strides);
  set_view(tensor, own_sizes, own_strides, offset);
  return tensor;
}

at::Tensor &set_storage(at::Tensor &tensor, c10::Storage storage) {
  const auto elements = static_cast<int64_t>(storage.nbytes() / tensor.itemsize());
  return set_view_of(tensor, std::move(storage), 0, {elements}, {});
}

at::Tensor &set_tensor(at::Tensor &tensor, const at::Tensor &source) {
  return set_view_of(tensor, source.storage(), source.storage_offset(), source.sizes(),
                     source.strides());
}

at::Tensor &set_empty(at::Tensor &tensor) {
  return set_storage(tensor, storage_for({0}, {1}, tensor.scalar_type(), tensor.device().index()));
}

c10::Scalar item(const at::Tensor &tensor) {
  return at::cpu::_local_scalar_dense(download(tensor));
}

bool equal(const at::Tensor &a, const at::Tensor &b) {
  return a.sizes() == b.sizes() && a.eq(b).all().item<bool>();
}

void assert_true(const at::Tensor &condition, std::string_view message) {
  TORCH_CHECK(condition.is_nonzero(), message.empty() ? "Assertion is failed" : message);
}

void assert_nonzero(const at::Tensor &condition) {
  assert_true(condition, "Expected Tensor with single nonzero value, but got zero");
}

// PyTorch concatenates along an existing axis and then splits it, which would keep that size from
// being padded. Its way stays for the calls whose strides or errors depend on it.
at::Tensor stack(at::TensorList tensors, int64_t axis) {
  const auto is_plain = [&](const at::Tensor &tensor) {
    return tensor.sizes() == tensors[0].sizes() && tensor.dim() < MAX_TENSOR_RANK &&
           tensor.suggest_memory_format() == c10::MemoryFormat::Contiguous;
  };
  if (tensors.empty() || !std::ranges::all_of(tensors, is_plain) ||
      c10::maybe_wrap_dim(axis, tensors[0].dim() + 1) == tensors[0].dim()) {
    return at::native::stack(tensors, axis);
  }
  std::vector<at::Tensor> slabs;
  for (const at::Tensor &tensor : tensors) {
    slabs.push_back(tensor.unsqueeze(axis));
  }
  return at::cat(slabs, axis).contiguous();
}

// Lets Module.to swap a Parameter's data in place, as it does for CUDA. Otherwise it would make a
// new Parameter for each place that holds one, and untie shared weights.
bool can_swap_data(const at::Tensor &tensor, const at::Tensor &data) {
  const auto is_plain = [](const at::Tensor &x) {
    return (x.is_cpu() || x.is_privateuseone()) && x.key_set().has(c10::DispatchKey::Dense);
  };
  return (is_plain(tensor) && is_plain(data)) ||
         at::native::_has_compatible_shallow_copy_type(tensor, data);
}

// The plugin keeps memory for as long as work needs it.
void record_stream(at::Tensor & /*tensor*/, c10::Stream /*stream*/) {}

}  // namespace

void register_tensor_kernels(torch::Library &aten) {
  aten.impl("empty.memory_format", TORCH_FN(empty));
  aten.impl("empty_strided", TORCH_FN(empty_strided));
  aten.impl("_efficientzerotensor", TORCH_FN(free_zeros));
  aten.impl("resize_", TORCH_FN(resize));
  aten.impl("set_", TORCH_FN(set_empty));
  aten.impl("set_.source_Storage", TORCH_FN(set_storage));
  aten.impl("set_.source_Storage_storage_offset", TORCH_FN(set_view_of));
  aten.impl("set_.source_Tensor", TORCH_FN(set_tensor));
  aten.impl("is_set_to", TORCH_FN(at::native::is_set_to));
  aten.impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  aten.impl("view", TORCH_FN(at::native::view));
  aten.impl("_reshape_alias", TORCH_FN(at::native::_reshape_alias));
  aten.impl("unfold", TORCH_FN(at::native::unfold));
  aten.impl("view_as_real", TORCH_FN(at::native::view_as_real));
  aten.impl("view_as_complex", TORCH_FN(at::native::view_as_complex));
  aten.impl("_local_scalar_dense", TORCH_FN(item));
  aten.impl("_assert_async", TORCH_FN(assert_nonzero));
  aten.impl("_assert_async.msg", TORCH_FN(assert_true));
  aten.impl("stack", TORCH_FN(stack));
  aten.impl("equal", TORCH_FN(equal));
  aten.impl("_has_compatible_shallow_copy_type", TORCH_FN(can_swap_data));
  aten.impl("record_stream", TORCH_FN(record_stream));
}

}  // namespace torch_tpu
