#include "binding/channel.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>

#include <map>

#include "binding/interrupts.h"
#include "binding/python.h"

namespace torch_tpu {
namespace {

using Clock = std::chrono::steady_clock;

double seconds(std::chrono::duration<double> duration) { return duration.count(); }
double seconds_since(Clock::time_point start) { return seconds(Clock::now() - start); }

struct Watched {
  std::shared_ptr<Channel> channel;
  uint64_t stalled_launch = 0;
  Clock::time_point stalled_since;
};

// By device and team. Threads may use it while the process exits, so it is never destroyed.
struct WatchedTeams {
  std::mutex mutex;
  std::map<std::pair<int, int>, Watched> teams;

  static WatchedTeams &instance() {
    static auto *const only = new WatchedTeams;
    return *only;
  }
};

template <typename Signature>
auto own_operator(const char *name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Signature>();
}

}  // namespace

at::Tensor staged(const at::Tensor &x) {
  // If `x` is such an array already, the copy shares it.
  at::Tensor copy = at::empty(x.sizes(), x.options()).copy_(x);
  check(engine_set_apart(x.device().index(), ANY_TEAM));
  return copy;
}

void spoil(c10::Device device, int64_t code) {
  static const auto op = own_operator<at::Tensor(const at::Tensor &, int64_t)>("torch_tpu::_spoil");
  op.call(at::empty({}, at::TensorOptions(device).dtype(c10::kInt)), code);
}

void Channel::agree(const std::string &call, int device,
                    std::optional<std::chrono::milliseconds> timeout) {
  const bool introduces = device >= 0 && device_ < 0;
  TORCH_CHECK(device < 0 || introduces || device == device_,
              "this process group runs on tpu:", device_,
              ", and was given a tensor on tpu:", device);
  std::vector<int> ids;
  if (timeout || introduces || group_->may_have_failed || !forecast_is(&forecast_, call.c_str())) {
    DevicePlace place = {.id = -1};
    check(introduces ? engine_device_place(device, &place) : nullptr);
    try {
      const c10::IValue met =
          call_python("meet", {group_->id, peer_, call_count_ + 1, call, forecast_next(&forecast_),
                               place.id, seconds(timeout.value_or(group_->options->timeout))});
      TORCH_CHECK(met.isIntList(), "a collective cannot start while Python exits");
      const std::vector<int64_t> all = met.toIntVector();
      ids.assign(all.begin(), all.end());
    } catch (const std::exception &) {
      group_->may_have_failed = true;
      throw;
    }
  }
  check(forecast_add(&forecast_, call.c_str()) ? nullptr : STATUS_NO_HOST_MEMORY);
  call_count_++;
  for (size_t i = 0; introduces && i < (peer_ == kWholeGroup ? 1 : teams_.size()); i++) {
    check(engine_add_team(device, ids.data(), static_cast<int>(ids.size()), &teams_.at(i)));
    std::ranges::reverse(ids);
    device_ = device;
    const std::scoped_lock lock(WatchedTeams::instance().mutex);
    WatchedTeams::instance().teams[{device, teams_.at(i)}] = {shared_from_this()};
  }
}

int Channel::team_for(Exchange exchange) const {
  const bool is_downwards =
      exchange.kind == EXCHANGE_SEND && exchange.source == std::max(peer_, group_->rank);
  return teams_.at(is_downwards ? 1 : 0);
}

at::Tensor Channel::exchange(const std::string &call, Exchange exchange, const at::Tensor &x) {
  static const auto op =
      own_operator<at::Tensor(const at::Tensor &, int64_t, int64_t, int64_t, int64_t)>(
          "torch_tpu::_exchange");
  agree(call, x.device().index(), {});
  const int team = team_for(exchange);
  check(engine_set_apart(device_, team));
  at::Tensor result =
      op.call(x, exchange.kind, exchange.combining, team, peer_ == kWholeGroup ? group_->size : 2);
  check(engine_set_apart(device_, team));
  return result;
}

void Channel::watch(const std::string &call, double waited_seconds, const std::string &trouble) {
  try {
    call_python("watch", {group_->id, peer_, call_count_.load(), call, waited_seconds,
                          seconds(group_->options->timeout), trouble});
  } catch (const std::exception &) {
    group_->may_have_failed = true;
    throw;
  }
}

void Channel::await(const std::shared_future<void> &done, const std::string &call) {
  const Clock::time_point start = Clock::now();
  while (done.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
    if (is_interrupted()) {
      rethrow_interruption();
    }
    watch(call, seconds_since(start));
  }
  try {
    done.get();
  } catch (const std::exception &error) {
    watch(call, seconds_since(start), error.what());
    throw;
  }
}

void Channel::close() {
  if (device_ >= 0 && !group_->may_have_failed) {
    check(engine_wait_for_launches(device_));
    const std::scoped_lock lock(WatchedTeams::instance().mutex);
    for (const int team : teams_) {
      WatchedTeams::instance().teams.erase({device_, team});
    }
  }
}

void watch_stalled_collective(int device) {
  uint64_t launch = 0;
  const int team = engine_stalled_team(device, &launch);
  if (team == 0) {
    return;
  }
  std::unique_lock lock(WatchedTeams::instance().mutex);
  const auto found = WatchedTeams::instance().teams.find({device, team});
  if (found == WatchedTeams::instance().teams.end()) {
    return;
  }
  if (std::exchange(found->second.stalled_launch, launch) != launch) {
    found->second.stalled_since = Clock::now();
  }
  const Watched watched = found->second;
  lock.unlock();
  watched.channel->watch("a collective on the device", seconds_since(watched.stalled_since));
}

}  // namespace torch_tpu
