// Which devices exist, which one is current, and starting the runtime at first use.
#pragma once

#include "binding/core.h"

namespace torch_tpu {

void register_device(int device_count, bool is_tpu);
// For when the runtime has started with that many.
void settle_device_count(int device_count);
int device_count();
// The index to hand to the core, where -1 means the current device. Starts the runtime.
int ready_device(c10::DeviceIndex index);
// The same index, without starting anything.
c10::DeviceIndex checked_index(c10::DeviceIndex index);

}  // namespace torch_tpu
