// Attention for a ragged batch of prefills and decodes, over a cache that is kept in pages. One
// loop takes a tile of one sequence's queries at a time, and an inner one the pages that they can
// see, so the work follows the tokens in use. The arguments are those of JAX's ragged paged
// attention.
//
// Storing the new tokens is a row of its own. A write is skipped after a late error, and attention
// in the same fragment would read a second copy of the cache, in which it was not.
#include <float.h>
#include <math.h>

#include "ir/loop.h"
#include "ops/matmul.h"

enum { CACHE, LENGTHS, PAGES, STARTS, TOKENS };
enum { KEYS = TOKENS, VALUES };
enum { QUERIES = TOKENS, SCALE, WINDOW, SOFT_CAP };
// The axes of a tile's scores. Its rows are tokens x the query heads that share a key head.
enum { HEAD, ROW, COLUMN };
enum { DECODE_KEYS = 64, PREFILL_KEYS = 128, PREFILL_TOKENS = 64, LONGEST = INT32_MAX / 2 };
// So few are taken one by one, which spares the compiler a second pair of loops.
enum { FEW_TOKENS = 4 };
// With so few rows, sums of products beat a matrix unit, which must first rearrange the keys.
enum { FEW_ROWS = 4, LANES = 8 };

typedef struct {
  Lowering *l;
  Ref tokens;  // The queries, or the keys to store.
  Ref cache;   // [pages, page size, key heads x 2, width], with each head's key before its value.
  Ref lengths, pages, starts, ends, counts;  // By sequence. `counts` is of the new tokens.
} Batch;

// The queries that one step of the outer loop takes.
typedef struct {
  Ref sequence, first_token, end_token;
  Ref queries;    // [key heads, rows, width]
  Ref positions;  // [rows, 1], in the sequence.
  Ref first_key, end_key;
} Tile;

static Ref counting(Graph *g, int64_t size) { return ir_iota(g, DTYPE_I32, (Shape){1, {size}}, 0); }

static Ref pairs(Graph *g, Ref first, Ref second, int axis) {
  Ref parts[] = {ir_unsqueeze(g, first, axis), ir_unsqueeze(g, second, axis)};
  return ir_concatenate(g, parts, 2, axis);
}

static Ref divide_up(Graph *g, Ref x, int64_t divisor) {
  return ir_divide(g, ir_add(g, x, int32_constant(g, divisor - 1)), int32_constant(g, divisor));
}

// How many of the ascending `ends` each of `positions` has reached.
static Ref ends_passed(Graph *g, Ref ends, Ref positions) {
  int rank = ir_rank(g, positions);
  Ref passed = ir_less_equal(g, ends, ir_unsqueeze(g, positions, rank));
  return ir_reduce(g, IR_ADD, ir_convert(g, passed, DTYPE_I32), axis_set(rank));
}

// XLA's CPU backend widens a whole bfloat16 array to touch a part of it, so a cache may hold the
// bits as integers.
static Ref with_bits_as(Graph *g, Ref x, DType dtype) {
  return ir_dtype(g, x) == dtype ? x : ir_bitcast(g, x, dtype);
}

// [keys, key heads, 2, width]. A slice is read in place, where a gather would be copied.
static Ref read_pages(const Batch *b, Ref table, Ref first, int64_t count) {
  Graph *g = b->l->g;
  Ref read = count == 1
                 ? item_at(g, b->cache, item_at(g, table, first))
                 : items_at(g, b->cache, items_at(g, table, ir_add(g, first, counting(g, count))));
  Shape cache = ir_shape(g, b->cache);
  return ir_reshape(g, with_bits_as(g, read, ir_dtype(g, b->tokens)),
                    (Shape){4, {count * cache.sizes[1], cache.sizes[2] / 2, 2, cache.sizes[3]}});
}

static Ref in_lanes(Graph *g, Ref x, int axis) {
  Shape shape = ir_shape(g, ir_unsqueeze(g, x, axis + 1));
  shape.sizes[axis + 1] = shape.sizes[axis] % LANES ? 1 : LANES;
  shape.sizes[axis] /= shape.sizes[axis + 1];
  return ir_reshape(g, x, shape);
}

static Ref sum_along(Graph *g, Ref x, int axis) {
  Ref folded = ir_size(g, x, axis) % IR_FOLDS ? x : ir_fold(g, IR_ADD, x, axis);
  return ir_reduce(g, IR_ADD, folded, axis_set(axis));
}

// The keys or the values of what read_pages gave.
static Ref half_of(Graph *g, Ref both, int half) {
  return item_at(g, ir_move_axis(g, both, 2, 0), int32_constant(g, half));
}

// [heads, rows, width] times the keys.
static Ref match_keys(Lowering *l, Ref queries, Ref both) {
  Graph *g = l->g;
  if (ir_size(g, queries, ROW) > FEW_ROWS) {
    return contract(l, queries, COLUMN, ir_move_axis(g, half_of(g, both, 0), 1, 0), 2, 1);
  }
  // Multiplying the values too reads the page in order, which a processor does sooner than its
  // half. XLA's CPU backend writes out the terms of one long sum, but not those of two short ones.
  Ref terms = ir_multiply(g, in_lanes(g, ir_unsqueeze(g, widen(g, queries), 1), 3),
                          in_lanes(g, ir_unsqueeze(g, widen(g, both), 3), 4));
  Ref sums = ir_reduce(g, IR_ADD, terms, axis_set(4) | axis_set(5));
  return ir_move_axis(g, half_of(g, sums, 0), 0, COLUMN);
}

// [heads, rows, keys] times [keys, heads, width].
static Ref mix_values(Lowering *l, Ref weights, Ref values) {
  Graph *g = l->g;
  if (ir_size(g, weights, ROW) > FEW_ROWS) {
    return contract(l, weights, COLUMN, ir_move_axis(g, values, 1, 0), 1, 1);
  }
  Ref spread = ir_unsqueeze(g, ir_move_axis(g, widen(g, weights), COLUMN, 0), 3);
  Ref terms =
      ir_multiply(g, in_lanes(g, spread, 0), in_lanes(g, ir_unsqueeze(g, widen(g, values), 2), 0));
  return sum_along(g, ir_reduce(g, IR_ADD, terms, axis_set(1)), 0);
}

static Ref scores_of(Lowering *l, Ref queries, Ref both, Ref distance) {
  Graph *g = l->g;
  Ref scores = match_keys(l, queries, both);
  scores = ir_multiply(g, scores, operand(l, SCALE, DTYPE_F32));
  if (is_given(l, SOFT_CAP)) {
    Ref cap = operand(l, SOFT_CAP, DTYPE_F32);
    scores = ir_multiply(g, cap, ir_tanh(g, ir_divide(g, scores, cap)));
  }
  Ref visible = is(g, distance, IR_GREATER_EQUAL, 0);
  if (is_given(l, WINDOW)) {
    visible = ir_and(g, visible, ir_less(g, distance, int32_constant(g, integer(l, WINDOW))));
  }
  return ir_select(g, visible, scores, ir_like(g, scores, -INFINITY));
}

// A running softmax over the tile's keys, about `keys_a_step` at a time.
static Ref attend(const Batch *b, const Tile *t, int64_t keys_a_step) {
  // What is carried unchanged is broadcast within the loop, where that costs nothing.
  enum { LARGEST, TOTAL, MIXED, OWN_QUERIES, POSITIONS, STATE_COUNT };
  Graph *g = b->l->g;
  int64_t page_size = ir_size(g, b->cache, 1);
  int64_t page_count = MAX(MIN(keys_a_step / page_size, ir_size(g, b->pages, 1)), 1);
  Ref first_page = ir_divide(g, t->first_key, int32_constant(g, page_size));
  Ref pages_left = ir_subtract(g, divide_up(g, t->end_key, page_size), first_page);
  Shape shape = ir_shape(g, t->queries);
  Ref zeros = ir_zeros(g, DTYPE_F32, (Shape){3, {shape.sizes[HEAD], shape.sizes[ROW], 1}});
  Ref initial[] = {plus(g, zeros, -FLT_MAX), zeros, ir_zeros(g, DTYPE_F32, shape), t->queries,
                   t->positions};
  Ref table = item_at(g, b->pages, t->sequence);
  Loop loop = ir_loop_begin(g, divide_up(g, pages_left, page_count), initial, STATE_COUNT);

  Ref page = ir_add(g, first_page, times(g, loop.step, (double)page_count));
  Ref both = read_pages(b, table, page, page_count);
  Ref positions = ir_add(g, times(g, page, (double)page_size), counting(g, page_count * page_size));
  Ref scores = scores_of(b->l, loop.state[OWN_QUERIES], both,
                         ir_subtract(g, loop.state[POSITIONS], positions));
  // The rest of a page holds what other requests left, and zero times NaN is NaN.
  Ref is_own =
      ir_and(g, ir_less_equal(g, t->first_key, positions), ir_less(g, positions, t->end_key));
  Ref values = half_of(g, both, 1);
  values = zero_unless(g, ir_broadcast(g, is_own, ir_shape(g, values), axis_set(0)), values);

  Ref largest = ir_maximum(
      g, loop.state[LARGEST],
      ir_reduce_keeping(g, IR_MAXIMUM, ir_fold(g, IR_MAXIMUM, scores, COLUMN), axis_set(COLUMN)));
  Ref decay = ir_exp(g, ir_subtract(g, loop.state[LARGEST], largest));
  Ref weights = ir_exp(g, ir_subtract(g, scores, largest));
  Ref mixed = mix_values(b->l, cast(g, weights, ir_dtype(g, values)), values);
  Ref next[] = {largest,
                ir_add(g, ir_multiply(g, loop.state[TOTAL], decay),
                       ir_unsqueeze(g, sum_along(g, weights, COLUMN), COLUMN)),
                ir_add(g, ir_multiply(g, loop.state[MIXED], decay), mixed), loop.state[OWN_QUERIES],
                loop.state[POSITIONS]};
  ir_loop_end(g, &loop, next, NO_NODE);
  return ir_divide(g, loop.state[MIXED], loop.state[TOTAL]);
}

// The first tile of a chosen sequence from token `next` on.
static Tile tile_from(const Batch *b, Ref is_chosen, Ref next, int64_t size) {
  Graph *g = b->l->g;
  int64_t sequences = ir_size(g, b->ends, 0);
  Ref candidates = ir_select(g, ir_and(g, is_chosen, ir_less(g, next, b->ends)),
                             counting(g, sequences), int32_constant(g, sequences - 1));
  Tile t = {.sequence = ir_reduce(g, IR_MINIMUM, candidates, axis_set(0))};
  Ref length = item_at(g, b->lengths, t.sequence);
  Ref end = item_at(g, b->ends, t.sequence);
  t.first_token = ir_maximum(g, item_at(g, b->starts, t.sequence), next);
  t.end_token = ir_minimum(g, ir_add(g, t.first_token, int32_constant(g, size)), end);
  Ref position = ir_subtract(g, length, ir_subtract(g, end, t.first_token));
  t.end_key = ir_minimum(g, ir_add(g, position, int32_constant(g, size)), length);
  t.first_key = int32_constant(g, 0);
  if (is_given(b->l, WINDOW)) {
    Ref earliest = ir_subtract(g, position, int32_constant(g, integer(b->l, WINDOW) - 1));
    t.first_key = ir_maximum(g, t.first_key, earliest);
  }
  Shape q = ir_shape(g, b->tokens);
  int64_t rows = size * q.sizes[2];
  t.queries = ir_move_axis(g, ir_slice(g, b->tokens, 0, t.first_token, size, 1), 1, 0);
  t.queries = ir_reshape(g, t.queries, (Shape){3, {q.sizes[1], rows, q.sizes[3]}});
  Ref tokens = ir_iota(g, DTYPE_I32, (Shape){2, {size, q.sizes[2]}}, 0);
  t.positions = ir_add(g, position, ir_reshape(g, tokens, (Shape){2, {rows, 1}}));
  return t;
}

// Writes the chosen sequences' results, `size` tokens at a time and in order. A sequence's last
// tile leaves zeros past its end.
static Ref attend_by_tiles(const Batch *b, Ref is_chosen, int64_t size, int64_t keys, Ref output) {
  Graph *g = b->l->g;
  enum { OUTPUT, NEXT_TOKEN, STATE_COUNT };
  Ref last_end = ir_reduce(g, IR_MAXIMUM, zero_unless(g, is_chosen, b->ends), axis_set(0));
  Loop loop = ir_loop_begin(g, last_end, (Ref[]){output, int32_constant(g, 0)}, STATE_COUNT);
  Tile t = tile_from(b, is_chosen, loop.state[NEXT_TOKEN], size);
  Ref mixed = zero_unless(g, ir_less(g, t.positions, t.end_key), attend(b, &t, keys));
  Shape q = ir_shape(g, b->tokens);
  mixed = ir_reshape(g, mixed, (Shape){4, {q.sizes[1], size, q.sizes[2], q.sizes[3]}});
  output = ir_update(g, loop.state[OUTPUT], ir_move_axis(g, mixed, 0, 1), 0, t.first_token);
  ir_loop_end(g, &loop, (Ref[]){output, t.end_token}, ir_greater_equal(g, t.end_token, last_end));
  return loop.state[OUTPUT];
}

// Bad sequences raise, and get no work meanwhile.
static Ref checked_counts(const Batch *b) {
  Graph *g = b->l->g;
  Shape table = ir_shape(g, b->pages);
  int64_t page_size = ir_size(g, b->cache, 1);
  Ref counts = ir_subtract(g, b->ends, b->starts);
  Ref is_used = ir_less(g, ir_iota(g, DTYPE_I32, table, 1),
                        ir_unsqueeze(g, divide_up(g, b->lengths, page_size), 1));
  Ref is_missing = ir_or(g, is(g, b->pages, IR_LESS, 0),
                         is(g, b->pages, IR_GREATER_EQUAL, (double)ir_size(g, b->cache, 0)));
  Ref faults[] = {
      is(g, counts, IR_LESS, 0),
      ir_and(g, is(g, counting(g, table.sizes[0]), IR_EQUAL, 0), is(g, b->starts, IR_NOT_EQUAL, 0)),
      is(g, b->starts, IR_LESS, 0),
      is(g, b->ends, IR_GREATER, (double)ir_size(g, b->tokens, 0)),
      ir_greater(g, counts, b->lengths),
      is(g, b->lengths, IR_GREATER, (double)(table.sizes[1] * page_size))};
  Ref is_bad = ir_reduce(g, IR_OR, ir_and(g, is_used, is_missing), axis_set(1));
  for (size_t i = 0; i < COUNT_OF(faults); i++) {
    is_bad = ir_or(g, is_bad, faults[i]);
  }
  fault_if(b->l, is_bad, FAULT_INDEX);
  return zero_if(g, is_bad, counts);
}

// A server chooses its own few sizes, so none is padded.
static Ref exact(Lowering *l, int position, int rank, DType dtype) {
  require(l, argument(l, position)->count == rank && argument(l, position)->dtype == dtype);
  Ref x = tensor(l, position, REALS);
  require(l, ir_elements(l->g, x) > 0);
  return ir_unpadded(l->g, x, axes_below(rank));
}

static Batch batch_in(Lowering *l) {
  Graph *g = l->g;
  DType dtype = argument(l, TOKENS)->dtype;
  Ref bounds = exact(l, STARTS, 1, DTYPE_I32);
  Batch b = {l, exact(l, TOKENS, 3, dtype), tensor(l, CACHE, NUMBERS),
             exact(l, LENGTHS, 1, DTYPE_I32), exact(l, PAGES, 2, DTYPE_I32)};
  Shape cache = ir_shape(g, b.cache);
  DType stored = ir_dtype(g, b.cache);
  int64_t sequences = ir_size(g, b.lengths, 0);
  if (require(l, compute_dtype(dtype) == DTYPE_F32 &&
                     (stored == dtype || (stored == DTYPE_I16 && dtype == DTYPE_BF16)) &&
                     cache.rank == 4 && shape_elements(&cache) > 0 && cache.sizes[2] % 2 == 0 &&
                     cache.sizes[3] == ir_size(g, b.tokens, 2) &&
                     ir_size(g, b.pages, 0) == sequences &&
                     ir_size(g, bounds, 0) == sequences + 1 &&
                     ir_size(g, b.pages, 1) * cache.sizes[1] <= LONGEST)) {
    b.starts = ir_resize(g, bounds, 0, sequences);
    b.ends = ir_slice(g, bounds, 0, int32_constant(g, 1), sequences, 1);
    b.counts = checked_counts(&b);
  }
  return b;
}

static void lower_store(Lowering *l) {
  Graph *g = l->g;
  Batch b = batch_in(l);
  Ref values = exact(l, VALUES, 3, ir_dtype(g, b.tokens));
  Shape stored = ir_shape(g, b.tokens);
  if (!require(l,
               ir_has_shape(g, values, stored) && 2 * stored.sizes[1] == ir_size(g, b.cache, 2))) {
    return;
  }
  stored.sizes[1] *= 2;
  Ref page_size = int32_constant(g, ir_size(g, b.cache, 1));
  Ref tokens = counting(g, stored.sizes[0]);
  Ref sequences = ends_passed(g, b.ends, tokens);
  Ref positions = ir_add(g, tokens, items_at(g, ir_subtract(g, b.lengths, b.ends), sequences));
  Ref pages = ir_gather(g, b.pages, pairs(g, sequences, ir_divide(g, positions, page_size), 1), 0);
  Ref is_padding = is(g, sequences, IR_EQUAL, (double)ir_size(g, b.ends, 0));
  Ref places = pairs(g, ir_select(g, is_padding, int32_constant(g, -1), pages),
                     ir_remainder(g, positions, page_size), 1);
  Ref both =
      with_bits_as(g, ir_reshape(g, pairs(g, b.tokens, values, 2), stored), ir_dtype(g, b.cache));
  result_into(l, ir_scatter(g, IR_NONE, b.cache, places, both, 0), CACHE);
}

static void lower_attend(Lowering *l) {
  Graph *g = l->g;
  Batch b = batch_in(l);
  Shape q = ir_shape(g, b.tokens);
  int64_t tokens = q.sizes[0];
  int64_t key_heads = MAX(ir_size(g, b.cache, 2) / 2, 1);
  if (!require(l, q.sizes[1] % key_heads == 0 &&
                      (!is_given(l, WINDOW) ||
                       (integer(l, WINDOW) > 0 && integer(l, WINDOW) <= LONGEST)))) {
    return;
  }
  if (is_given(l, SOFT_CAP)) {
    require_between(l, SOFT_CAP, FLT_MIN, FLT_MAX);
  }
  // Spare rows keep the last tile within the arrays.
  int64_t tile = tokens > FEW_TOKENS ? MIN(tokens, PREFILL_TOKENS) : 1;
  Shape grouped = {4, {tokens, key_heads, q.sizes[1] / key_heads, q.sizes[2]}};
  b.tokens = ir_resize(g, ir_reshape(g, b.tokens, grouped), 0, tokens + tile - 1);
  Ref output = ir_zeros(g, DTYPE_F32, ir_shape(g, b.tokens));
  if (tile > 1) {
    output = attend_by_tiles(&b, is(g, b.counts, IR_GREATER, 1), tile, PREFILL_KEYS, output);
  }
  output = attend_by_tiles(&b, is(g, b.counts, tile > 1 ? IR_EQUAL : IR_GREATER_EQUAL, 1), 1,
                           DECODE_KEYS, output);
  result(l, cast(g, ir_reshape(g, ir_resize(g, output, 0, tokens), q), ir_dtype(g, b.tokens)));
}

const Operator paged_operators[] = {
    {"paged_attention_store", lower_store,
     .schema = "paged_attention_store(Tensor(a!) cache, Tensor lengths, Tensor pages, "
               "Tensor starts, Tensor key, Tensor value) -> ()"},
    {"paged_attention_read", lower_attend, OPERATOR_MULTIPLIES_MATRICES,
     .schema = "paged_attention_read(Tensor cache, Tensor lengths, Tensor pages, Tensor starts, "
               "Tensor query, float scale, int? window, float? soft_cap) -> Tensor"},
    {0},
};
