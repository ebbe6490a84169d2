#include "binding/boxed.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/native/Resize.h>
#include <c10/util/ScopeExit.h>

#include "binding/host.h"

namespace torch_tpu {

using torch::jit::Stack;

namespace {

// A new result beyond the schema's is the verdict of `decline_if`, which this reads and removes.
bool is_declined_late(const c10::FunctionSchema &schema, Outcome &outcome) {
  const auto count = static_cast<int>(schema.returns().size());
  if (outcome.count != count + 1 || outcome.results[count].kind != RESULT_NEW) {
    return false;
  }
  auto drop_results = c10::make_scope_exit([&] {
    for (int i = 0; i < count; i++) {
      new_tensor(outcome, i);
    }
  });
  if (new_tensor(outcome, --outcome.count).item<bool>()) {
    return true;
  }
  drop_results.release();
  return false;
}

}  // namespace

Kernel::Kernel(const Operator *op, const c10::FunctionSchema &schema, Form form)
    : op_(op), form_(form), argument_count_(schema.arguments().size()) {
  for (const c10::Argument &parameter : schema.arguments()) {
    if (!parameter.is_out()) {
      roles_.push_back(role_of(parameter));
    }
  }
  writes_first_ = schema.is_mutable({c10::SchemaArgType::input, 0});
}

void Kernel::operator()(const c10::OperatorHandle &handle, c10::DispatchKeySet /*keys*/,
                        Stack *stack) {
  if (!try_on_device(handle, *stack)) {
    run_on_host(handle, stack);
  }
}

bool Kernel::try_on_device(const c10::OperatorHandle &handle, Stack &stack) {
  const auto arguments = torch::jit::last(stack, argument_count_);
  const auto outs = arguments.slice(roles_.size());
  FlatCall call(handle, op_);
  call.add(arguments.slice(0, roles_.size()), roles_);
  if (writes_first_) {
    call.will_write(arguments[0].toTensor());
  }
  for (const c10::IValue &out : outs) {
    call.will_write(out.toTensor());
  }
  OperatorOutcome outcome;
  if (!call.record(form_ == Form::kInPlace, outcome) ||
      is_declined_late(handle.schema(), outcome)) {
    return false;
  }
  if (writes_first_) {
    torch::jit::drop(stack, argument_count_ - 1);
    return true;
  }
  if (form_ == Form::kOut) {
    c10::SmallVector<at::Tensor, 2> results;
    for (int i = 0; i < outcome.count; i++) {
      results.push_back(outcome.results[i].kind == RESULT_NEW ? new_tensor(outcome, i)
                                                              : at::Tensor());
    }
    return fill_outs(results, stack);
  }
  torch::jit::drop(stack, argument_count_);
  for (int i = 0; i < outcome.count; i++) {
    if (outcome.results[i].kind == RESULT_NEW) {
      stack.emplace_back(new_tensor(outcome, i));
    } else if (outcome.results[i].kind == RESULT_UNDEFINED) {
      const bool is_tensor =
          handle.schema().returns()[i].type()->kind() == c10::TypeKind::TensorType;
      stack.push_back(is_tensor ? c10::IValue(at::Tensor()) : c10::IValue(0));
    }
  }
  return true;
}

// Tensors of several dtypes would be rounded to their common one first, which the CPU does not do.
static bool converts_alike(const c10::IValue &list, c10::ScalarType wanted) {
  const std::vector<at::Tensor> tensors = list.toTensorVector();
  const c10::ScalarType given = tensors.front().scalar_type();
  return c10::canCast(given, wanted) &&
         std::ranges::all_of(tensors, [&](const auto &x) { return x.scalar_type() == given; });
}

// Some of the CPU's kernels refuse that.
static bool overlap(c10::ArrayRef<c10::IValue> outs, size_t index) {
  return std::ranges::any_of(outs.slice(0, index), [&](const c10::IValue &other) {
    return other.isAliasOf(outs[index]) &&
           at::get_overlap_status(other.toTensor(), outs[index].toTensor()) !=
               at::MemOverlapStatus::No;
  });
}

bool Kernel::fill_outs(c10::ArrayRef<at::Tensor> results, Stack &stack) const {
  const auto outs = torch::jit::last(stack, results.size());
  const auto inputs = torch::jit::last(stack, argument_count_).slice(0, roles_.size());
  // A decomposition has no row.
  const bool converts = op_ != nullptr && operator_has(op_, OPERATOR_CONVERTS_OUT);
  for (size_t i = 0; i < results.size(); i++) {
    const bool grows_into_input =
        results[i].defined() && results[i].sizes() != outs[i].toTensor().sizes() &&
        std::ranges::any_of(inputs, [&](const c10::IValue &x) { return x.isAliasOf(outs[i]); });
    // Another dtype changes how some operators compute, and is an error in others.
    const c10::ScalarType wanted = outs[i].toTensor().scalar_type();
    if (grows_into_input || overlap(outs, i) || !results[i].defined() ||
        (results[i].scalar_type() != wanted && !(converts && converts_alike(inputs[0], wanted)))) {
      return false;
    }
  }
  for (size_t i = 0; i < results.size(); i++) {
    const at::Tensor &out = outs[i].toTensor();
    if (at::native::resize_output(out, results[i].sizes())) {
      out.unsafeGetTensorImpl()->set_sizes_and_strides(results[i].sizes(), results[i].strides());
    }
    out.copy_(results[i]);
  }
  const auto first = stack.end() - static_cast<ptrdiff_t>(argument_count_);
  stack.erase(first, stack.end() - static_cast<ptrdiff_t>(results.size()));
  return true;
}

}  // namespace torch_tpu
