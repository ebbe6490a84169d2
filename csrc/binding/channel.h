// The ranks that make the same calls in the same order: a whole group, or a pair in it.
#pragma once

#include <atomic>
#include <future>
#include <memory>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "binding/core.h"

extern "C" {
#include "engine/forecast.h"
#include "ops/collective.h"
}

namespace torch_tpu {

// What a group's channels share. src/torch_tpu/_distributed/meetings.py has its other half.
struct Membership {
  int64_t id;
  int rank, size;
  // Those of the group's Gloo, since PyTorch changes a group's timeout only there.
  c10::intrusive_ptr<c10d::Backend::Options> options;
  std::atomic<bool> may_have_failed = false;
};

struct Exchange {
  ExchangeKind kind;
  Combining combining = COMBINE_SUM;
  int source = 0;  // Of a broadcast or a send.
};

class Channel : public std::enable_shared_from_this<Channel> {
 public:
  static constexpr int kWholeGroup = -1;

  Channel(std::shared_ptr<Membership> group, int peer) : group_(std::move(group)), peer_(peer) {}
  Channel(const Channel &) = delete;
  Channel &operator=(const Channel &) = delete;
  ~Channel() { forecast_free(&forecast_); }

  int64_t call_count() const { return call_count_; }
  // Returns once it is safe to launch the call. Otherwise it raises.
  void agree(const std::string &call) { agree(call, -1, {}); }
  // Returns once every member has made the call.
  void meet(const std::string &call, std::chrono::milliseconds timeout) {
    agree(call, -1, timeout);
  }
  // Records the collective as a StableHLO operation. `x` comes from `staged`.
  at::Tensor exchange(const std::string &call, Exchange exchange, const at::Tensor &x);
  // For work that the peers take part in. It raises if they cannot or do not in time.
  void await(const std::shared_future<void> &done, const std::string &call);
  // Raises if the wait for the latest call should be given up.
  void watch(const std::string &call, double waited_seconds, const std::string &trouble = "");
  // Waits for what it has launched, and forgets it.
  void close();

 private:
  // With a timeout of its own, even a foreseen call waits for the members.
  void agree(const std::string &call, int device, std::optional<std::chrono::milliseconds> timeout);
  int team_for(Exchange exchange) const;

  std::shared_ptr<Membership> group_;
  int peer_;
  Forecast forecast_ = {};
  std::atomic<int64_t> call_count_ = 0;
  int device_ = -1;
  // The second has a pair in the other order.
  std::array<int, 2> teams_ = {};
};

// The same values in an array of exactly this shape, with all that leads to them launched.
at::Tensor staged(const at::Tensor &x);
// Makes the device's next read raise. `code` is a fault's, or SPOILED_BY_FAILURE.
void spoil(c10::Device device, int64_t code);
// Raises if the device is waiting for a collective that cannot finish.
void watch_stalled_collective(int device);

}  // namespace torch_tpu
