// Kernels for the operators whose arguments the core cannot take as they come.
#include <ATen/native/RangeUtils.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/empty_strided.h>

#include <numeric>

#include "binding/boxed.h"
#include "binding/host.h"
#include "binding/kernels.h"
#include "binding/memory.h"
#include "binding/transfer.h"

namespace torch_tpu {
namespace {

using torch::jit::Stack;

// copy_ is also the way between devices.
class CopyKernel final : public Kernel {
 public:
  using Kernel::Kernel;

 protected:
  bool try_on_device(const c10::OperatorHandle &handle, Stack &stack) override {
    c10::IValue *arguments = &*(stack.end() - 3);
    const at::Tensor target = arguments[0].toTensor();
    at::Tensor source = arguments[1].toTensor();
    if (target.device().type() != kTpu) {
      download_into(target, source);
      torch::jit::drop(stack, 2);
      return true;
    }
    if (source.device() != target.device()) {
      source = upload(laid_out_for(target, source.cpu()), target.device().index());
    }
    arguments[1] = source;
    if (source.is_complex() && !target.is_complex() && target.scalar_type() != c10::kBool) {
      TORCH_WARN_ONCE("Casting complex values to real discards the imaginary part");
    }
    if (source.scalar_type() != target.scalar_type() || source.is_conj() != target.is_conj() ||
        source.is_neg() != target.is_neg() || is_plain(target)) {
      return Kernel::try_on_device(handle, stack);
    }
    as_plain(target).copy_(as_plain(source));
    torch::jit::drop(stack, 2);
    return true;
  }

 private:
  // Converting and permuting on the host spares the device a program.
  static at::Tensor laid_out_for(const at::Tensor &target, const at::Tensor &source) {
    if (source.sizes() != target.sizes() || !target.is_non_overlapping_and_dense()) {
      return source.to(target.scalar_type());
    }
    if (source.scalar_type() == target.scalar_type() && source.strides() == target.strides()) {
      return source;
    }
    return at::empty_strided(target.sizes(), target.strides(), target.scalar_type()).copy_(source);
  }

  static bool is_plain(const at::Tensor &tensor) {
    return device_dtype(tensor.scalar_type()) && !tensor.is_conj() && !tensor.is_neg();
  }

  // A copy between equal types only moves bits, also where the core cannot compute with them.
  static at::Tensor as_plain(const at::Tensor &tensor) {
    const c10::ScalarType stored = torch_dtype(stored_dtype(tensor.scalar_type()));
    const auto parts = static_cast<int64_t>(tensor.itemsize() / c10::elementSize(stored));
    c10::DimVector sizes(tensor.sizes());
    c10::DimVector strides(tensor.strides());
    if (parts > 1) {
      for (int64_t &stride : strides) {
        stride *= parts;
      }
      sizes.push_back(parts);
      strides.push_back(1);
    }
    return tensor_on(tensor.storage(), stored, sizes, strides, tensor.storage_offset() * parts);
  }
};

// The scalars of arange and linspace decide their size, which the core takes from the tensor.
class RangeKernel final : public Kernel {
 public:
  using Kernel::Kernel;

 protected:
  bool try_on_device(const c10::OperatorHandle &handle, Stack &stack) override {
    const auto arguments = torch::jit::last(stack, 4);
    const c10::Scalar start = arguments[0].toScalar();
    const c10::Scalar end = arguments[1].toScalar();
    const c10::Scalar step = arguments[2].toScalar();
    const at::Tensor &out = arguments[3].toTensor();
    const bool counts_steps = handle.schema().name() == "aten::linspace";
    const auto arange_size = out.scalar_type() == c10::kLong
                                 ? at::native::compute_arange_size<int64_t>
                                 : at::native::compute_arange_size<double>;
    const int64_t size = counts_steps ? step.toLong() : arange_size(start, end, step);
    if (out.numel() != size) {
      at::native::resize_output(out, {size});
    }
    const std::array<c10::IValue, 3> values = {out, start, counts_steps ? end : step};
    FlatCall call(handle, op());
    call.add(values, {Role::kPlain, Role::kNumber, Role::kNumber});
    call.will_write(values[0].toTensor());
    OperatorOutcome outcome;
    if (!call.record(false, outcome)) {
      return false;
    }
    stack.erase(stack.end() - 4, stack.end() - 1);
    return true;
  }
};

// randperm has no input, so the core takes the size, dtype and device from `out`.
class PermutationKernel final : public Kernel {
 public:
  using Kernel::Kernel;

 protected:
  bool try_on_device(const c10::OperatorHandle &handle, Stack &stack) override {
    const auto arguments = torch::jit::last(stack, 3);
    const int64_t size = arguments[0].toInt();
    const std::array<c10::IValue, 2> values = {arguments[2], arguments[1]};
    if (size < 0) {
      return false;
    }
    values[0].toTensor().resize_({size});
    FlatCall call(handle, op());
    call.add(values, {Role::kPlain, Role::kGenerator});
    call.will_write(values[0].toTensor());
    OperatorOutcome outcome;
    if (!call.record(false, outcome)) {
      return false;
    }
    stack.erase(stack.end() - 3, stack.end() - 1);
    return true;
  }
};

// As on CUDA, index tensors may be on the CPU. Only filling by one mask needs no positions.
class IndexKernel final : public Kernel {
 public:
  using Kernel::Kernel;

 protected:
  bool try_on_device(const c10::OperatorHandle &handle, Stack &stack) override {
    c10::IValue *arguments =
        &*(stack.end() - static_cast<ptrdiff_t>(handle.schema().arguments().size()));
    const at::Tensor &tensor = arguments[0].toTensor();
    const auto indices = arguments[1].toListRef();
    const bool fills_by_mask = handle.schema().name() != "aten::index" &&
                               arguments[2].toTensor().dim() == 0 && indices.size() == 1 &&
                               indices[0].isTensor() &&
                               indices[0].toTensor().device() == tensor.device();
    if (!fills_by_mask && !tensor.is_cpu()) {
      arguments[1] = positional_indices(tensor, indices);
    }
    return Kernel::try_on_device(handle, stack);
  }
};

class PerItemKernel final : public Kernel {
 public:
  using Kernel::Kernel;

 protected:
  bool try_on_device(const c10::OperatorHandle &handle, Stack &stack) override {
    const auto arguments = torch::jit::last(stack, roles().size());
    const size_t count = arguments[0].toListRef().size();
    const auto is_filled_list = [](const c10::IValue &value) {
      return value.isList() && !value.toListRef().empty();
    };
    for (const c10::IValue &argument : arguments) {
      TORCH_CHECK(!is_filled_list(argument) || argument.toListRef().size() == count,
                  handle.operator_name(), ": the lists of tensors differ in length");
    }
    const auto leader = [&](size_t item) -> const at::Tensor & {
      return arguments[0].toListRef()[item].toTensor();
    };
    const auto comes_first = [&](size_t a, size_t b) {
      return std::ranges::lexicographical_compare(leader(a).sizes(), leader(b).sizes());
    };
    std::vector<size_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, [&](size_t a, size_t b) {
      return comes_first(a, b) || (!comes_first(b, a) && a < b);
    });
    int64_t elements = 0;
    for (size_t item = 0; item < count; item++) {
      elements += leader(item).numel();
    }
    const bool is_small = count <= kItemsOfSmallCall && elements <= kElementsOfSmallCall;
    for (size_t place = 0, fused = 0; place < count; place++) {
      const size_t item = order[place];
      // A program takes a few items of one shape, so a deeper model compiles no more of them.
      if (place == 0 ||
          (!is_small && (++fused == kItemsFused || comes_first(order[place - 1], item)))) {
        cut_tape_of(leader(item));
        fused = 0;
      }
      Stack single;
      for (const c10::IValue &argument : arguments) {
        single.push_back(is_filled_list(argument)
                             ? c10::List({argument.toListRef()[item].toTensor()})
                             : argument);
      }
      FlatCall call(handle, op());
      call.add(single, roles());
      OperatorOutcome outcome;
      if (!call.record(false, outcome)) {
        run_on_host(handle, &single);
      }
    }
    if (count > 0) {
      cut_tape_of(leader(order.back()));
    }
    torch::jit::drop(stack, roles().size());
    return true;
  }

 private:
  static constexpr size_t kItemsFused = 4;
  // Such a call is one program, since more launches would cost more than its arithmetic.
  static constexpr size_t kItemsOfSmallCall = 64;
  static constexpr int64_t kElementsOfSmallCall = 1 << 18;

  static void cut_tape_of(const at::Tensor &tensor) {
    if (tensor.device().type() == kTpu) {
      check(engine_cut(tensor.device().index()));
    }
  }
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Operator *op, const c10::FunctionSchema &schema,
                                    Form form) {
  const std::string &name = schema.name();
  if (operator_has(op, OPERATOR_PER_ITEM)) {
    return std::make_unique<PerItemKernel>(op, schema, form);
  }
  if (name == "aten::copy_") {
    return std::make_unique<CopyKernel>(op, schema, form);
  }
  if (name == "aten::arange" || name == "aten::linspace") {
    return std::make_unique<RangeKernel>(op, schema, form);
  }
  if (name == "aten::randperm") {
    return std::make_unique<PermutationKernel>(op, schema, form);
  }
  if (name == "aten::index" || name == "aten::_index_put_impl_") {
    return std::make_unique<IndexKernel>(op, schema, form);
  }
  return std::make_unique<Kernel>(op, schema, form);
}

}  // namespace torch_tpu
