#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum { PLATFORM_CPU, PLATFORM_CUDA, PLATFORM_TPU } Platform;

// The processes of a job, each with one device. libtpu learns of them from its variables instead.
typedef struct {
  int rank, size;
  int own_device;  // Among this host's.
  // A store that all share. Both may be called from any thread, and return false on failure.
  bool (*put)(const char *key, size_t key_size, const char *value, size_t value_size);
  // Waits that long for the key. The value goes to free().
  bool (*get)(const char *key, size_t key_size, int milliseconds, char **out_value,
              size_t *out_size);
} Cluster;

typedef struct {
  int id;  // What the devices of all processes know it by.
  // Its chip's three in the slice, then its own on the chip. Zeros unless it is a TPU's.
  int coordinates[4];
} DevicePlace;
