// Values are immutable arrays. A storage points at its current one, and a write swaps it.
#pragma once

#include "engine/engine.h"
#include "ir/padding.h"
#include "pjrt/plugin.h"

typedef struct Device Device;

typedef enum {
  VALUE_UNSET,     // Never written. Reads as zeros.
  VALUE_PENDING,   // An entry on the tape will produce it.
  VALUE_READY,     // In `buffer`, in `host`, or in both.
  VALUE_LOST,      // Its program failed with `failure`.
  VALUE_REVERTED,  // The write that would have produced it was cancelled, and `previous` stands.
} ValueState;

typedef struct Value {
  int32_t references;  // From storages and from the tape.
  ValueState state;
  DType dtype;
  // The segment that last saw it, its number there, and that segment's references to it.
  int32_t local, segment_references;
  uint64_t segment;
  // Of segments that wait to be launched: their references, and the layout that they will leave.
  int32_t waiting_references;
  const Padding *promised;
  uint64_t last_entry;   // The serial number of the latest entry to produce or read it.
  uint64_t last_flight;  // The number of the latest launch to do so.
  Buffer *buffer;
  int64_t buffer_bytes;
  Padding *padding;  // Of `buffer`. NULL for none.
  void *host;        // Dense.
  Status failure;
  struct Value *previous;
  Shape shape;  // Without axes of size 1. It is not flattened, since that is a copy on a TPU.
} Value;

struct Storage {
  Value *value;
  int device;
  int64_t bytes;
  uintptr_t address;
  int origin;
  bool is_stand_in;  // For an input of a capture.
  // Scratch for whoever holds this serial number, to tell the storages that it has met.
  uint64_t marked_by;
  int mark;
  Storage *newer, *older;  // Among the device's live ones.
  Storage *next_released;
};

// A launch frees a segment's values at once, which is more than malloc keeps at hand.
typedef struct {
  Value *items[256];
  size_t count;
} SpareValues;

// With one reference. NULL when memory runs out.
Value *value_new(Device *device, ValueState state, DType dtype, const Shape *shape);
void value_release(Device *device, Value *value);

static inline Value *value_retain(Value *value) {
  value->references++;
  return value;
}

int64_t array_bytes(DType dtype, const Shape *shape);
static inline int64_t value_bytes(const Value *value) {
  return array_bytes(value->dtype, &value->shape);
}

static inline const Padding *value_padding(const Value *value) {
  return value->padding ? value->padding : &no_padding;
}
// Once the waiting segments have been launched.
static inline const Padding *value_expected_padding(const Value *value) {
  return value->promised ? value->promised : value_padding(value);
}

void value_drop_buffer(Device *device, Value *value);
// Makes the value ready, with this buffer in place of any other. It owns the buffer even on error.
Status value_set_buffer(Device *device, Value *value, Buffer *buffer, const Padding *padding);

// Refuses a storage that the device could never hold.
Status storage_new(Device *device, ValueState state, DType dtype, const Shape *shape,
                   Storage **out_storage);
// Takes over the caller's reference to `value`.
void storage_set_value(Device *device, Storage *storage, Value *value);
Value *storage_value(Device *device, Storage *storage);
// Frees the storages that storage_release has enqueued.
void collect_released(Device *device);
