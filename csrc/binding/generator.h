// A generator is a seed and a count of the calls that have drawn from it.
#pragma once

#include <ATen/core/Generator.h>

namespace torch_tpu {

void register_default_generators(int count);
const at::Generator &default_generator(c10::DeviceIndex index);
at::Generator new_generator(c10::DeviceIndex index);
// Advances the given generator, or else the device's default one, and returns a key for one call.
uint64_t next_random_key(const std::optional<at::Generator> &given, c10::DeviceIndex index);
// Undoes the latest draws from a default generator.
void return_random_keys(c10::DeviceIndex index, int64_t count);

}  // namespace torch_tpu
