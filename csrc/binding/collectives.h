// Collectives on tensors of any type, over either transport. Each returns a new tensor.
#pragma once

#include <map>

#include "binding/gloo.h"

namespace torch_tpu {

// `name` is the user's word for the call. Every rank must give the same.
class Collectives {
 public:
  // Without `gloo`, they run on the device.
  Collectives(std::shared_ptr<Membership> group, c10::intrusive_ptr<c10d::Backend> gloo);

  Channel &channel(int peer = Channel::kWholeGroup);
  void close();

  at::Tensor all_reduce(const std::string &name, const at::Tensor &x, const c10d::ReduceOp &op);
  // These three join or split the first axis.
  at::Tensor reduce_scatter(const std::string &name, const at::Tensor &x, const c10d::ReduceOp &op);
  at::Tensor all_gather(const std::string &name, const at::Tensor &x);
  at::Tensor all_to_all(const std::string &name, const at::Tensor &x);
  // The same, with a number of rows to and from each rank.
  at::Tensor all_to_all(const std::string &name, const at::Tensor &x,
                        const std::vector<int64_t> &sent, const std::vector<int64_t> &received);
  at::Tensor broadcast(const at::Tensor &x, int source);
  // For both ends, of which the receiver's `x` gives only the type and size.
  Delivery deliver(const at::Tensor &x, int peer, bool is_sender, int tag);
  static std::string describe_delivery(const at::Tensor &x, int tag);

 private:
  at::Tensor run(const std::string &call, Exchange exchange, const at::Tensor &x);
  at::Tensor move(const std::string &call, Exchange exchange, const at::Tensor &x);
  at::Tensor combine(const std::string &name, ExchangeKind kind, const at::Tensor &x,
                     const c10d::ReduceOp &op);

  std::shared_ptr<Membership> group_;
  std::optional<GlooTransport> gloo_;
  std::map<int, std::shared_ptr<Channel>> channels_;
};

}  // namespace torch_tpu
