// c10d's interface, in terms of the few collectives in collectives.h.
#include <numeric>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include "binding/collectives.h"
#include "binding/device.h"
#include "binding/kernels.h"
#include "binding/python.h"
#include "binding/work.h"

namespace torch_tpu {
namespace {

using c10d::OpType;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;

class Backend final : public c10d::Backend {
 public:
  Backend(const std::shared_ptr<Membership> &group, c10::intrusive_ptr<c10d::Backend> gloo)
      : c10d::Backend(group->rank, group->size), group_(group), run_(group, std::move(gloo)) {}

  // NOLINTNEXTLINE(readability-const-return-type): c10d declares it so.
  const std::string getBackendName() const override { return "tpu_dist"; }
  c10::intrusive_ptr<Options> getBackendOptions() override { return group_->options; }
  void setTimeout(std::chrono::milliseconds timeout) override {
    group_->options->timeout = timeout;
  }
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return run_.channel().call_count(); }
  void shutdown() override {
    run_.close();
    call_python("leave", {group_->id, run_.channel().call_count()});
  }

  WorkPtr broadcast(Tensors &tensors, const c10d::BroadcastOptions &options) override {
    const int source = checked_rank(options.rootRank);
    return perform(OpType::BROADCAST, tensors, tensors, [&](const Tensors &given) {
      const at::Tensor shared = run_.broadcast(only(given), source);
      if (source != rank_) {
        write_one(tensors[0], shared);
      }
    });
  }

  WorkPtr allreduce(Tensors &tensors, const c10d::AllreduceOptions &options) override {
    return perform(OpType::ALLREDUCE, tensors, tensors, [&](const Tensors &given) {
      write_one(only(tensors), run_.all_reduce("all_reduce", only(given), options.reduceOp));
    });
  }

  WorkPtr allreduce_coalesced(Tensors &tensors,
                              const c10d::AllreduceCoalescedOptions &options) override {
    return perform(OpType::ALLREDUCE_COALESCED, tensors, tensors, [&](const Tensors &given) {
      write_all(tensors, run_.all_reduce("all_reduce", joined(given), options.reduceOp));
    });
  }

  WorkPtr reduce(Tensors &tensors, const c10d::ReduceOptions &options) override {
    const std::string name = c10::str("reduce to rank ", checked_rank(options.rootRank));
    return perform(OpType::REDUCE, tensors, tensors, [&](const Tensors &given) {
      const at::Tensor total = run_.all_reduce(name, only(given), options.reduceOp);
      if (options.rootRank == rank_) {
        write_one(tensors[0], total);
      }
    });
  }

  WorkPtr allgather(std::vector<Tensors> &outputs, Tensors &inputs,
                    const c10d::AllgatherOptions & /*options*/) override {
    const Tensors &parts = one_a_rank(outputs, only(inputs));
    const std::string name = "all_gather" + uneven_sizes(parts);
    return perform(OpType::ALLGATHER, inputs, parts, [&](const Tensors &given) {
      write_rows(parts, run_.all_gather(name, rows(given, longest(parts))));
    });
  }

  WorkPtr _allgather_base(at::Tensor &output, at::Tensor &input,
                          const c10d::AllgatherOptions & /*options*/) override {
    check_share(output, input);
    return perform(OpType::_ALLGATHER_BASE, {input}, {output}, [&](const Tensors &given) {
      write_one(output, run_.all_gather("all_gather_into_tensor", at::atleast_1d(given[0])));
    });
  }

  // `outputs` has a list for each rank.
  WorkPtr allgather_coalesced(std::vector<Tensors> &outputs, Tensors &inputs,
                              const c10d::AllgatherOptions & /*options*/) override {
    Tensors parts;
    for (const Tensors &of_rank : outputs) {
      TORCH_CHECK_VALUE(std::cmp_equal(outputs.size(), size_) && counts(of_rank) == counts(inputs),
                        "all_gather_coalesced needs a list like its inputs for each rank");
      parts.insert(parts.end(), of_rank.begin(), of_rank.end());
    }
    return perform(OpType::ALLGATHER_COALESCED, inputs, parts, [&](const Tensors &given) {
      write_all(parts, run_.all_gather("all_gather_coalesced", joined(given)));
    });
  }

  WorkPtr allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                          const c10d::AllgatherOptions &options) override {
    return each(outputs, inputs, [&](at::Tensor &output, at::Tensor &input) {
      _allgather_base(output, input, options);
    });
  }

  WorkPtr gather(std::vector<Tensors> &outputs, Tensors &inputs,
                 const c10d::GatherOptions &options) override {
    const std::string name = c10::str("gather to rank ", checked_rank(options.rootRank));
    const Tensors parts = root_list(options.rootRank, outputs, only(inputs));
    return perform(OpType::GATHER, inputs, parts, [&](const Tensors &given) {
      const at::Tensor all = run_.all_gather(name, joined(given));
      if (!parts.empty()) {
        write_all(parts, all);
      }
    });
  }

  WorkPtr scatter(Tensors &outputs, std::vector<Tensors> &inputs,
                  const c10d::ScatterOptions &options) override {
    const std::string name = c10::str("scatter from rank ", checked_rank(options.rootRank));
    const at::Tensor &output = only(outputs);
    const Tensors parts = root_list(options.rootRank, inputs, output);
    return perform(OpType::SCATTER, parts, outputs, [&](const Tensors &given) {
      const at::Tensor offered =
          given.empty() ? output.new_zeros({size_, output.numel()}) : rows(given, output.numel());
      write_one(output, run_.all_to_all(name, offered)[options.rootRank]);
    });
  }

  WorkPtr reduce_scatter(Tensors &outputs, std::vector<Tensors> &inputs,
                         const c10d::ReduceScatterOptions &options) override {
    const Tensors &parts = one_a_rank(inputs, only(outputs));
    const std::string name = "reduce_scatter" + uneven_sizes(parts);
    return perform(OpType::REDUCE_SCATTER, parts, outputs, [&](const Tensors &given) {
      write_rows(outputs, run_.reduce_scatter(name, rows(given, longest(given)), options.reduceOp));
    });
  }

  WorkPtr _reduce_scatter_base(at::Tensor &output, at::Tensor &input,
                               const c10d::ReduceScatterOptions &options) override {
    check_share(input, output);
    std::vector<int64_t> sizes = output.dim() > 0 ? output.sizes().vec() : std::vector<int64_t>{1};
    sizes[0] *= size_;
    return perform(OpType::_REDUCE_SCATTER_BASE, {input}, {output}, [&](const Tensors &given) {
      write_one(output, run_.reduce_scatter("reduce_scatter_tensor", given[0].reshape(sizes),
                                            options.reduceOp));
    });
  }

  WorkPtr reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                          const c10d::ReduceScatterOptions &options) override {
    return each(outputs, inputs, [&](at::Tensor &output, at::Tensor &input) {
      _reduce_scatter_base(output, input, options);
    });
  }

  WorkPtr alltoall_base(at::Tensor &output, at::Tensor &input, std::vector<int64_t> &output_splits,
                        std::vector<int64_t> &input_splits,
                        const c10d::AllToAllOptions & /*options*/) override {
    const std::vector<int64_t> sent = checked_splits(input, input_splits);
    const std::vector<int64_t> received = checked_splits(output, output_splits);
    const bool is_even = input_splits.empty() && output_splits.empty();
    TORCH_CHECK_VALUE(is_even ? input.numel() == output.numel()
                              : input.sizes().slice(1) == output.sizes().slice(1),
                      "all_to_all_single cannot fill ", output.sizes(), " from ", input.sizes());
    return perform(OpType::ALLTOALL_BASE, {input}, {output}, [&](const Tensors &given) {
      write_one(output, is_even ? run_.all_to_all("all_to_all_single", given[0])
                                : run_.all_to_all("all_to_all_single", given[0], sent, received));
    });
  }

  WorkPtr alltoall(Tensors &outputs, Tensors &inputs,
                   const c10d::AllToAllOptions & /*options*/) override {
    TORCH_CHECK_VALUE(std::cmp_equal(inputs.size(), size_) && std::cmp_equal(outputs.size(), size_),
                      "all_to_all needs two lists of ", size_, " tensors");
    return perform(OpType::ALLTOALL, inputs, outputs, [&](const Tensors &given) {
      write_all(outputs,
                run_.all_to_all("all_to_all", joined(given), counts(given), counts(outputs)));
    });
  }

  WorkPtr send(Tensors &tensors, int target, int tag) override {
    return post({only(tensors), checked_peer(target), true, tag});
  }
  WorkPtr recv(Tensors &tensors, int source, int tag) override {
    return post({only(tensors), checked_peer(source), false, tag});
  }
  WorkPtr recvAnysource(Tensors &tensors, int tag) override {
    return post({only(tensors), GlooTransport::kAnySource, false, tag});
  }

  bool supportsCoalescing() const override { return true; }
  void startCoalescing() override { batch_.emplace(); }
  // A device waits in each send or receive, so all ranks must take a batch in one order.
  WorkPtr endCoalescing() override {
    const Batch posts = std::exchange(batch_, std::nullopt).value_or(Batch());
    auto work = c10::make_intrusive<Work>(OpType::COALESCED, Tensors());
    for (const auto &[ends, post] : posts) {
      begin(post, *work);
    }
    return work;
  }

  WorkPtr barrier(const c10d::BarrierOptions &options) override {
    check(device_ ? engine_wait_for_launches(device_->index()) : nullptr);
    run_.channel().meet("barrier", options.timeout == c10d::kUnsetTimeout ? group_->options->timeout
                                                                          : options.timeout);
    return c10::make_intrusive<Work>(OpType::BARRIER, Tensors());
  }
  void monitoredBarrier(const c10d::BarrierOptions &options, bool /*waits_for_all*/) override {
    barrier(options);
  }

 private:
  struct Post {
    at::Tensor tensor;
    int peer;
    bool is_sender;
    int tag;
  };
  using Batch = std::multimap<std::pair<int, int>, Post>;  // By sender, then receiver.

  int checked_rank(int64_t rank) const {
    TORCH_CHECK_VALUE(rank >= 0 && rank < size_, "a group of ", size_, " has no rank ", rank);
    return static_cast<int>(rank);
  }

  int checked_peer(int rank) const {
    TORCH_CHECK_VALUE(rank != rank_, "rank ", rank, " cannot send to itself");
    return checked_rank(rank);
  }

  void check_share(const at::Tensor &whole, const at::Tensor &share) const {
    TORCH_CHECK_VALUE(whole.numel() == share.numel() * size_, "a tensor of ", whole.sizes(),
                      " does not hold ", size_, " of ", share.sizes());
  }

  std::vector<int64_t> checked_splits(const at::Tensor &x, std::vector<int64_t> splits) const {
    TORCH_CHECK_VALUE(x.dim() > 0, "all_to_all_single cannot split a 0-d tensor");
    if (splits.empty()) {
      splits.assign(size_, x.size(0) / size_);
    }
    TORCH_CHECK_VALUE(std::cmp_equal(splits.size(), size_) && std::ranges::min(splits) >= 0 &&
                          std::reduce(splits.begin(), splits.end()) == x.size(0),
                      "the splits ", c10::IntArrayRef(splits), " do not share ", x.size(0),
                      " rows among ", size_, " ranks");
    return splits;
  }

  const Tensors &one_a_rank(const std::vector<Tensors> &lists, const at::Tensor &own) const {
    TORCH_CHECK_VALUE(lists.size() == 1 && std::cmp_equal(lists[0].size(), size_),
                      "the list must have a tensor for each of the ", size_, " ranks");
    TORCH_CHECK_VALUE(lists[0][rank_].numel() == own.numel(), "the list has ",
                      lists[0][rank_].sizes(), " for this rank, whose tensor is ", own.sizes());
    return lists[0];
  }

  static std::string uneven_sizes(const Tensors &parts) {
    const std::vector<int64_t> sizes = counts(parts);
    return std::ranges::min(sizes) == longest(parts)
               ? ""
               : c10::str(" in parts of ", c10::IntArrayRef(sizes));
  }

  Tensors root_list(int64_t root, const std::vector<Tensors> &lists, const at::Tensor &own) const {
    const Tensors parts = root == rank_ ? one_a_rank(lists, own) : Tensors();
    TORCH_CHECK_VALUE(parts.empty() || uneven_sizes(parts).empty(),
                      "gather and scatter take tensors of one size");
    return parts;
  }

  // If the device fails to compute the inputs, the peers still get their collective, with a fault.
  WorkPtr perform(OpType type, const Tensors &inputs, const Tensors &outputs,
                  c10::function_ref<void(const Tensors &)> body, int peer = Channel::kWholeGroup) {
    TORCH_CHECK_VALUE(!outputs.empty() || !inputs.empty(), "a collective needs a tensor");
    const at::Tensor &first = outputs.empty() ? inputs[0] : outputs[0];
    for (const Tensors *tensors : {&inputs, &outputs}) {
      for (const at::Tensor &x : *tensors) {
        TORCH_CHECK_VALUE(x.is_privateuseone() && x.layout() == c10::kStrided &&
                              x.device() == first.device() && x.dtype() == first.dtype(),
                          "a collective takes dense tpu tensors of one device and type, and got ",
                          first.toString(), " on ", first.device(), " and ", x.toString(), " on ",
                          x.device());
      }
    }
    const BelowAutograd guard;
    device_ = first.device();
    const int64_t calls = run_.channel(peer).call_count();
    const int64_t errors = errors_raised();
    try {
      body(inputs);
    } catch (const c10::Error &) {
      if (run_.channel(peer).call_count() == calls && errors_raised() > errors) {
        Tensors zeros(inputs.size());
        std::ranges::transform(inputs, zeros.begin(),
                               [](const at::Tensor &x) { return x.new_zeros(x.sizes()); });
        spoil(first.device(), SPOILED_BY_FAILURE);
        body(zeros);
        status_free(engine_check(first.device().index()));
      }
      throw;
    }
    return c10::make_intrusive<Work>(type, outputs);
  }

  static WorkPtr each(Tensors &outputs, Tensors &inputs,
                      c10::function_ref<void(at::Tensor &, at::Tensor &)> collective) {
    TORCH_CHECK_VALUE(outputs.size() == inputs.size(), "there are ", outputs.size(),
                      " outputs for ", inputs.size(), " inputs");
    for (size_t i = 0; i < inputs.size(); i++) {
      collective(outputs[i], inputs[i]);
    }
    return c10::make_intrusive<Work>(OpType::COALESCED, outputs);
  }

  WorkPtr post(const Post &post) {
    auto work = c10::make_intrusive<Work>(post.is_sender ? OpType::SEND : OpType::RECV,
                                          Tensors{post.tensor});
    if (batch_) {
      batch_->emplace(post.is_sender ? std::pair(rank_, post.peer) : std::pair(post.peer, rank_),
                      post);
    } else {
      begin(post, *work);
    }
    return work;
  }

  void begin(const Post &post, Work &work) {
    const auto deliver = [&](const Tensors &given) {
      const Delivery delivery = run_.deliver(given[0], post.peer, post.is_sender, post.tag);
      const auto finish = [=, channel = run_.channel(post.peer).shared_from_this()](Work &own) {
        if (delivery.done.valid()) {
          channel->await(delivery.done,
                         c10::str(post.is_sender ? "a send of " : "a receive of ",
                                  Collectives::describe_delivery(post.tensor, post.tag)));
        }
        if (delivery.take) {
          const auto [received, source] = delivery.take();
          write_one(post.tensor, received);
          own.set_source(source);
        }
      };
      if (delivery.done.valid()) {
        work.add({delivery.done, finish});
      } else {
        finish(work);
      }
    };
    perform(OpType::SEND, {post.tensor}, {}, deliver, post.peer);
  }

  std::shared_ptr<Membership> group_;
  Collectives run_;
  std::optional<Batch> batch_;
  std::optional<c10::Device> device_;
};

// Its CPU tensors go to a Gloo of their own, which another thread may use meanwhile, as
// `async_save` does. PyTorch would send barriers there too, where no other call can be told from
// one.
class ProcessGroup final : public c10d::ProcessGroup {
 public:
  using c10d::ProcessGroup::ProcessGroup;

  WorkPtr barrier(const c10d::BarrierOptions &options) override {
    return getBackend(kTpu)->barrier(options);
  }
};

// DDP warns without one. The host's clock shows when work is recorded, not when it runs.
class Timer final : public c10d::Timer {
 public:
  explicit Timer(c10::Device /*device*/) {}
  std::optional<int64_t> measureDifference(Event /*start*/, Event /*end*/) override { return {}; }
};

using GroupPtr = c10::intrusive_ptr<c10d::ProcessGroup>;

// Backends cannot be arguments, so each Gloo comes as a group's backend for the CPU.
GroupPtr create_process_group(int64_t id, const GroupPtr &for_cpu,
                              const std::optional<GroupPtr> &transport) {
  using Type = c10d::ProcessGroup::BackendType;
  const int rank = for_cpu->getRank();
  const int size = for_cpu->getSize();
  GroupPtr group = c10::make_intrusive<ProcessGroup>(for_cpu->getStore(), rank, size);
  group->setBackend(c10::kCPU, Type::GLOO, for_cpu->getBackend(c10::kCPU));
  group->setBackend(kTpu, Type::CUSTOM,
                    c10::make_intrusive<Backend>(
                        std::make_shared<Membership>(
                            id, rank, size, for_cpu->getBackend(c10::kCPU)->getBackendOptions()),
                        transport ? (*transport)->getBackend(c10::kCPU) : nullptr));
  group->setDefaultBackend(Type::CUSTOM);
  return group;
}

}  // namespace

void register_process_group(torch::Library &own) {
  c10d::TimerRegistry()->Register(kTpu, [](c10::Device device) -> std::unique_ptr<c10d::Timer> {
    return std::make_unique<Timer>(device);
  });
  own.def("create_process_group", create_process_group);
  own.def("device_coordinates", [] {
    DevicePlace place;
    check(engine_device_place(ready_device(-1), &place));
    return std::vector<int64_t>(std::begin(place.coordinates), std::end(place.coordinates));
  });
  own.def("set_lockstep", [](int64_t device, bool is_in_lockstep) {
    check(engine_set_lockstep(ready_device(static_cast<c10::DeviceIndex>(device)), is_in_lockstep));
  });
}

}  // namespace torch_tpu
