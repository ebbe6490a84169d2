// XLA's CPU plugin has no collectives between processes, so there Gloo carries the bytes.
#pragma once

#include "binding/channel.h"

namespace torch_tpu {

// A send or a receive that has begun.
struct Delivery {
  std::shared_future<void> done;
  // Once it is done: the array, and its sender. Only a receive has this.
  std::function<std::pair<at::Tensor, int>()> take;
};

class GlooTransport {
 public:
  static constexpr int kAnySource = -1;

  explicit GlooTransport(c10::intrusive_ptr<c10d::Backend> gloo) : gloo_(std::move(gloo)) {}
  GlooTransport(const GlooTransport &) = delete;
  GlooTransport &operator=(const GlooTransport &) = delete;
  ~GlooTransport();

  // As Channel::exchange, but it waits for the peers, as the device would. No reduce-scatter.
  at::Tensor exchange(Channel &channel, const std::string &call, Exchange exchange,
                      const at::Tensor &x);
  // Two calls match if their labels do, so an array of another size is never received.
  Delivery send(const at::Tensor &x, int target, const std::string &label);
  Delivery receive(const at::Tensor &like, int source, const std::string &label);

 private:
  c10::intrusive_ptr<c10d::Backend> gloo_;
  int unfinished_ = 0;
};

}  // namespace torch_tpu
