// Attention and its gradient, for the operators that are forms of it. Long sequences go tile by
// tile with a running softmax, so no array holds all the scores, and tiles that nothing sees are
// skipped.
#pragma once

#include "ops/lowering.h"

// Some neighbouring queries or keys. The last span of a sequence overlaps the one before it.
typedef struct {
  Ref start;      // NO_NODE if this is the whole sequence.
  Ref positions;  // int32.
  Ref is_new;     // Whether no earlier span had that position.
} Span;

typedef struct {
  Span rows, columns;
} Tile;

enum { MAX_SUMS = 7 };

typedef struct Attention Attention;

// Changes the scores. Its functions take and give [batch, heads, rows, columns] of a tile.
typedef struct {
  // For each of the keys, whether any of the queries may see it. Both are positions.
  Ref (*visible_keys)(const Attention *a, Ref queries, Ref keys);
  // Both may update `sums`, which pass from tile to tile.
  Ref (*modify)(const Attention *a, Tile tile, Ref scores, Ref *sums);
  Ref (*pull_back)(const Attention *a, Tile tile, Ref scores, Ref by_modified, Ref *sums);
  const void *context;
  Ref sums[MAX_SUMS];
  int sum_count;
} Modifier;

struct Attention {
  Lowering *l;
  Ref queries, keys, values;  // [batch, heads, length, width]. Query heads may share a key head.
  Ref scale;
  bool is_causal;
  // The rest may be absent.
  Ref bias;  // Added to the scores. It has their four axes, or a size of 1 in their place.
  Ref dropout, random_key;
  Modifier *modifier;
};

// The statistics are [batch, heads, length]. A query that sees no key has -inf as `largest`, and
// zeros as the rest.
typedef struct {
  Ref output, log_total, largest;
} Attended;

typedef struct {
  Ref queries, keys, values, bias;
} AttentionGradients;

// Unlike zeros_like, these are padded as `x` is even if they meet only its slices.
static inline Ref zeros_padded_like(Graph *g, Ref x) {
  return zero_unless(g, ir_constant(g, DTYPE_BOOL, number_integer(0)), x);
}

// The argument at `position`, or else one over the root of the queries' width.
Ref attention_scale(Lowering *l, Ref queries, int position);
// Laid out as the argument `queries` if it is as wide, which is all that the CPU's kernel takes.
void result_like_queries(Lowering *l, Ref output, int queries);

Attended attend(const Attention *a);
// With -inf for a query that sees no key, so that results over parts of the keys can be merged.
Ref attended_log_sum_exp(Graph *g, Attended attended);
// `forward` may have either form of `log_total`, and `incoming` none. Neither has `largest`.
AttentionGradients attend_backward(const Attention *a, Attended forward, Attended incoming,
                                   bool wants_bias);
