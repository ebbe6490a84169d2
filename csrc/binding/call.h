// Flattens PyTorch's arguments into the core's Call.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/SmallVector.h>

#include "binding/core.h"

namespace torch_tpu {

// What an argument is, where its value does not tell.
enum class Role : uint8_t { kPlain, kNumber, kDType, kGenerator };

Role role_of(const c10::Argument &parameter);

// The composite operator that this thread's calls are part of, as a Call's `blamed`.
inline thread_local int blamed_operator = 0;

// The random keys that this thread's open capture has asked for.
inline thread_local int64_t captured_draws = 0;

// With room for any ATen operator's results.
struct OperatorOutcome : Outcome {
  OperatorOutcome() : Outcome{} {
    results = result_room.data();
    storages = storage_room.data();
  }
  OperatorOutcome(const OperatorOutcome &) = delete;
  OperatorOutcome &operator=(const OperatorOutcome &) = delete;
  ~OperatorOutcome() = default;

  std::array<Result, MAX_RESULTS> result_room;
  std::array<Storage *, MAX_RESULTS> storage_room;
};

class FlatCall {
 public:
  FlatCall(const c10::OperatorHandle &handle, const Operator *op) : handle_(handle), op_(op) {}

  // The values must outlive this object.
  void add(c10::ArrayRef<c10::IValue> values, c10::ArrayRef<Role> roles);
  // Or one at a time, for a call without lists.
  void add(const at::Tensor &tensor) { flatten_tensor(tensor, next_argument()); }
  void add(const c10::Scalar &number) { flatten_number(number, next_argument()); }
  void add_integer(int64_t integer) { flatten(integer, Role::kPlain, next_argument()); }
  void add_key() { flatten({}, Role::kGenerator, next_argument()); }
  // For a call that may have no tensor to tell it.
  void set_device(c10::DeviceIndex index) { device_ = index; }
  // Declines unless the CPU would let the call write this tensor.
  void will_write(const at::Tensor &tensor);
  // False if the call has to go to the host.
  bool record(bool in_place, Outcome &outcome);
  // Nothing if it has to. It points into this object.
  std::optional<Call> flattened(bool in_place = false) const;

 private:
  Argument &next_argument() {
    schema_count_++;
    return arguments_.emplace_back();
  }
  void flatten(const c10::IValue &value, Role role, Argument &out);
  void flatten_tensor(const at::Tensor &tensor, Argument &out);
  void flatten_number(const c10::Scalar &number, Argument &out);
  void note_device(c10::Device device);

  const c10::OperatorHandle &handle_;
  const Operator *op_;
  c10::SmallVector<Argument, 12> arguments_;
  c10::SmallVector<const at::Tensor *, 8> tensors_;
  int schema_count_ = 0;
  c10::DeviceIndex device_ = -1;
  std::optional<c10::Device> foreign_device_;
  bool is_declined_ = false;
};

// A NEW result of an outcome, whose storage it takes.
at::Tensor new_tensor(const Outcome &outcome, int index);

}  // namespace torch_tpu
