#include "engine/value.h"

#include "engine/device.h"

int64_t array_bytes(DType dtype, const Shape *shape) {
  int64_t bytes;
  return __builtin_mul_overflow(shape_elements(shape), dtype_bytes(dtype), &bytes) ? INT64_MAX
                                                                                   : bytes;
}

Value *value_new(Device *device, ValueState state, DType dtype, const Shape *shape) {
  SpareValues *spare = &device->spare_values;
  Value *value = spare->count ? spare->items[--spare->count] : malloc(sizeof *value);
  if (value) {
    memset(value, 0, offsetof(Value, shape));
    value->references = 1;
    value->state = state;
    value->dtype = dtype;
    value->shape = *shape;
  }
  return value;
}

void value_drop_buffer(Device *device, Value *value) {
  if (value->buffer) {
    flights_retire(device, value->buffer, value->last_flight);
    engine_count(COUNTER_LIVE_BUFFERS, -1);
    device_count_memory(device, -value->buffer_bytes);
    free(value->padding);
    value->buffer = NULL;
    value->padding = NULL;
  }
}

void value_release(Device *device, Value *value) {
  while (value && --value->references == 0) {
    Value *previous = value->previous;
    value_drop_buffer(device, value);
    if (value->host) {
      staging_forget(device, value);
      free(value->host);
    }
    if (value->failure) {
      status_free(value->failure);
    }
    SpareValues *spare = &device->spare_values;
    if (spare->count < COUNT_OF(spare->items)) {
      spare->items[spare->count++] = value;
    } else {
      free(value);
    }
    value = previous;
  }
}

Status value_set_buffer(Device *device, Value *value, Buffer *buffer, const Padding *padding) {
  Padding *kept = padding->count ? malloc(sizeof *kept) : NULL;
  if (padding->count && !kept) {
    plugin_free_buffer(device->plugin, buffer);
    return STATUS_NO_HOST_MEMORY;
  }
  if (kept) {
    *kept = *padding;
  }
  value_drop_buffer(device, value);
  Shape shape = padding_buffer_shape(padding, &value->shape);
  value->state = VALUE_READY;
  value->buffer = buffer;
  value->padding = kept;
  value->buffer_bytes = array_bytes(value->dtype, &shape);
  engine_count(COUNTER_LIVE_BUFFERS, 1);
  device_count_memory(device, value->buffer_bytes);
  return NULL;
}

// Each device has a span of its own, far above what a process can map.
static uintptr_t reserve_address(Device *device, int64_t bytes) {
  enum { ALIGNMENT = 256, SPAN_BITS = 56 };
  uint64_t offset = device->addresses_used % (UINT64_C(1) << SPAN_BITS);
  device->addresses_used += (bytes / ALIGNMENT + 1) * ALIGNMENT;
  return bytes ? (uint64_t)(device->index + 2) << SPAN_BITS | offset : 0;
}

Status storage_new(Device *device, ValueState state, DType dtype, const Shape *shape,
                   Storage **out_storage) {
  int64_t bytes = array_bytes(dtype, shape);
  if (bytes > device->memory.limit) {
    return device_out_of_memory(device, "a tensor", bytes);
  }
  Storage *storage = malloc(sizeof *storage);
  Value *value = storage ? value_new(device, bytes ? state : VALUE_UNSET, dtype, shape) : NULL;
  if (!value) {
    free(storage);
    return STATUS_NO_HOST_MEMORY;
  }
  *storage = (Storage){.value = value,
                       .device = device->index,
                       .bytes = bytes,
                       .address = reserve_address(device, bytes),
                       .origin = journal_origin(),
                       .older = device->newest_storage};
  if (storage->older) {
    storage->older->newer = storage;
  }
  device->newest_storage = storage;
  *out_storage = storage;
  return NULL;
}

void storage_set_value(Device *device, Storage *storage, Value *value) {
  value_release(device, storage->value);
  storage->value = value;
}

Value *storage_value(Device *device, Storage *storage) {
  while (storage->value->state == VALUE_REVERTED) {
    storage_set_value(device, storage, value_retain(storage->value->previous));
  }
  return storage->value;
}

void collect_released(Device *device) {
  if (!atomic_load_explicit(&device->released, memory_order_relaxed)) {
    return;
  }
  for (Storage *storage = atomic_exchange(&device->released, NULL), *next; storage;
       storage = next) {
    next = storage->next_released;
    const Value *value = storage->value;
    if ((value->state == VALUE_READY || value->promised) &&
        value->references > value->waiting_references + 1) {
      device->tape.held_bytes += storage->bytes;
    } else if (value->state == VALUE_READY && value->waiting_references) {
      device->tape.held_by_segments += storage->bytes;
    }
    value_release(device, storage->value);
    *(storage->newer ? &storage->newer->older : &device->newest_storage) = storage->older;
    if (storage->older) {
      storage->older->newer = storage->newer;
    }
    free(storage);
  }
}
