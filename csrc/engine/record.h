#pragma once

#include "engine/value.h"

// engine_record, under the device's lock. After an error the caller releases the outcome.
Status record_call(Device *device, const Call *call, Outcome *out_outcome);
