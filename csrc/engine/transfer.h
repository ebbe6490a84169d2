// Copies between the host and the device.
#pragma once

#include "engine/value.h"

enum { MAX_STAGED = 16 };

// The latest uploads wait on the host for their first use, which tells how to pad them. Padding
// them on the device would take a program for each exact size.
typedef struct {
  Value *values[MAX_STAGED];  // Oldest first.
  int count;
  int64_t bytes;
} Staging;

void staging_forget(Device *device, const Value *value);

// Fills an unset value from dense data.
Status value_receive(Device *device, Value *value, const void *data);
// The same, but it takes over `*data`, which came from host_allocate, by setting it to NULL.
Status value_adopt(Device *device, Value *value, void **data);
bool keeps_host_copy(const Value *value);
// Makes the buffer from the host copy.
Status value_upload(Device *device, Value *value, const Padding *padding);
// Writes a value that is not pending, densely.
Status value_download(Device *device, const Value *value, void *out_data);
// Gives the tensor's storage a value with the same bytes and the tensor's dtype.
Status storage_retype(Device *device, const Argument *tensor);
