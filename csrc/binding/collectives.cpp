#include "binding/collectives.h"

#include <bit>
#include <numeric>

namespace torch_tpu {
namespace {

using Op = c10d::ReduceOp;

struct Reduction {
  const char *name;
  std::optional<Combining> combining;  // XLA has no bitwise collectives.
  at::Tensor (*apply)(const at::Tensor &, const at::Tensor &);
};

const Reduction &reduction_of(const Op &op) {
  const auto add = [](const at::Tensor &a, const at::Tensor &b) { return a + b; };
  // In the order of RedOpType.
  static const std::array<Reduction, Op::UNUSED> reductions = {{
      {"SUM", COMBINE_SUM, add},
      {"AVG", COMBINE_SUM, add},
      {"PRODUCT", COMBINE_PRODUCT, at::mul},
      {"MIN", COMBINE_MIN, at::minimum},
      {"MAX", COMBINE_MAX, at::maximum},
      {"BAND", {}, at::bitwise_and},
      {"BOR", {}, at::bitwise_or},
      {"BXOR", {}, at::bitwise_xor},
      {"PREMUL_SUM", COMBINE_SUM, add},
  }};
  TORCH_CHECK_VALUE(op.op_ < Op::UNUSED, "ReduceOp.UNUSED reduces nothing");
  return reductions.at(op.op_);
}

// Pairs off the parts of the first axis until one is left.
at::Tensor fold(at::Tensor parts, const Reduction &reduction) {
  while (parts.size(0) > 1) {
    const int64_t half = parts.size(0) / 2;
    const at::Tensor paired =
        reduction.apply(parts.narrow(0, 0, half), parts.narrow(0, half, half));
    parts = parts.size(0) % 2 == 0 ? paired : at::cat({paired, parts.narrow(0, 2 * half, 1)});
  }
  return parts[0];
}

std::string describe(const at::Tensor &x) {
  return c10::str(c10::getDtypeNames(x.scalar_type()).first, x.sizes());
}

// The types that every transport moves are the integers and the floats that the device computes
// with.
at::Tensor as_movable(at::Tensor x) {
  x = x.is_complex() ? at::view_as_real(x.resolve_conj()) : x;
  if (!x.is_floating_point() || (x.element_size() > 1 && device_dtype(x.scalar_type()))) {
    return x;
  }
  return x.view(x.element_size() == 1 ? c10::kByte : c10::kLong);
}

at::Tensor as_type(const at::Tensor &movable, c10::ScalarType type) {
  return c10::isComplexType(type) ? at::view_as_complex(movable.view(c10::toRealValueType(type)))
                                  : movable.view(type);
}

// A type that every transport reduces, and that gives the same result.
c10::ScalarType reducible_type(c10::ScalarType type) {
  switch (type) {
    case c10::kBool:
    case c10::kShort:
    case c10::kUInt16: return c10::kInt;
    case c10::kUInt32: return c10::kLong;
    default: return c10::isFloat8Type(type) ? c10::kFloat : type;
  }
}

at::Tensor premultiplied(const at::Tensor &x, const Op &op) {
  const auto *factor = dynamic_cast<const c10d::NCCLPreMulSumSupplement *>(op.supplement_.get());
  TORCH_CHECK_VALUE(factor != nullptr && (x.is_floating_point() || x.is_complex()),
                    "PREMUL_SUM needs a factor, and a tensor of floats");
  return factor->tensor_factor.defined() ? x * factor->tensor_factor.reshape({})
                                         : x * factor->double_factor;
}

// Few enough that new splits seldom compile, and at most a quarter too large.
int64_t bucket(int64_t rows) {
  const auto step = static_cast<int64_t>(std::max<uint64_t>(std::bit_ceil<uint64_t>(rows) / 8, 16));
  return (rows + step - 1) / step * step;
}

at::Tensor rows_at(const at::Tensor &x, const std::vector<int64_t> &rows) {
  return x.index_select(0, at::tensor(rows).to(x.device()));
}

}  // namespace

Collectives::Collectives(std::shared_ptr<Membership> group, c10::intrusive_ptr<c10d::Backend> gloo)
    : group_(std::move(group)) {
  if (gloo) {
    gloo_.emplace(std::move(gloo));
  }
}

Channel &Collectives::channel(int peer) {
  std::shared_ptr<Channel> &found = channels_[peer];
  found = found ? found : std::make_shared<Channel>(group_, peer);
  return *found;
}

void Collectives::close() {
  for (const auto &[peer, channel] : channels_) {
    channel->close();
  }
}

at::Tensor Collectives::run(const std::string &call, Exchange exchange, const at::Tensor &x) {
  if (group_->size == 1) {
    return x.clone(c10::MemoryFormat::Contiguous);
  }
  return gloo_ ? gloo_->exchange(channel(), call, exchange, staged(x))
               : channel().exchange(call, exchange, staged(x));
}

at::Tensor Collectives::move(const std::string &call, Exchange exchange, const at::Tensor &x) {
  return as_type(run(call, exchange, as_movable(x)), x.scalar_type());
}

at::Tensor Collectives::combine(const std::string &name, ExchangeKind kind, const at::Tensor &x,
                                const Op &op) {
  const Reduction &reduction = reduction_of(op);
  const std::string call = c10::str(name, " (", reduction.name, ") of ", describe(x));
  const bool takes_type = x.is_complex()
                              ? reduction.combining == COMBINE_SUM
                              : !x.is_floating_point() || reduction.combining.has_value();
  TORCH_CHECK_VALUE(takes_type && x.scalar_type() != c10::kUInt64 &&
                        !(op.op_ == Op::AVG && x.scalar_type() == c10::kBool),
                    "there is no ", call);
  at::Tensor parts = x.is_complex() ? at::view_as_real(x.resolve_conj()) : x;
  // The sum of float16 could overflow where the average does not.
  const bool widens =
      op.op_ == Op::AVG && (parts.scalar_type() == c10::kHalf || x.element_size() == 1);
  const c10::ScalarType own_type = parts.scalar_type();
  parts = parts.to(widens ? (x.is_floating_point() || x.is_complex() ? c10::kFloat : c10::kInt)
                          : reducible_type(own_type));
  parts = op.op_ == Op::PREMUL_SUM ? premultiplied(parts, op) : parts;
  // Gloo would all-reduce the whole to scatter a part, and a TPU only imitates 64 bits.
  const bool folds = gloo_ ? kind == EXCHANGE_REDUCE_SCATTER
                           : parts.element_size() == 8 && !engine_computes_with(DTYPE_F64);
  if (reduction.combining && !folds) {
    parts = run(call, {kind, *reduction.combining}, parts);
  } else if (kind == EXCHANGE_REDUCE_SCATTER) {
    const int64_t share = parts.size(0) / group_->size;
    parts = fold(move(call, {EXCHANGE_ALL_TO_ALL}, parts).unflatten(0, {group_->size, share}),
                 reduction);
  } else {
    parts = fold(move(call, {EXCHANGE_ALL_GATHER}, parts.unsqueeze(0)), reduction);
  }
  if (op.op_ == Op::AVG) {
    parts = parts.is_floating_point() ? parts / group_->size : parts.div(group_->size, "trunc");
  }
  return x.is_complex() ? at::view_as_complex(parts.to(own_type).contiguous()) : parts.to(own_type);
}

at::Tensor Collectives::all_reduce(const std::string &name, const at::Tensor &x, const Op &op) {
  return combine(name, EXCHANGE_ALL_REDUCE, x, op);
}

at::Tensor Collectives::reduce_scatter(const std::string &name, const at::Tensor &x, const Op &op) {
  return combine(name, EXCHANGE_REDUCE_SCATTER, x, op);
}

at::Tensor Collectives::all_gather(const std::string &name, const at::Tensor &x) {
  return move(name + " of " + describe(x), {EXCHANGE_ALL_GATHER}, x);
}

at::Tensor Collectives::all_to_all(const std::string &name, const at::Tensor &x) {
  return move(name + " of " + describe(x), {EXCHANGE_ALL_TO_ALL}, x);
}

// Every rank sends each peer as many rows as the largest split has, rounded up.
at::Tensor Collectives::all_to_all(const std::string &name, const at::Tensor &x,
                                   const std::vector<int64_t> &sent,
                                   const std::vector<int64_t> &received) {
  const at::Tensor counts = at::tensor(sent);
  const at::Tensor offers =
      all_to_all(name + " with splits",
                 at::stack({counts, counts.max().expand_as(counts)}, 1).to(x.device()))
          .cpu();
  const int64_t width = bucket(offers.select(1, 1).max().item<int64_t>());
  std::vector<int64_t> picked;
  std::vector<int64_t> kept;
  int64_t first = 0;
  for (int peer = 0; peer < group_->size; first += sent[peer++]) {
    for (int64_t row = 0; row < width; row++) {
      picked.push_back(row < sent[peer] ? first + row : 0);
      if (row < received[peer]) {
        kept.push_back(peer * width + row);
      }
    }
  }
  std::vector<int64_t> sizes = x.sizes().vec();
  sizes[0] = static_cast<int64_t>(picked.size());
  const at::Tensor blocks =
      all_to_all(name, x.size(0) > 0 ? rows_at(x, picked) : x.new_zeros(sizes));
  // Only now, so that the peers are not left waiting.
  const auto offered = offers.accessor<int64_t, 2>();
  for (int peer = 0; peer < group_->size; peer++) {
    TORCH_CHECK_VALUE(offered[peer][0] == received[peer], name, ": rank ", peer,
                      " sends a split of ", offered[peer][0], " to rank ", group_->rank,
                      ", which expects ", received[peer]);
  }
  return rows_at(blocks, kept);
}

at::Tensor Collectives::broadcast(const at::Tensor &x, int source) {
  const at::Tensor given = source == group_->rank ? x : x.new_zeros(x.sizes());
  return move(c10::str("broadcast from rank ", source, " of ", describe(x)),
              {.kind = EXCHANGE_BROADCAST, .source = source}, given);
}

std::string Collectives::describe_delivery(const at::Tensor &x, int tag) {
  return c10::str(x.numel(), " ", c10::getDtypeNames(x.scalar_type()).first, " with tag ", tag);
}

Delivery Collectives::deliver(const at::Tensor &x, int peer, bool is_sender, int tag) {
  const std::string label = describe_delivery(x, tag);
  const at::Tensor flat = as_movable(is_sender ? x.reshape(-1) : x.new_zeros({x.numel()}));
  if (gloo_ && is_sender) {
    return gloo_->send(staged(flat), peer, label);
  }
  Delivery delivery;
  if (gloo_) {
    delivery = gloo_->receive(flat, peer, label);
  } else {
    TORCH_CHECK_VALUE(peer != GlooTransport::kAnySource, "recv needs its src on this platform");
    const int source = is_sender ? group_->rank : peer;
    const at::Tensor received =
        channel(peer).exchange(c10::str("a send from rank ", source, " of ", label),
                               {.kind = EXCHANGE_SEND, .source = source}, staged(flat));
    if (is_sender) {
      return delivery;
    }
    delivery.take = [=] { return std::pair(received, peer); };
  }
  delivery.take = [take = delivery.take, type = x.scalar_type()] {
    const auto [received, source] = take();
    return std::pair(as_type(received, type), source);
  };
  return delivery;
}

}  // namespace torch_tpu
