// Tells scaled_dot_product_attention when to use the core's fused operator. That one has no CPU
// kernel to fall back on, so every doubtful call takes PyTorch's composition of plain operators.
#include <ATen/Context.h>
#include <ATen/ExpandUtils.h>
#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>

#include "binding/core.h"
#include "binding/kernels.h"

extern "C" {
#include "ops/attention_sizes.h"
}

namespace torch_tpu {
namespace {

// Sizes may be symbols, under torch.compile.
bool is_plain(const at::Tensor &tensor, const at::Tensor &query) {
  return !tensor.is_nested() && tensor.dim() == 4 &&
         TORCH_GUARD_OR_FALSE(tensor.sym_numel().sym_gt(0)) &&
         tensor.scalar_type() == query.scalar_type() && tensor.device() == query.device();
}

bool is_computable(c10::ScalarType type) {
  const std::optional<DType> dtype = device_dtype(type);
  return dtype && dtype_is_float(*dtype);
}

int64_t choose(const at::Tensor &query, const at::Tensor &key, const at::Tensor &value,
               const std::optional<at::Tensor> &mask, double dropout, bool is_causal,
               std::optional<double> /*scale*/, bool groups_queries) {
  const at::Context &context = at::globalContext();
  const bool is_masked = mask && mask->defined();
  bool fuses = (context.userEnabledOverrideableSDP() || context.userEnabledFlashSDP() ||
                context.userEnabledMemEfficientSDP()) &&
               dropout >= 0 && dropout < 1 && is_computable(query.scalar_type()) &&
               is_plain(query, query) && is_plain(key, query) && is_plain(value, query) &&
               key.sym_sizes().slice(0, 3) == value.sym_sizes().slice(0, 3) &&
               query.sym_size(0) == key.sym_size(0) && query.sym_size(3) == key.sym_size(3) &&
               (groups_queries ? query.sym_size(1) % key.sym_size(1) == 0
                               : query.sym_size(1) == key.sym_size(1));
  if (fuses && is_masked) {
    fuses = !is_causal && mask->device() == query.device() &&
            at::is_expandable_to(mask->sym_sizes(),
                                 c10::SymIntArrayRef{query.sym_size(0), query.sym_size(1),
                                                     query.sym_size(2), key.sym_size(2)});
  }
  // The CPU composes these, which also gives them second derivatives. Only tiling is worth more.
  if (fuses && (dropout > 0 || (is_masked && mask->requires_grad()) ||
                key.sym_size(3) != value.sym_size(3))) {
    fuses = TORCH_GUARD_OR_FALSE(query.sym_size(2)
                                     .sym_gt(MOST_UNTILED_QUERIES)
                                     .sym_and(key.sym_size(2).sym_gt(MOST_UNTILED_KEYS)));
  }
  return static_cast<int64_t>(fuses ? at::SDPBackend::overrideable : at::SDPBackend::math);
}

}  // namespace

void register_attention() {
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(choose);
}

}  // namespace torch_tpu
