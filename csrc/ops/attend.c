#include "ops/attend.h"

#include <math.h>

#include "ir/loop.h"
#include "ops/attention_sizes.h"
#include "ops/matmul.h"
#include "ops/random_bits.h"
#include "ops/reduction.h"

// Query heads that share a key head get an axis of their own, so keys are never repeated.
enum { BATCH, KEY_HEAD, GROUP, ROW, COLUMN };
// The same axes in an array that has no such groups.
enum { BATCH_RANK = 2, LENGTH = 2, WIDTH = 3 };

// It is the same for a whole padding bucket, and divides that bucket's end, so tiles overlap
// little.
static int64_t span_size(int64_t length) {
  const int64_t usual = 512;
  int64_t step = length > 2 * usual ? usual / 2 : usual / 4;
  int64_t bucket = (length + step - 1) / step * step;
  return bucket < 4 * usual ? bucket / 2 : usual;
}

TileSize attention_tile(int64_t queries, int64_t keys) {
  bool is_long = queries > MOST_UNTILED_QUERIES && keys > MOST_UNTILED_KEYS;
  return is_long ? (TileSize){span_size(queries), span_size(keys)} : (TileSize){queries, keys};
}

Ref attention_scale(Lowering *l, Ref queries, int position) {
  Graph *g = l->g;
  DType wide = compute_dtype(ir_dtype(g, queries));
  return is_given(l, position)
             ? operand(l, position, wide)
             : ir_number(g, wide, number_real(1 / sqrt((double)ir_size(g, queries, WIDTH))));
}

void result_like_queries(Lowering *l, Ref output, int queries) {
  int last = ir_rank(l->g, output) - 1;
  if (ir_size(l->g, output, last) == ir_size(l->g, tensor(l, queries, FLOATS), last)) {
    result_like(l, output, queries);
  } else {
    result(l, output);
  }
}

static TileSize tile_size(const Attention *a) {
  return attention_tile(ir_size(a->l->g, a->queries, LENGTH), ir_size(a->l->g, a->keys, LENGTH));
}

static bool is_tiled(const Attention *a) {
  return tile_size(a).rows < ir_size(a->l->g, a->queries, LENGTH);
}

static Ref grouped(const Attention *a, Ref x) {
  Graph *g = a->l->g;
  Shape s = ir_shape(g, x);
  int64_t key_heads = s.sizes[1] == 1 ? 1 : MAX(ir_size(g, a->keys, 1), 1);
  return ir_reshape(g, x,
                    (Shape){5,
                            {s.sizes[0], key_heads, s.sizes[1] / key_heads, s.sizes[LENGTH],
                             s.rank > WIDTH ? s.sizes[WIDTH] : 1}});
}

// A `rank` of 3 drops the last axis.
static Ref ungrouped(Graph *g, Ref x, int rank) {
  Shape s = ir_shape(g, x);
  int64_t sizes[] = {s.sizes[BATCH], s.sizes[KEY_HEAD] * s.sizes[GROUP], s.sizes[ROW],
                     s.sizes[COLUMN]};
  return ir_reshape(g, x, shape_of(sizes, rank));
}

static Ref positions_of(Graph *g, Ref x) {
  return ir_iota(g, DTYPE_I32, (Shape){1, {ir_size(g, x, LENGTH)}}, 0);
}

// `y` itself, whose `axis` is then padded as the length of `x` is. A loop's slices would not tie
// the two. XLA folds this away.
static Ref as_long_as(Graph *g, Ref y, int axis, Ref x) {
  Ref marks = ir_reduce(g, IR_OR, is_nan(g, x), ~axis_set(LENGTH));
  Ref never = zero_unless(g, ir_like(g, marks, 0), marks);
  return zero_if(g, ir_broadcast(g, never, ir_shape(g, y), axis_set(axis)), y);
}

static Ref key_positions(const Attention *a) {
  return as_long_as(a->l->g, positions_of(a->l->g, a->keys), 0, a->keys);
}

static Ref length_of(Graph *g, Ref x) { return ir_count(g, DTYPE_I32, x, axis_set(LENGTH)); }

// Ending the last span with the sequence needs no copy of it, and never reads padding.
static Span span_from(Graph *g, Ref x, Ref first, int64_t size) {
  Ref start =
      ir_minimum(g, first, ir_subtract(g, length_of(g, x), ir_like(g, first, (double)size)));
  Ref offsets = ir_unpadded(g, ir_iota(g, DTYPE_I32, (Shape){1, {size}}, 0), axis_set(0));
  Ref positions = ir_add(g, start, offsets);
  return (Span){start, positions, ir_greater_equal(g, positions, first)};
}

static Tile whole_tile(const Attention *a) {
  Graph *g = a->l->g;
  return (Tile){{.positions = positions_of(g, a->queries)},
                {.positions = positions_of(g, a->keys)}};
}

// An axis of size 1 is the same for every span.
static Ref part_of(Graph *g, Ref x, int axis, Span span) {
  return span.start && ir_size(g, x, axis) > 1
             ? ir_slice(g, x, axis, span.start, ir_size(g, span.positions, 0), 1)
             : x;
}

static Ref with_part(Graph *g, Ref x, Ref part, int axis, Span span) {
  return span.start && ir_size(g, x, axis) > 1 ? ir_update(g, x, part, axis, span.start) : part;
}

// `total` is absent before the first part.
static Ref plus_part(Graph *g, Ref total, Ref part, int axis, Span span) {
  return total ? with_part(g, total, ir_add(g, part_of(g, total, axis, span), part), axis, span)
               : part;
}

static Ref steps_over(Graph *g, Ref x, int64_t size) {
  return int32_number(g, (ir_size(g, x, LENGTH) + size - 1) / size);
}

// Both loops carry the modifier's sums after their own state.
typedef struct {
  Loop loop;
  Span span;
  int count;
  Ref visible;
} Sweep;

static Sweep begin_sweep(const Attention *a, Ref steps, const Ref *initial, int count) {
  Ref state[MAX_LOOP_STATE + MAX_SUMS] = {0};
  int sum_count = a->modifier ? a->modifier->sum_count : 0;
  for (int i = 0; i < count + sum_count; i++) {
    state[i] = i < count ? initial[i] : a->modifier->sums[i - count];
  }
  Sweep sweep = {ir_loop_begin(a->l->g, steps, state, count + sum_count), .count = count};
  for (int i = 0; i < sum_count; i++) {
    a->modifier->sums[i] = sweep.loop.state[count + i];
  }
  return sweep;
}

// Replaces `state` with the final one.
static void end_sweep(const Attention *a, Sweep *sweep, Ref *state, Ref is_done) {
  Ref next[MAX_LOOP_STATE];
  for (int i = 0; i < sweep->loop.count; i++) {
    next[i] = i < sweep->count ? state[i] : a->modifier->sums[i - sweep->count];
  }
  ir_loop_end(a->l->g, &sweep->loop, next, is_done);
  for (int i = 0; i < sweep->loop.count; i++) {
    *(i < sweep->count ? &state[i] : &a->modifier->sums[i - sweep->count]) = sweep->loop.state[i];
  }
}

static Sweep begin_rows(const Attention *a, Ref *state, int count) {
  Graph *g = a->l->g;
  int64_t size = tile_size(a).rows;
  Sweep sweep = begin_sweep(a, steps_over(g, a->queries, size), state, count);
  sweep.span = span_from(g, a->queries, times(g, sweep.loop.step, (double)size), size);
  memcpy(state, sweep.loop.state, count * sizeof *state);
  return sweep;
}

static Ref visible_keys(const Attention *a, Span rows) {
  Graph *g = a->l->g;
  Ref keys = key_positions(a);
  if (a->modifier) {
    return a->modifier->visible_keys(a, rows.positions, keys);
  }
  if (a->bias) {
    Ref is_open = is(g, part_of(g, a->bias, LENGTH, rows), IR_NOT_EQUAL, -INFINITY);
    return ir_expand(g, ir_reduce(g, IR_OR, is_open, axes_below(WIDTH)), ir_shape(g, keys));
  }
  Ref end = ir_add(g, rows.start, ir_count(g, DTYPE_I32, rows.positions, axis_set(0)));
  return ir_less(g, keys, a->is_causal ? end : length_of(g, a->keys));
}

// The keys' length, if there is none.
static Ref next_visible(const Attention *a, Ref visible, Ref from) {
  Graph *g = a->l->g;
  Ref keys = positions_of(g, a->keys);
  Ref counts = ir_and(g, visible, ir_greater_equal(g, keys, from));
  return ir_reduce(g, IR_MINIMUM, ir_select(g, counts, keys, length_of(g, a->keys)), axis_set(0));
}

// Each span begins at a visible key. `state` has room for that position at its end.
static Sweep begin_columns(const Attention *a, Span rows, Ref *state, int count) {
  Graph *g = a->l->g;
  int64_t size = tile_size(a).columns;
  Ref visible = visible_keys(a, rows);
  state[count] = next_visible(a, visible, ir_like(g, rows.start, 0));
  Ref steps =
      zero_unless(g, ir_less(g, state[count], length_of(g, a->keys)), steps_over(g, a->keys, size));
  Sweep sweep = begin_sweep(a, steps, state, count + 1);
  sweep.visible = visible;
  sweep.span = span_from(g, a->keys, sweep.loop.state[count], size);
  memcpy(state, sweep.loop.state, count * sizeof *state);
  return sweep;
}

static void end_columns(const Attention *a, Sweep *sweep, Ref *state) {
  Graph *g = a->l->g;
  Ref end =
      ir_add(g, sweep->span.start, ir_like(g, sweep->span.start, (double)tile_size(a).columns));
  Ref next = state[sweep->count - 1] = next_visible(a, sweep->visible, end);
  end_sweep(a, sweep, state, ir_greater_equal(g, next, length_of(g, a->keys)));
}

static Ref masked(Graph *g, Ref is_visible, Ref scores) {
  return ir_select(g, is_visible, scores, ir_like(g, scores, -INFINITY));
}

// A tile's operands and scores.
typedef struct {
  Ref queries, keys, values;
  Ref scaled, scores;  // Before and after every change.
} Scored;

static Scored score(const Attention *a, Tile tile, Ref *sums) {
  Graph *g = a->l->g;
  Scored s = {part_of(g, grouped(a, a->queries), ROW, tile.rows),
              part_of(g, a->keys, LENGTH, tile.columns),
              part_of(g, a->values, LENGTH, tile.columns)};
  s.scaled = ir_multiply(g, contract(a->l, s.queries, COLUMN, s.keys, WIDTH, BATCH_RANK), a->scale);
  s.scores = s.scaled;
  if (a->modifier) {
    s.scores = grouped(a, a->modifier->modify(a, tile, ungrouped(g, s.scaled, 4), sums));
  }
  if (a->bias) {
    Ref bias = part_of(g, part_of(g, a->bias, LENGTH, tile.rows), WIDTH, tile.columns);
    s.scores = ir_add(g, s.scores, grouped(a, cast(g, bias, ir_dtype(g, s.scores))));
  }
  if (a->is_causal) {
    s.scores = masked(
        g, ir_less_equal(g, tile.columns.positions, as_column(g, tile.rows.positions)), s.scores);
  }
  s.scores = tile.columns.start ? masked(g, tile.columns.is_new, s.scores) : s.scores;
  return s;
}

// Each query and each key draws a word, and a score's bits are a hash of the two. A whole draw for
// every score would cost more than the products.
static Ref after_dropout(const Attention *a, Tile tile, Ref x) {
  enum { KEPT_BITS = 24 };
  Graph *g = a->l->g;
  if (!a->dropout) {
    return x;
  }
  Source by_query = {g, a->random_key, ir_shape_along(g, a->queries, axes_below(WIDTH))};
  Source by_key = source_next(by_query);
  by_key.shape = (Shape){1, {ir_size(g, a->keys, LENGTH)}};
  Ref query_words = grouped(a, as_long_as(g, random_word(by_query), LENGTH, a->queries));
  Ref key_words = as_long_as(g, random_word(by_key), 0, a->keys);
  Ref bits =
      ir_add(g, part_of(g, query_words, ROW, tile.rows), part_of(g, key_words, 0, tile.columns));
  bits = high_bits_scrambled(g, bits);
  bits = ir_convert(g, ir_shift_right(g, bits, ir_like(g, bits, 32 - KEPT_BITS)), DTYPE_I32);
  Ref is_kept =
      ir_greater_equal(g, bits, ir_convert(g, times(g, a->dropout, 1 << KEPT_BITS), DTYPE_I32));
  return zero_unless(g, is_kept,
                     ir_multiply(g, x, ir_divide(g, ir_like(g, x, 1), one_minus(g, a->dropout))));
}

// What some queries have gathered from the keys so far. Weights are relative to LARGEST.
enum { MIXED, TOTAL, LARGEST, PARTIAL_COUNT };

static Ref is_blind(Graph *g, Ref largest) { return is(g, largest, IR_EQUAL, -INFINITY); }

// `partial` is absent if the tile is the whole.
static void gather_tile(const Attention *a, Tile tile, Ref *partial) {
  Graph *g = a->l->g;
  Scored s = score(a, tile, a->modifier ? a->modifier->sums : NULL);
  Ref before = partial[LARGEST];
  Ref largest = ir_reduce_keeping(g, IR_MAXIMUM, s.scores, axis_set(COLUMN));
  partial[LARGEST] = before ? ir_maximum(g, before, largest) : largest;
  Ref base = zero_if(g, is_blind(g, partial[LARGEST]), partial[LARGEST]);
  Ref weights = ir_exp(g, ir_subtract(g, s.scores, base));
  Ref kept = cast(g, after_dropout(a, tile, weights), ir_dtype(g, s.values));
  Ref added[] = {[MIXED] = contract(a->l, kept, COLUMN, s.values, LENGTH, BATCH_RANK),
                 [TOTAL] = sum_over(g, weights, axis_set(COLUMN))};
  Ref fading = before ? ir_exp(g, ir_subtract(g, before, base)) : NO_NODE;
  for (size_t i = 0; i < COUNT_OF(added); i++) {
    partial[i] = before ? ir_add(g, added[i], ir_multiply(g, partial[i], fading)) : added[i];
  }
}

// Turns MIXED into the output, and TOTAL into its logarithm.
static void normalize(const Attention *a, Ref *partial) {
  Graph *g = a->l->g;
  Ref blind = is_blind(g, partial[LARGEST]);
  Ref total = constant_if(g, blind, 1, partial[TOTAL]);
  partial[MIXED] = cast(g, ir_divide(g, partial[MIXED], total), ir_dtype(g, a->queries));
  partial[TOTAL] = ir_add(g, zero_if(g, blind, partial[LARGEST]), ir_log(g, total));
}

static void start_partial(const Attention *a, int64_t rows, DType mixed, Ref *out_partial) {
  Graph *g = a->l->g;
  Shape shape = ir_shape(g, grouped(a, a->queries));
  shape.sizes[ROW] = rows;
  shape.sizes[COLUMN] = ir_size(g, a->values, WIDTH);
  out_partial[MIXED] = ir_zeros(g, mixed, shape);
  shape.sizes[COLUMN] = 1;
  out_partial[TOTAL] = ir_zeros(g, ir_dtype(g, a->scale), shape);
  out_partial[LARGEST] = ir_expand(g, ir_like(g, a->scale, -INFINITY), shape);
}

Attended attend(const Attention *a) {
  Graph *g = a->l->g;
  Ref all[PARTIAL_COUNT] = {0};
  if (is_tiled(a)) {
    start_partial(a, ir_size(g, a->queries, LENGTH), ir_dtype(g, a->queries), all);
    for (int i = 0; i < PARTIAL_COUNT; i++) {
      all[i] = as_long_as(g, all[i], ROW, a->queries);
    }
    Sweep rows = begin_rows(a, all, PARTIAL_COUNT);
    Ref partial[PARTIAL_COUNT + 1];
    start_partial(a, tile_size(a).rows, ir_dtype(g, a->scale), partial);
    Sweep columns = begin_columns(a, rows.span, partial, PARTIAL_COUNT);
    gather_tile(a, (Tile){rows.span, columns.span}, partial);
    end_columns(a, &columns, partial);
    normalize(a, partial);
    for (int i = 0; i < PARTIAL_COUNT; i++) {
      all[i] = with_part(g, all[i], partial[i], ROW, rows.span);
    }
    end_sweep(a, &rows, all, NO_NODE);
  } else {
    gather_tile(a, whole_tile(a), all);
    normalize(a, all);
  }
  return (Attended){ungrouped(g, all[MIXED], 4), ungrouped(g, all[TOTAL], 3),
                    ungrouped(g, all[LARGEST], 3)};
}

Ref attended_log_sum_exp(Graph *g, Attended attended) {
  return ir_select(g, is_blind(g, attended.largest), attended.largest, attended.log_total);
}

// Sums over the rows of every query head in a group.
static Ref over_queries(Lowering *l, Ref weights, Ref x) {
  Ref sides[] = {weights, x};
  for (size_t i = 0; i < COUNT_OF(sides); i++) {
    Shape s = ir_shape(l->g, sides[i]);
    Shape merged = {
        4, {s.sizes[BATCH], s.sizes[KEY_HEAD], s.sizes[GROUP] * s.sizes[ROW], s.sizes[COLUMN]}};
    sides[i] = ir_reshape(l->g, sides[i], merged);
  }
  return contract(l, sides[0], LENGTH, sides[1], LENGTH, BATCH_RANK);
}

// Of the queries and the bias, a tile has only its own rows.
enum { BY_QUERIES, BY_KEYS, BY_VALUES, BY_BIAS, GRADIENT_COUNT };

// All are grouped.
typedef struct {
  Ref incoming, log_total;
  Ref average;  // Of the gradient by a row's weights.
  bool wants_bias;
} Backward;

static void add_gradients(const Attention *a, const Backward *b, Tile tile, Ref *sums) {
  Lowering *l = a->l;
  Graph *g = l->g;
  Ref unused[MAX_SUMS] = {0};
  if (a->modifier) {
    memcpy(unused, a->modifier->sums, sizeof unused);
  }
  Scored s = score(a, tile, unused);
  DType dtype = ir_dtype(g, s.queries);
  Ref scores = tile.rows.start ? masked(g, as_column(g, tile.rows.is_new), s.scores) : s.scores;
  Ref weights = ir_exp(g, ir_subtract(g, scores, part_of(g, b->log_total, ROW, tile.rows)));
  Ref incoming = part_of(g, b->incoming, ROW, tile.rows);
  Ref by_weight =
      after_dropout(a, tile, contract(l, incoming, COLUMN, s.values, WIDTH, BATCH_RANK));
  Ref by_score =
      ir_multiply(g, weights, ir_subtract(g, by_weight, part_of(g, b->average, ROW, tile.rows)));
  if (b->wants_bias) {
    AxisSet shared = 0;
    for (int axis = 0; axis <= WIDTH; axis++) {
      shared |= ir_size(g, a->bias, axis) == 1 ? axis_set(axis) : 0;
    }
    sums[BY_BIAS] = plus_part(g, sums[BY_BIAS], sum_over(g, ungrouped(g, by_score, 4), shared),
                              WIDTH, tile.columns);
  }
  if (a->modifier) {
    by_score = grouped(a, a->modifier->pull_back(a, tile, ungrouped(g, s.scaled, 4),
                                                 ungrouped(g, by_score, 4), a->modifier->sums));
  }
  by_score = cast(g, by_score, dtype);
  Ref kept = cast(g, after_dropout(a, tile, weights), dtype);
  sums[BY_QUERIES] =
      plus_part(g, sums[BY_QUERIES], contract(l, by_score, COLUMN, s.keys, LENGTH, BATCH_RANK), ROW,
                (Span){0});
  sums[BY_KEYS] =
      plus_part(g, sums[BY_KEYS], over_queries(l, by_score, s.queries), LENGTH, tile.columns);
  sums[BY_VALUES] =
      plus_part(g, sums[BY_VALUES], over_queries(l, kept, incoming), LENGTH, tile.columns);
}

static void add_gradients_by_tile(const Attention *a, const Backward *b, Ref *out_sums) {
  Graph *g = a->l->g;
  Ref *all = out_sums;
  int count = b->wants_bias ? GRADIENT_COUNT : BY_BIAS;
  Ref inputs[] = {grouped(a, a->queries), a->keys, a->values, a->bias};
  for (int i = 0; i < count; i++) {
    all[i] = zeros_padded_like(g, cast(g, inputs[i], ir_dtype(g, a->scale)));
  }
  Sweep rows = begin_rows(a, all, count);
  Ref own[GRADIENT_COUNT + 1] = {
      part_of(g, all[BY_QUERIES], ROW, rows.span), all[BY_KEYS], all[BY_VALUES],
      b->wants_bias ? part_of(g, all[BY_BIAS], LENGTH, rows.span) : NO_NODE};
  Sweep columns = begin_columns(a, rows.span, own, count);
  add_gradients(a, b, (Tile){rows.span, columns.span}, own);
  end_columns(a, &columns, own);
  all[BY_QUERIES] = with_part(g, all[BY_QUERIES], own[BY_QUERIES], ROW, rows.span);
  all[BY_KEYS] = own[BY_KEYS];
  all[BY_VALUES] = own[BY_VALUES];
  if (b->wants_bias) {
    all[BY_BIAS] = with_part(g, all[BY_BIAS], own[BY_BIAS], LENGTH, rows.span);
  }
  end_sweep(a, &rows, all, NO_NODE);
}

AttentionGradients attend_backward(const Attention *a, Attended forward, Attended incoming,
                                   bool wants_bias) {
  Graph *g = a->l->g;
  Ref log_total = zero_if(g, is_blind(g, forward.log_total), forward.log_total);
  Backward b = {grouped(a, incoming.output), grouped(a, log_total), .wants_bias = wants_bias};
  b.average =
      sum_over(g, ir_multiply(g, widen(g, b.incoming), widen(g, grouped(a, forward.output))),
               axis_set(COLUMN));
  if (incoming.log_total) {
    b.average = ir_subtract(g, b.average, grouped(a, incoming.log_total));
  }
  Ref sums[GRADIENT_COUNT] = {0};
  if (is_tiled(a)) {
    add_gradients_by_tile(a, &b, sums);
  } else {
    add_gradients(a, &b, whole_tile(a), sums);
  }
  DType dtype = ir_dtype(g, a->queries);
  return (AttentionGradients){
      cast(g, ir_multiply(g, ungrouped(g, sums[BY_QUERIES], 4), a->scale), dtype),
      cast(g, ir_multiply(g, sums[BY_KEYS], a->scale), dtype), cast(g, sums[BY_VALUES], dtype),
      wants_bias ? cast(g, sums[BY_BIAS], ir_dtype(g, a->bias)) : NO_NODE};
}
