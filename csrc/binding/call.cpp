#include "binding/call.h"

#include <ATen/Context.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/_local_scalar_dense_cpu_dispatch.h>

#include "binding/generator.h"
#include "binding/host.h"
#include "binding/memory.h"

namespace torch_tpu {
namespace {

// torch.set_float32_matmul_precision keeps all three of its levels in this one setting.
Precision matmul_precision() {
  switch (at::globalContext().float32Precision(at::Float32Backend::MKLDNN, at::Float32Op::MATMUL)) {
    case at::Float32Precision::BF16: return PRECISION_DEFAULT;
    case at::Float32Precision::TF32: return PRECISION_HIGH;
    default: return PRECISION_HIGHEST;
  }
}

}  // namespace

Role role_of(const c10::Argument &parameter) {
  c10::TypePtr type = parameter.real_type();
  if (const auto optional = type->cast<c10::OptionalType>()) {
    type = optional->getElementType();
  }
  switch (type->kind()) {
    case c10::TypeKind::NumberType:
    case c10::TypeKind::FloatType: return Role::kNumber;
    case c10::TypeKind::ScalarTypeType: return Role::kDType;
    case c10::TypeKind::GeneratorType: return Role::kGenerator;
    default: return Role::kPlain;
  }
}

void FlatCall::note_device(c10::Device device) {
  if (device.type() == kTpu && (device_ < 0 || device_ == device.index())) {
    device_ = device.index();
  } else {
    foreign_device_ = device;
  }
}

void FlatCall::flatten_number(const c10::Scalar &number, Argument &out) {
  out.kind = ARGUMENT_SCALAR;
  out.is_python_number = true;
  if (number.isFloatingPoint()) {
    out.dtype = DTYPE_F64;
    out.number = number_real(number.toDouble());
  } else if (number.isBoolean() || number.type() == c10::kLong) {
    out.dtype = number.isBoolean() ? DTYPE_BOOL : DTYPE_I64;
    out.number = number_integer(number.toLong());
  } else if (number.isComplex()) {
    out.dtype = DTYPE_C128;
    out.number = number_real(number.toComplexDouble().real());
    out.imaginary = number.toComplexDouble().imag();
  } else {
    is_declined_ = true;
  }
}

void FlatCall::flatten_tensor(const at::Tensor &tensor, Argument &out) {
  if (!tensor.defined()) {
    return;
  }
  const c10::TensorImpl *impl = tensor.unsafeGetTensorImpl();
  const std::optional<DType> dtype = core_dtype(tensor.scalar_type());
  if (!dtype || impl->dim() > MAX_TENSOR_RANK || !impl->has_storage()) {
    is_declined_ = true;
    return;
  }
  if (impl->is_cpu() && impl->dim() == 0) {
    const bool has_bits = impl->is_conj() || impl->is_neg();
    flatten_number(has_bits ? tensor.item() : at::cpu::_local_scalar_dense(tensor), out);
    out.dtype = *dtype;
    out.is_python_number = impl->is_wrapped_number();
    return;
  }
  note_device(impl->device());
  is_declined_ |= !engine_computes_with(*dtype);
  if (!foreign_device_) {
    out.kind = ARGUMENT_TENSOR;
    out.dtype = *dtype;
    out.count = static_cast<int>(impl->dim());
    out.is_conjugated = impl->is_conj();
    out.is_negated = impl->is_neg();
    out.storage = core_storage(impl->storage());
    out.sizes = impl->sizes().data();
    out.strides = impl->strides().data();
    out.offset = impl->storage_offset();
    tensors_.push_back(&tensor);
  }
}

void FlatCall::flatten(const c10::IValue &value, Role role, Argument &out) {
  if (value.isTensor()) {
    flatten_tensor(value.toTensor(), out);
  } else if (role == Role::kGenerator) {
    out.is_random_key = true;
    flatten_number(engine_is_capturing() ? captured_draws++
                                         : static_cast<int64_t>(next_random_key(
                                               value.toOptional<at::Generator>(), device_)),
                   out);
  } else if (value.isNone()) {
    out.kind = ARGUMENT_NONE;
  } else if (role == Role::kNumber) {
    flatten_number(value.toScalar(), out);
  } else if (role == Role::kDType) {
    const std::optional<DType> dtype = core_dtype(value.toScalarType());
    is_declined_ |= !dtype;
    out.kind = ARGUMENT_INTEGER;
    out.number = number_integer(dtype.value_or(DTYPE_BOOL));
  } else if (value.isInt() || value.isBool()) {
    out.kind = ARGUMENT_INTEGER;
    out.number =
        number_integer(value.isInt() ? value.toInt() : static_cast<int64_t>(value.toBool()));
  } else if (value.isString()) {
    out.kind = ARGUMENT_TEXT;
    out.text = value.toStringRef().data();
    out.count = static_cast<int>(value.toStringRef().size());
  } else if (value.isList()) {
    out.kind = ARGUMENT_LIST;
    out.count = static_cast<int>(value.toListRef().size());
  } else {
    is_declined_ = true;
  }
}

void FlatCall::add(c10::ArrayRef<c10::IValue> values, c10::ArrayRef<Role> roles) {
  schema_count_ = static_cast<int>(values.size());
  arguments_.resize(values.size());
  for (size_t i = 0; i < values.size(); i++) {
    flatten(values[i], roles[i], arguments_[i]);
    if (arguments_[i].kind == ARGUMENT_LIST) {
      arguments_[i].first_item = static_cast<int>(arguments_.size());
      for (const c10::IValue &item : values[i].toListRef()) {
        is_declined_ |= item.isList();
        flatten(item, Role::kPlain, arguments_.emplace_back());
      }
    }
  }
  const auto drops = [&] {
    const auto chance = std::ranges::find(arguments_, ARGUMENT_SCALAR, &Argument::kind);
    return chance != arguments_.end() && number_to_double(chance->number) != 0;
  };
  if (operator_has(op_, OPERATOR_NEEDS_KEY) || (operator_has(op_, OPERATOR_MAY_DROP) && drops())) {
    add_key();
  }
}

void FlatCall::will_write(const at::Tensor &tensor) {
  note_device(tensor.device());
  if (!tensor.is_non_overlapping_and_dense() && !operator_has(op_, OPERATOR_FILLS)) {
    is_declined_ |= at::has_internal_overlap(tensor) == at::MemOverlap::Yes;
  }
  for (const at::Tensor *other : tensors_) {
    if (other == &tensor || !other->is_alias_of(tensor)) {
      continue;
    }
    const at::MemOverlapStatus overlap = at::get_overlap_status(tensor, *other);
    is_declined_ |=
        overlap == at::MemOverlapStatus::Partial ||
        (overlap == at::MemOverlapStatus::Full && !operator_has(op_, OPERATOR_POINTWISE) &&
         !(other == tensors_[0] && operator_has(op_, OPERATOR_MAY_WRITE_FIRST)));
  }
}

std::optional<Call> FlatCall::flattened(bool in_place) const {
  if (foreign_device_ && !is_declined_) {
    raise_mixed_devices(handle_, {kTpu, device_}, *foreign_device_);
  }
  if (is_declined_ || device_ < 0) {
    return std::nullopt;
  }
  return Call{
      .op = op_,
      .in_place = in_place,
      .default_float = core_dtype(c10::get_default_dtype_as_scalartype()).value_or(DTYPE_F32),
      .precision =
          operator_has(op_, OPERATOR_MULTIPLIES_MATRICES) ? matmul_precision() : PRECISION_HIGHEST,
      .arguments = arguments_.data(),
      .schema_count = schema_count_,
      .count = static_cast<int>(arguments_.size()),
      .blamed = blamed_operator,
  };
}

bool FlatCall::record(bool in_place, Outcome &outcome) {
  const std::optional<Call> call = flattened(in_place);
  if (!call) {
    return false;
  }
  Status status = engine_record(device_, &*call, &outcome);
  if (status != nullptr && status->code == STATUS_DECLINED) {
    status_free(status);
    return false;
  }
  check(status);
  return true;
}

at::Tensor new_tensor(const Outcome &outcome, int index) {
  const Result &result = outcome.results[index];
  const auto rank = static_cast<size_t>(result.shape.rank);
  return tensor_on(wrap_storage(outcome.storages[index]), torch_dtype(result.dtype),
                   {result.shape.sizes, rank}, {result.strides, rank});
}

}  // namespace torch_tpu
