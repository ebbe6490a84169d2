// When attention goes tile by tile. Each bound is the end of a padding bucket, so that no bucket
// needs both forms.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MOST_UNTILED_QUERIES = 512, MOST_UNTILED_KEYS = 896 };

typedef struct {
  int64_t rows, columns;
} TileSize;

// The lengths themselves, if they are not tiled.
TileSize attention_tile(int64_t queries, int64_t keys);
