// The operators with which src/torch_tpu/_compile captures a region of a graph, and runs it. Flex
// attention captures its score and mask functions likewise.
#include <bit>
#include <memory>

#include "binding/call.h"
#include "binding/device.h"
#include "binding/generator.h"
#include "binding/kernels.h"
#include "binding/memory.h"

extern "C" {
#include "ops/attention_sizes.h"
}

namespace torch_tpu {
namespace {

using Integers = std::vector<int64_t>;

// The region's name is the first argument, and its tensors follow.
constexpr int kFirstTensor = 1;

FlatCall region_call(int64_t device, const Operator *op) {
  static const c10::OperatorHandle handle =
      c10::Dispatcher::singleton().findSchemaOrThrow("torch_tpu::run_region", "");
  FlatCall call(handle, op);
  const auto index = static_cast<c10::DeviceIndex>(device);
  ready_device(index);
  call.set_device(index);
  return call;
}

FlatCall with_inputs(int64_t device, int64_t region, at::TensorList tensors,
                     c10::ArrayRef<c10::Scalar> numbers,
                     const Operator *op = operator_for_regions()) {
  FlatCall call = region_call(device, op);
  call.add_integer(region);
  for (const at::Tensor &tensor : tensors) {
    call.add(tensor);
  }
  for (const c10::Scalar &number : numbers) {
    call.add_integer(number.isFloatingPoint() ? std::bit_cast<int64_t>(number.toDouble())
                                              : number.toLong());
  }
  return call;
}

Call required(const FlatCall &call) {
  const std::optional<Call> flattened = call.flattened();
  TORCH_CHECK(flattened, "the device cannot compute with one of the graph's tensors");
  return *flattened;
}

class RoomyOutcome {
 public:
  explicit RoomyOutcome(size_t room)
      : results_(new Result[room]),
        storages_(room),
        outcome_{results_.get(), storages_.data(), 0} {}

  Outcome &operator*() { return outcome_; }

 private:
  std::unique_ptr<Result[]> results_;  // NOLINT(modernize-avoid-c-arrays): it is not zeroed.
  std::vector<Storage *> storages_;
  Outcome outcome_;
};

Tensors begin_capture(int64_t device, at::TensorList tensors) {
  const FlatCall call = with_inputs(device, 0, tensors, {});
  const Call inputs = required(call);
  RoomyOutcome stand_ins(tensors.size());
  check(engine_begin_capture(static_cast<int>(device), &inputs, &*stand_ins));
  captured_draws = 0;
  Tensors made;
  for (int i = 0; i < (*stand_ins).count; i++) {
    made.push_back(new_tensor(*stand_ins, i));
  }
  return made;
}

// Returns how many random keys the region draws.
int64_t end_capture(int64_t device, int64_t region, at::TensorList tensors,
                    c10::ArrayRef<c10::Scalar> numbers, at::TensorList results,
                    c10::ArrayRef<c10::Scalar> integers, bool is_exact) {
  const int64_t draws = captured_draws;
  FlatCall call = with_inputs(device, region, tensors, numbers);
  for (int64_t i = 0; i < draws; i++) {
    call.add_key();
  }
  const FlatCall given = with_inputs(device, region, results, integers);
  const Call inputs = required(call);
  const Call outputs = required(given);
  check(engine_end_capture(static_cast<int>(device), &inputs, outputs.arguments + kFirstTensor,
                           outputs.count - kFirstTensor, is_exact));
  engine_count(COUNTER_TRACES, 1);
  return draws;
}

std::tuple<Tensors, Integers> unpack(const Outcome &outcome, at::TensorList tensors,
                                     int argument_count) {
  Tensors views;
  Integers integers;
  std::vector<c10::Storage> made(outcome.count);
  for (int i = 0; i < outcome.count; i++) {
    const Result &result = outcome.results[i];
    if (result.kind == RESULT_NEW) {
      made[i] = wrap_storage(outcome.storages[i]);
    } else if (result.kind == RESULT_INTEGER) {
      integers.push_back(result.offset);
    } else if (result.kind == RESULT_VIEW) {
      const at::Tensor *input =
          result.argument < argument_count ? &tensors[result.argument - kFirstTensor] : nullptr;
      const auto rank = static_cast<size_t>(result.shape.rank);
      views.push_back(
          tensor_on(input != nullptr ? input->storage() : made[result.argument - argument_count],
                    torch_dtype(result.dtype), {result.shape.sizes, rank}, {result.strides, rank},
                    result.offset + (input != nullptr ? input->storage_offset() : 0)));
    }
  }
  return {std::move(views), std::move(integers)};
}

// A region is a program of its own, or it would compile again for each change around it. The flag
// is false if it has not been captured for these inputs.
std::tuple<bool, Tensors, Integers> run_region(int64_t device, int64_t region,
                                               at::TensorList tensors,
                                               c10::ArrayRef<c10::Scalar> numbers, int64_t draws,
                                               int64_t result_count) {
  FlatCall call = with_inputs(device, region, tensors, numbers);
  check(engine_cut(static_cast<int>(device)));
  for (int64_t i = 0; i < draws; i++) {
    call.add_key();
  }
  RoomyOutcome outcome(tensors.size() + 2 * result_count);
  if (!call.record(false, *outcome)) {
    return_random_keys(static_cast<c10::DeviceIndex>(device), draws);
    return {};
  }
  auto [views, integers] = unpack(
      *outcome, tensors, static_cast<int>(kFirstTensor + tensors.size() + numbers.size() + draws));
  check(engine_cut(static_cast<int>(device)));
  return {true, std::move(views), std::move(integers)};
}

// The capture began with `body_inputs`, and becomes part of the call that `run_flex` would make.
void end_flex_capture(int64_t device, int64_t region, bool is_backward, at::TensorList tensors,
                      c10::ArrayRef<c10::Scalar> numbers, at::TensorList body_inputs,
                      at::TensorList results) {
  const FlatCall flex =
      with_inputs(device, region, tensors, numbers, operator_for_flex(is_backward));
  const FlatCall body = with_inputs(device, region, body_inputs, {});
  const FlatCall given = with_inputs(device, region, results, {});
  const Call enclosing = required(flex);
  const Call outputs = required(given);
  Call inputs = required(body);
  inputs.enclosing = &enclosing;
  check(engine_end_capture(static_cast<int>(device), &inputs, outputs.arguments + kFirstTensor,
                           outputs.count - kFirstTensor, false));
  engine_count(COUNTER_TRACES, 1);
}

// Gives nothing if its functions have not been captured for these inputs.
Tensors run_flex(int64_t device, int64_t region, bool is_backward, at::TensorList tensors,
                 c10::ArrayRef<c10::Scalar> numbers) {
  FlatCall call = with_inputs(device, region, tensors, numbers, operator_for_flex(is_backward));
  OperatorOutcome outcome;
  Tensors results;
  const int count = call.record(false, outcome) ? outcome.count : 0;
  results.reserve(count);
  for (int i = 0; i < count; i++) {
    results.push_back(new_tensor(outcome, i));
  }
  return results;
}

Integers tile_size(int64_t queries, int64_t keys) {
  const TileSize size = attention_tile(queries, keys);
  return {size.rows, size.columns};
}

}  // namespace

void register_regions(torch::Library &own) {
  own.def("begin_capture", begin_capture);
  own.def("end_capture", end_capture);
  own.def("close_capture",
          [](int64_t device) { check(engine_close_capture(static_cast<int>(device))); });
  own.def("run_region", run_region);
  own.def("end_flex_capture", end_flex_capture);
  own.def("run_flex", run_flex);
  own.def("attention_tile", tile_size);
}

}  // namespace torch_tpu
