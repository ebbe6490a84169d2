#include "engine/transfer.h"

#include "engine/device.h"
#include "pjrt/host.h"

enum {
  MAX_STAGED_BYTES = 32 << 20,
  // Small integer arrays are token ids, labels and masks. Their host copy stays, to check indices
  // at the call and to pad them anew without a program.
  MAX_KEPT_BYTES = 256 << 10,
};

void staging_forget(Device *device, const Value *value) {
  Staging *staging = &device->staging;
  for (int i = 0; i < staging->count; i++) {
    if (staging->values[i] == value) {
      staging->bytes -= value_bytes(value);
      device_count_memory(device, -value_bytes(value));
      staging->count--;
      memmove((void *)&staging->values[i], (void *)&staging->values[i + 1],
              (staging->count - i) * sizeof(Value *));
      return;
    }
  }
}

bool keeps_host_copy(const Value *value) {
  return dtype_in(value->dtype, BITS) && value_bytes(value) <= MAX_KEPT_BYTES;
}

Status value_upload(Device *device, Value *value, const Padding *padding) {
  Shape shape = padding_buffer_shape(padding, &value->shape);
  int64_t bytes = array_bytes(value->dtype, &shape);
  // The buffer replaces a staged copy or an older buffer, which has been counted.
  int64_t added = bytes - value_bytes(value);
  TRY(added ? device_check_room(device, "a tensor", added) : NULL);
  bool copies = padding->count || keeps_host_copy(value);
  void *data = copies ? host_allocate(bytes) : value->host;
  if (!data) {
    return STATUS_NO_HOST_MEMORY;
  }
  if (padding->count) {
    padding_spread(padding, dtype_bytes(value->dtype), value->host, memset(data, 0, bytes));
  } else if (copies) {
    memcpy(data, value->host, bytes);
  }
  Buffer *buffer;
  Status status = plugin_adopt(device->plugin, device->index, value->dtype, &shape, data, &buffer);
  if (status) {
    free(copies ? data : NULL);
    return status;
  }
  staging_forget(device, value);
  if (!keeps_host_copy(value)) {
    free(copies ? value->host : NULL);
    value->host = NULL;
  }
  return value_set_buffer(device, value, buffer, padding);
}

static Status send_oldest(Device *device) {
  Value *oldest = device->staging.values[0];
  return value_upload(device, oldest, value_expected_padding(oldest));
}

static bool is_staged(const Value *value) { return value_bytes(value) <= MAX_STAGED_BYTES; }

static Status make_room(Device *device, const Value *value) {
  Staging *staging = &device->staging;
  int64_t bytes = value_bytes(value);
  while (is_staged(value) &&
         (staging->count == MAX_STAGED || staging->bytes + bytes > MAX_STAGED_BYTES)) {
    TRY(send_oldest(device));
  }
  return device_check_room(device, "a tensor", bytes);
}

static Status take_host_copy(Device *device, Value *value, void *data) {
  Staging *staging = &device->staging;
  value->host = data;
  if (!is_staged(value)) {
    return value_upload(device, value, &no_padding);
  }
  value->state = VALUE_READY;
  staging->values[staging->count++] = value;
  staging->bytes += value_bytes(value);
  device_count_memory(device, value_bytes(value));
  return NULL;
}

Status value_receive(Device *device, Value *value, const void *data) {
  TRY(make_room(device, value));
  if (!is_staged(value) && device->platform != PLATFORM_CPU) {
    Buffer *buffer;
    TRY(plugin_upload(device->plugin, device->index, value->dtype, &value->shape, data, &buffer));
    return value_set_buffer(device, value, buffer, &no_padding);
  }
  void *copy = host_allocate(value_bytes(value));
  return copy ? take_host_copy(device, value, memcpy(copy, data, value_bytes(value)))
              : STATUS_NO_HOST_MEMORY;
}

Status value_adopt(Device *device, Value *value, void **data) {
  TRY(make_room(device, value));
  void *taken = *data;
  *data = NULL;
  return take_host_copy(device, value, taken);
}

Status value_download(Device *device, const Value *value, void *out_data) {
  if (value->state == VALUE_LOST) {
    return status_copy(value->failure);
  }
  if (value_bytes(value) == 0) {
    return NULL;
  }
  if (value->state == VALUE_UNSET) {
    memset(out_data, 0, value_bytes(value));
    return NULL;
  }
  if (value->host) {
    memcpy(out_data, value->host, value_bytes(value));
    return NULL;
  }
  void *received = value->padding ? malloc(value->buffer_bytes) : out_data;
  if (!received) {
    return STATUS_NO_HOST_MEMORY;
  }
  Status status = plugin_download(device->plugin, value->buffer, value->shape.rank, received,
                                  value->buffer_bytes);
  if (value->padding) {
    if (!status) {
      padding_strip(value->padding, dtype_bytes(value->dtype), received, out_data);
    }
    free(received);
  }
  return status;
}

static Status copy_through_host(Device *device, Storage *storage, Value *target) {
  if (storage->value->state == VALUE_PENDING) {
    TRY(device_synchronize(device));
  }
  void *bytes = malloc(storage->bytes);
  Status status =
      bytes ? value_download(device, storage_value(device, storage), bytes) : STATUS_NO_HOST_MEMORY;
  status = status ? status : value_receive(device, target, bytes);
  free(bytes);
  return status;
}

Status storage_retype(Device *device, const Argument *tensor) {
  Storage *storage = tensor->storage;
  if (storage->bytes % dtype_bytes(tensor->dtype)) {
    return status_new(STATUS_DECLINED, "a storage ends in part of an element");
  }
  int64_t elements = storage->bytes / dtype_bytes(tensor->dtype);
  Shape view = shape_of(tensor->sizes, tensor->count);
  Shape shape = shape_elements(&view) == elements ? shape_in_memory(&view, tensor->strides)
                                                  : (Shape){elements != 1, {elements}};
  Value *retyped = value_new(device, VALUE_UNSET, tensor->dtype, &shape);
  if (!retyped) {
    return STATUS_NO_HOST_MEMORY;
  }
  Status status =
      storage->value->state == VALUE_UNSET ? NULL : copy_through_host(device, storage, retyped);
  if (status) {
    value_release(device, retyped);
  } else {
    storage_set_value(device, storage, retyped);
  }
  return status;
}
