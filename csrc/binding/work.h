// What a collective returns to c10d.
#pragma once

#include <deque>
#include <future>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "binding/tensor_lists.h"

namespace torch_tpu {

// As in the other backends, autograd does not see a collective.
using BelowAutograd = at::AutoDispatchBelowADInplaceOrView;

// A device runs its work in order, so a collective that is recorded needs no waiting for. Only
// Gloo's sends and receives have steps left.
class Work final : public c10d::Work {
 public:
  struct Step {
    std::shared_future<void> done;
    std::function<void(Work &)> finish;
  };

  Work(c10d::OpType type, Tensors outputs) : c10d::Work(-1, type), outputs_(std::move(outputs)) {}

  void add(Step step) { steps_.push_back(std::move(step)); }
  void set_source(int source) { source_ = source; }

  bool wait(std::chrono::milliseconds /*timeout*/ = kNoTimeout) override {
    const BelowAutograd guard;
    for (; !steps_.empty(); steps_.pop_front()) {
      steps_.front().finish(*this);
    }
    return true;
  }
  bool isCompleted() override {
    return std::ranges::all_of(steps_,
                               [](const Step &step) {
                                 return step.done.wait_for(kNoTimeout) == std::future_status::ready;
                               }) &&
           wait();
  }
  int sourceRank() const override { return source_; }
  Tensors result() override { return outputs_; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    wait();
    auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    future->markCompleted(outputs_);
    return future;
  }

 private:
  Tensors outputs_;
  std::deque<Step> steps_;
  int source_ = -1;
};

}  // namespace torch_tpu
