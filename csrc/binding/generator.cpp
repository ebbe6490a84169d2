#include "binding/generator.h"

#include <ATen/EmptyTensor.h>
#include <pthread.h>

#include "binding/device.h"

extern "C" {
#include "base/hash.h"
}

namespace torch_tpu {
namespace {

// As libraries that set CUDA's offsets expect.
constexpr uint64_t kOffsetStep = 4;

class Generator final : public c10::GeneratorImpl {
 public:
  explicit Generator(c10::DeviceIndex index)
      : GeneratorImpl({kTpu, index}, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {}

  void set_current_seed(uint64_t seed) override { state_ = {seed, 0}; }
  uint64_t current_seed() const override { return state_.seed; }
  void set_offset(uint64_t offset) override { state_.offset = offset; }
  uint64_t get_offset() const override { return state_.offset; }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return state_.seed;
  }

  void set_state(const c10::TensorImpl &bytes) override {
    at::detail::check_rng_state(bytes);
    TORCH_CHECK(bytes.numel() == sizeof state_, "a tpu RNG state has ", sizeof state_,
                " bytes, not ", bytes.numel());
    std::memcpy(&state_, bytes.data(), sizeof state_);
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase bytes = at::detail::empty_cpu({sizeof state_}, c10::kByte);
    std::memcpy(bytes.mutable_data_ptr(), &state_, sizeof state_);
    return bytes.getIntrusivePtr();
  }

 private:
  GeneratorImpl *clone_impl() const override {
    auto *copy = new Generator(device().index());
    copy->state_ = state_;
    return copy;
  }

  struct State {
    uint64_t seed, offset;
  } state_ = {c10::default_rng_seed_val, 0};
};

// PyTorch may draw while the process exits, so they are never destroyed.
std::vector<at::Generator> *defaults = nullptr;

template <void (std::mutex::*action)()>
void for_each_mutex() {
  for (at::Generator &generator : *defaults) {
    (generator.mutex().*action)();
  }
}

}  // namespace

at::Generator new_generator(c10::DeviceIndex index) {
  return at::make_generator<Generator>(checked_index(index));
}

void register_default_generators(int count) {
  defaults = new std::vector<at::Generator>;
  for (int device = 0; device < count; device++) {
    defaults->push_back(new_generator(static_cast<c10::DeviceIndex>(device)));
    defaults->back().seed();
  }
  // A DataLoader's workers seed every device, whatever the parent's threads were doing at the fork.
  pthread_atfork(for_each_mutex<&std::mutex::lock>, for_each_mutex<&std::mutex::unlock>,
                 for_each_mutex<&std::mutex::unlock>);
}

const at::Generator &default_generator(c10::DeviceIndex index) {
  return (*defaults)[checked_index(index)];
}

uint64_t next_random_key(const std::optional<at::Generator> &given, c10::DeviceIndex index) {
  at::Generator generator = given && given->defined() ? *given : default_generator(index);
  TORCH_CHECK(generator.device().type() == kTpu,
              "Expected a 'tpu' device type for generator but found '", generator.device().type(),
              "'");
  const std::scoped_lock lock(generator.mutex());
  const uint64_t offset = generator.get_offset();
  generator.set_offset(offset + kOffsetStep);
  return hash_scramble(hash_scramble(generator.current_seed()) + offset);
}

void return_random_keys(c10::DeviceIndex index, int64_t count) {
  at::Generator generator = default_generator(index);
  const std::scoped_lock lock(generator.mutex());
  generator.set_offset(generator.get_offset() - kOffsetStep * count);
}

}  // namespace torch_tpu
