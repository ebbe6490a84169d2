// Scaled dot-product attention on [batch, heads, length, width] tensors, and its gradient.
// The binding chooses these operators where PyTorch's CPU device would choose its fused kernel.
#include <math.h>

#include "ops/matmul.h"
#include "ops/pointwise.h"
#include "ops/reduction.h"

// Query heads that share a key head get an axis of their own, so keys are never repeated.
enum { BATCH, KEY_HEAD, GROUP, ROW, COLUMN };
enum { BATCH_RANK = 2, KEY_ROW = 2, KEY_COLUMN = 3 };

typedef struct {
  Ref queries, keys, values, scale;
  Ref scores;  // Scaled and masked.
} Attention;

static Ref grouped(Graph *g, Ref x, Ref keys) {
  Shape by_head = ir_shape(g, x);
  int64_t key_heads = MAX(ir_size(g, keys, 1), 1);
  Shape shape = {by_head.rank + 1,
                 {by_head.sizes[0], key_heads, by_head.sizes[1] / key_heads, by_head.sizes[2],
                  by_head.sizes[3]}};
  return ir_reshape(g, x, shape);
}

static Ref ungrouped(Graph *g, Ref x) {
  Shape s = ir_shape(g, x);
  return ir_reshape(
      g, x,
      (Shape){s.rank - 1,
              {s.sizes[BATCH], s.sizes[KEY_HEAD] * s.sizes[GROUP], s.sizes[ROW], s.sizes[COLUMN]}});
}

// The arguments from `first` are the queries, keys, values and additive mask.
static Attention attention_of(Lowering *l, int first, int dropout, int scale) {
  Graph *g = l->g;
  Attention a = {.keys = tensor(l, first + 1, FLOATS), .values = tensor(l, first + 2, FLOATS)};
  Ref queries = tensor(l, first, FLOATS);
  require(l, ir_rank(g, queries) == 4 && ir_rank(g, a.keys) == 4 && ir_rank(g, a.values) == 4);
  require_between(l, dropout, 0, 0);
  DType wide = compute_dtype(ir_dtype(g, queries));
  a.queries = grouped(g, queries, a.keys);
  a.scale = is_given(l, scale)
                ? operand(l, scale, wide)
                : ir_number(g, wide, number_real(1 / sqrt((double)ir_size(g, queries, 3))));
  a.scores =
      ir_multiply(g, contract(l, a.queries, COLUMN, a.keys, KEY_COLUMN, BATCH_RANK), a.scale);
  Shape shape = ir_shape(g, a.scores);
  if (is_given(l, first + 3)) {
    Ref mask = ir_expand(g, operand(l, first + 3, wide), ir_shape(g, ungrouped(g, a.scores)));
    a.scores = ir_add(g, a.scores, ir_reshape(g, mask, shape));
  }
  bool is_causal = integer(l, dropout + 1);
  if (is_causal) {
    Ref visible =
        ir_less_equal(g, ir_iota(g, DTYPE_I32, shape, COLUMN), ir_iota(g, DTYPE_I32, shape, ROW));
    a.scores = ir_select(g, visible, a.scores, ir_like(g, a.scores, -INFINITY));
  }
  return a;
}

static void lower_attention(Lowering *l) {
  enum { QUERIES, DROPOUT = 4, SCALE = 7 };
  Graph *g = l->g;
  Attention a = attention_of(l, QUERIES, DROPOUT, SCALE);
  DType dtype = ir_dtype(g, a.queries);
  // A row that may see no key gives zeros, not NaN.
  Ref largest = ir_reduce_keeping(g, IR_MAXIMUM, a.scores, axis_set(COLUMN));
  Ref is_blind = is(g, largest, IR_EQUAL, -INFINITY);
  largest = zero_if(g, is_blind, largest);
  Ref weights = ir_exp(g, ir_subtract(g, a.scores, largest));
  Ref total =
      ir_select(g, is_blind, ir_like(g, weights, 1), sum_over(g, weights, axis_set(COLUMN)));
  Ref mixed = contract(l, cast(g, weights, dtype), COLUMN, a.values, KEY_ROW, BATCH_RANK);
  result_like(l, cast(g, ungrouped(g, ir_divide(g, mixed, total)), dtype), QUERIES);
  Ref log_total = ungrouped(g, ir_add(g, largest, ir_log(g, total)));
  result(l, ir_reshape(g, log_total, shape_of(graph_node(g, log_total)->shape.sizes, 3)));
  // The rest serves nested tensors, dropout and debugging. A traced graph saves dropout's two.
  enum { SEED = 6, OFFSET };
  for (int position = l->fragment->result_count; position < MAX_RESULTS; position++) {
    if (position == SEED || position == OFFSET) {
      result(l, ir_zeros(g, DTYPE_I64, (Shape){1, {0}}));
    } else {
      result_undefined(l);
    }
  }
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
  return contract(l, sides[0], KEY_ROW, sides[1], KEY_ROW, BATCH_RANK);
}

static void lower_attention_backward(Lowering *l) {
  enum { INCOMING, QUERIES, KEYS, VALUES, OUTPUT = 6, LOG_TOTAL, DROPOUT = 12, SCALE = 16 };
  Graph *g = l->g;
  Attention a = attention_of(l, QUERIES, DROPOUT, SCALE);
  DType dtype = ir_dtype(g, a.queries);
  Ref incoming = grouped(g, tensor(l, INCOMING, FLOATS), a.keys);
  Ref output = grouped(g, tensor(l, OUTPUT, FLOATS), a.keys);
  Ref log_total = grouped(g, ir_unsqueeze(g, tensor(l, LOG_TOTAL, FLOATS), 3), a.keys);
  Ref weights = ir_exp(g, ir_subtract(g, a.scores, log_total));
  Ref by_weight = contract(l, incoming, COLUMN, a.values, KEY_COLUMN, BATCH_RANK);
  Ref average = sum_over(g, ir_multiply(g, widen(g, incoming), widen(g, output)), axis_set(COLUMN));
  Ref by_score = cast(g, ir_multiply(g, weights, ir_subtract(g, by_weight, average)), dtype);
  Ref by_query = ungrouped(g, contract(l, by_score, COLUMN, a.keys, KEY_ROW, BATCH_RANK));
  result_like(l, cast(g, ir_multiply(g, by_query, a.scale), dtype), QUERIES);
  result_like(l, cast(g, ir_multiply(g, over_queries(l, by_score, a.queries), a.scale), dtype),
              KEYS);
  result_like(l, cast(g, over_queries(l, cast(g, weights, dtype), incoming), dtype), VALUES);
  result_undefined(l);
}

const Operator attention_operators[] = {
    {"_scaled_dot_product_fused_attention_overrideable", lower_attention,
     OPERATOR_MULTIPLIES_MATRICES},
    {"_scaled_dot_product_fused_attention_overrideable_backward", lower_attention_backward,
     OPERATOR_MULTIPLIES_MATRICES},
    {0},
};
