#include "binding/gloo.h"

#include <ATen/ops/from_blob.h>

#include <thread>

#include "binding/memory.h"

extern "C" {
#include "base/hash.h"
}

namespace torch_tpu {
namespace {

// The group's own timeout applies, and knows more about the cause than Gloo's would.
constexpr std::chrono::milliseconds kNever = std::chrono::hours(24 * 365);

// Memory that Gloo works in and that the device then takes as its buffer. A fault code follows the
// elements.
class HostArray {
 public:
  HostArray(c10::IntArrayRef sizes, const at::TensorOptions &options)
      : sizes_(sizes.vec()),
        options_(options),
        bytes_(c10::multiply_integers(sizes) * static_cast<int64_t>(options.dtype().itemsize())),
        data_(new void *(engine_allocate(padded_bytes() + sizeof(int32_t))), [](void **data) {
          free(*data);
          delete data;
        }) {
    check(*data_ != nullptr ? nullptr : STATUS_NO_HOST_MEMORY);
    *fault() = 0;
  }

  static HostArray copy_of(const at::Tensor &x) {
    HostArray array(x.sizes(), x.options());
    check(storage_peek(core_storage(x.storage()), *array.data_, array.fault()));
    return array;
  }

  int32_t *fault() const { return static_cast<int32_t *>(*data_) + padded_bytes() / 4; }
  at::Tensor elements() const { return view(*data_, bytes_).view(options_.dtype().toScalarType()); }
  at::Tensor bytes() const { return view(*data_, bytes_); }
  at::Tensor fault_code() const { return view(fault(), sizeof(int32_t)).view(c10::kInt); }
  at::Tensor bytes_and_fault() const { return view(*data_, padded_bytes() + sizeof(int32_t)); }

  at::Tensor to_device(int32_t fault_code) const {
    const c10::ScalarType type = options_.dtype().toScalarType();
    const c10::DimVector strides = c10::contiguous_strides(sizes_);
    const Shape shape = shape_to_store(sizes_, strides, c10::multiply_integers(sizes_));
    if (fault_code != 0) {
      spoil(options_.device(), fault_code);
    }
    Storage *storage = nullptr;
    check(storage_adopt(options_.device().index(), stored_dtype(type), &shape, data_.get(),
                        &storage));
    return tensor_on(wrap_storage(storage), type, sizes_, strides);
  }

 private:
  int64_t padded_bytes() const { return (bytes_ + 3) / 4 * 4; }
  // Gloo may outlive an interrupted call, so each view keeps the memory.
  at::Tensor view(void *first, size_t bytes) const {
    return at::from_blob(
        first, {static_cast<int64_t>(bytes)}, [kept = data_](void *) {}, c10::kByte);
  }

  std::vector<int64_t> sizes_;
  at::TensorOptions options_;
  int64_t bytes_;
  std::shared_ptr<void *> data_;
};

std::shared_future<void> when_finished(const c10::intrusive_ptr<c10d::Work> &work) {
  auto promise = std::make_shared<std::promise<void>>();
  work->getFuture()->addCallback([promise](const c10::ivalue::Future &finished) {
    if (finished.hasError()) {
      promise->set_exception(finished.exception_ptr());
    } else {
      promise->set_value();
    }
  });
  return promise->get_future();
}

// Gloo's sends and receives have no future, and finish only in `wait`.
std::shared_future<void> when_delivered(const c10::intrusive_ptr<c10d::Work> &work,
                                        const c10::intrusive_ptr<c10d::Backend> &gloo) {
  std::packaged_task<void()> task([work, gloo] { work->wait(kNever); });
  std::shared_future<void> done = task.get_future();
  std::thread(std::move(task)).detach();
  return done;
}

int tag_of(const std::string &label) {
  return static_cast<int>(hash_bytes(label.data(), label.size()) >> 33);
}

c10::intrusive_ptr<c10d::Work> all_reduce(c10d::Backend &gloo, const at::Tensor &x,
                                          Combining combining) {
  using Op = c10d::ReduceOp;
  constexpr std::array kOps = {Op::SUM, Op::PRODUCT, Op::MIN, Op::MAX};
  std::vector<at::Tensor> tensors = {x};
  return gloo.allreduce(tensors, {.reduceOp = kOps.at(combining), .timeout = kNever});
}

c10::intrusive_ptr<c10d::Work> begin(c10d::Backend &gloo, Exchange exchange, const HostArray &given,
                                     const HostArray &received) {
  std::vector<at::Tensor> input = {given.bytes()};
  std::vector<at::Tensor> output = {received.bytes()};
  std::vector<int64_t> even;
  switch (exchange.kind) {
    case EXCHANGE_ALL_REDUCE: return all_reduce(gloo, given.elements(), exchange.combining);
    case EXCHANGE_BROADCAST:
      return gloo.broadcast(input, {.rootRank = exchange.source, .timeout = kNever});
    case EXCHANGE_ALL_GATHER: return gloo._allgather_base(output[0], input[0], {.timeout = kNever});
    default: return gloo.alltoall_base(output[0], input[0], even, even, {.timeout = kNever});
  }
}

}  // namespace

// Gloo's destructor would wait for work that never finishes.
GlooTransport::~GlooTransport() {
  if (unfinished_ > 0) {
    static_cast<void>(gloo_.release());
  }
}

at::Tensor GlooTransport::exchange(Channel &channel, const std::string &call, Exchange exchange,
                                   const at::Tensor &x) {
  const HostArray given = HostArray::copy_of(x);
  channel.agree(call);
  std::vector<int64_t> sizes = x.sizes().vec();
  if (exchange.kind == EXCHANGE_ALL_GATHER) {
    sizes[0] *= gloo_->getSize();
  }
  const bool is_in_place =
      exchange.kind == EXCHANGE_ALL_REDUCE || exchange.kind == EXCHANGE_BROADCAST;
  const HostArray received = is_in_place ? given : HostArray(sizes, x.options());
  unfinished_++;
  const auto faults = when_finished(all_reduce(*gloo_, given.fault_code(), COMBINE_MAX));
  if (x.numel() > 0) {
    channel.await(when_finished(begin(*gloo_, exchange, given, received)), call);
  }
  channel.await(faults, call);
  unfinished_--;
  return received.to_device(*given.fault());
}

Delivery GlooTransport::send(const at::Tensor &x, int target, const std::string &label) {
  std::vector<at::Tensor> message = {HostArray::copy_of(x).bytes_and_fault()};
  return {when_delivered(gloo_->send(message, target, tag_of(label)), gloo_)};
}

Delivery GlooTransport::receive(const at::Tensor &like, int source, const std::string &label) {
  const HostArray received(like.sizes(), like.options());
  std::vector<at::Tensor> message = {received.bytes_and_fault()};
  const auto work = source == kAnySource ? gloo_->recvAnysource(message, tag_of(label))
                                         : gloo_->recv(message, source, tag_of(label));
  return {when_delivered(work, gloo_),
          [=] { return std::pair(received.to_device(*received.fault()), work->sourceRank()); }};
}

}  // namespace torch_tpu
