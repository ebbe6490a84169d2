// Running a plan, and raising what went wrong in it later.
#pragma once

#include "engine/value.h"

struct Plan;
// `values` are a segment's, by local number.
Status launch_plan(Device *device, const struct Plan *plan, Value *const *values,
                   const Number *scalars);
// Launches the whole tape, and raises what has failed so far, once. It waits only for a fault code.
Status device_check(Device *device);
// The same, and waits for everything. All three may pause.
Status device_synchronize(Device *device);
// storage_peek, under the lock. May pause.
Status device_peek(Device *device, Storage *storage, void *out_data, int32_t *out_fault);
// Likewise engine_wait_for_launches.
Status device_finish(Device *device);
