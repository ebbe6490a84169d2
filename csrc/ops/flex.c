// Flex attention. The user's score and mask functions come as the call's body, a graph captured for
// one tile, which is copied into attention's loop. src/torch_tpu/_flex.py makes these calls.
#include <math.h>

#include "ir/passes.h"
#include "ops/attend.h"

// The tensors that the functions capture come next. The first two integers after those are the
// block mask's rows and columns a block.
enum {
  REGION,
  QUERIES,
  KEYS,
  VALUES,
  SCALE,
  PARTIAL_BLOCKS,
  FULL_BLOCKS = PARTIAL_BLOCKS + 2,
  FORWARD_END = FULL_BLOCKS + 2
};
enum { OUTPUT = FORWARD_END, LOG_TOTAL, BY_OUTPUT, BY_LOG_TOTAL, BACKWARD_END };

// The body's inputs, before the captured tensors, and its outputs, before their gradients.
enum { SCORES, BY_MODIFIED, BATCHES, HEADS, ROWS, COLUMNS, FIRST_CAPTURED };
enum { MODIFIED, IS_ALLOWED, BY_SCORES, FIRST_GRADIENT };
enum { MAX_CAPTURED = 40, MAX_OUTPUTS = FIRST_GRADIENT + MAX_SUMS - 1 };
// The sums are the fault code, and then those gradients.
enum { FAULT, FIRST_SUM };

// Adding whether the mask function allows a score gives FULL or more if it counts.
enum { EMPTY, PARTIAL, FULL };

typedef struct {
  Modifier modifier;
  int first_captured, captured_count;
  Ref states;  // [block rows, block columns, batch or 1, heads or 1].
  int64_t block_rows, block_columns;
} Flex;

// `position` has how many blocks each row lists, and the next argument lists their columns.
static Ref mark_blocks(Lowering *l, Ref states, int position, int state) {
  Graph *g = l->g;
  Ref counts = ir_unsqueeze(g, operand(l, position, DTYPE_I32), 3);
  Ref listed = operand(l, position + 1, DTYPE_I32);
  Ref is_listed = ir_less(g, ir_iota(g, DTYPE_I32, ir_shape(g, listed), 3), counts);
  Ref columns = ir_select(g, is_listed, listed, ir_like(g, listed, -1));
  return ir_scatter(g, IR_MAXIMUM, states, ir_unsqueeze(g, columns, 4),
                    ir_expand(g, ir_like(g, states, state), ir_shape(g, listed)), 3);
}

static Ref block_states(Lowering *l, int64_t columns) {
  Graph *g = l->g;
  Ref states = zeros_padded_like(g, operand(l, PARTIAL_BLOCKS + 1, DTYPE_I32));
  require(l, ir_rank(g, states) == 4);
  states = ir_resize(g, states, 3, MAX(columns, ir_size(g, states, 3)));
  states = mark_blocks(l, mark_blocks(l, states, PARTIAL_BLOCKS, PARTIAL), FULL_BLOCKS, FULL);
  return ir_transpose(g, states, (int[]){2, 3, 0, 1});
}

// The first axis of `by_block` becomes one entry a position.
static Ref at_positions(Graph *g, Ref by_block, Ref positions, int64_t block_size) {
  Ref blocks = ir_divide(g, positions, ir_like(g, positions, (double)block_size));
  return items_at(g, by_block, blocks);
}

static Ref visible_keys(const Attention *a, Ref queries, Ref keys) {
  Graph *g = a->l->g;
  const Flex *flex = a->modifier->context;
  Ref is_used =
      is(g, at_positions(g, flex->states, queries, flex->block_rows), IR_NOT_EQUAL, EMPTY);
  return at_positions(g, ir_reduce(g, IR_OR, is_used, ~axis_set(1)), keys, flex->block_columns);
}

static Ref counts(const Attention *a, Tile tile, Ref is_allowed) {
  Graph *g = a->l->g;
  const Flex *flex = a->modifier->context;
  Ref states = at_positions(g, ir_move_axis(g, flex->states, 1, 0), tile.columns.positions,
                            flex->block_columns);
  states = at_positions(g, ir_move_axis(g, states, 0, 3), tile.rows.positions, flex->block_rows);
  return is(g, ir_add(g, ir_move_axis(g, states, 0, 2), ir_convert(g, is_allowed, DTYPE_I32)),
            IR_GREATER_EQUAL, FULL);
}

static int output_count(const Fragment *body) {
  return (int)body->graph.outputs.count - body->can_fault;
}

static void run_body(const Attention *a, Tile tile, Ref scores, Ref by_modified, Ref *sums,
                     Ref *out_outputs) {
  Lowering *l = a->l;
  Graph *g = l->g;
  const Flex *flex = a->modifier->context;
  const Fragment *body = l->call->body;
  Ref inputs[FIRST_CAPTURED + MAX_CAPTURED + 1] = {
      scores,
      by_modified,
      ir_iota(g, DTYPE_I32, (Shape){1, {ir_size(g, scores, 0)}}, 0),
      ir_iota(g, DTYPE_I32, (Shape){1, {ir_size(g, scores, 1)}}, 0),
      tile.rows.positions,
      tile.columns.positions};
  for (int i = 0; i < flex->captured_count; i++) {
    inputs[FIRST_CAPTURED + i] = tensor(l, flex->first_captured + i, ANY_KIND);
  }
  inputs[FIRST_CAPTURED + flex->captured_count] = sums[FAULT];
  graph_inline(g, &body->graph, inputs, 0, out_outputs);
  sums[FAULT] = body->can_fault ? out_outputs[output_count(body)] : sums[FAULT];
  for (int i = 0; i < MIN(output_count(body), FIRST_GRADIENT); i++) {
    out_outputs[i] = ir_reshape(g, out_outputs[i], ir_shape(g, scores));
  }
}

static Ref modify(const Attention *a, Tile tile, Ref scores, Ref *sums) {
  Graph *g = a->l->g;
  Ref outputs[MAX_OUTPUTS + 1] = {0};
  run_body(a, tile, scores, zeros_padded_like(g, scores), sums, outputs);
  return ir_select(g, counts(a, tile, outputs[IS_ALLOWED]), outputs[MODIFIED],
                   ir_like(g, scores, -INFINITY));
}

static Ref pull_back(const Attention *a, Tile tile, Ref scores, Ref by_modified, Ref *sums) {
  Graph *g = a->l->g;
  Ref outputs[MAX_OUTPUTS + 1] = {0};
  run_body(a, tile, scores, by_modified, sums, outputs);
  for (int i = FIRST_SUM; i < a->modifier->sum_count; i++) {
    sums[i] = ir_add(g, sums[i], outputs[FIRST_GRADIENT + i - FIRST_SUM]);
  }
  return zero_unless(g, counts(a, tile, outputs[IS_ALLOWED]), outputs[BY_SCORES]);
}

static bool begin_flex(Lowering *l, int first_captured, Flex *flex, Attention *out_attention) {
  Graph *g = l->g;
  const Fragment *body = l->call->body;
  // Without one, the call is declined, and is then captured.
  if (!body) {
    return false;
  }
  *flex = (Flex){{visible_keys, modify, pull_back, flex}, first_captured};
  while (is_tensor(l, first_captured + flex->captured_count) &&
         flex->captured_count <= MAX_CAPTURED) {
    flex->captured_count++;
  }
  flex->block_rows = MIN(integer(l, first_captured + flex->captured_count), INT32_MAX);
  flex->block_columns = MIN(integer(l, first_captured + flex->captured_count + 1), INT32_MAX);
  if (!require(l, !body->writes && output_count(body) <= MAX_OUTPUTS &&
                      flex->captured_count <= MAX_CAPTURED && flex->block_rows > 0 &&
                      flex->block_columns > 0)) {
    return false;
  }
  Ref queries = tensor(l, QUERIES, FLOATS);
  DType dtype = ir_dtype(g, queries);
  *out_attention = (Attention){l,
                               queries,
                               operand(l, KEYS, dtype),
                               operand(l, VALUES, dtype),
                               operand(l, SCALE, compute_dtype(dtype)),
                               .modifier = &flex->modifier};
  flex->states =
      block_states(l, (ir_size(g, out_attention->keys, 2) - 1) / flex->block_columns + 1);
  Modifier *m = &flex->modifier;
  m->sums[m->sum_count++] = int32_constant(g, 0);
  for (int i = FIRST_GRADIENT; i < output_count(body); i++) {
    const Node *gradient = graph_node(&body->graph, body->graph.outputs.items[i]);
    m->sums[m->sum_count++] = ir_zeros(g, gradient->dtype, gradient->shape);
  }
  return require(l, true);
}

static void lower_flex(Lowering *l) {
  Graph *g = l->g;
  Flex flex;
  Attention a;
  if (!begin_flex(l, FORWARD_END, &flex, &a)) {
    return;
  }
  Attended attended = attend(&a);
  result(l, attended.output);
  result(l, attended_log_sum_exp(g, attended));
  result(l, attended.largest);
  l->fault = l->call->body->can_fault ? flex.modifier.sums[FAULT] : NO_NODE;
}

// The forward pass has reported any fault.
static void lower_flex_backward(Lowering *l) {
  Graph *g = l->g;
  Flex flex;
  Attention a;
  if (!begin_flex(l, BACKWARD_END, &flex, &a)) {
    return;
  }
  Ref log_total = operand(l, LOG_TOTAL, ir_dtype(g, a.scale));
  AttentionGradients by =
      attend_backward(&a, (Attended){tensor(l, OUTPUT, FLOATS), log_total},
                      (Attended){operand(l, BY_OUTPUT, ir_dtype(g, a.queries)),
                                 operand(l, BY_LOG_TOTAL, ir_dtype(g, a.scale))},
                      false);
  result(l, by.queries);
  result(l, by.keys);
  result(l, by.values);
  for (int i = FIRST_SUM; i < flex.modifier.sum_count; i++) {
    result(l, flex.modifier.sums[i]);
  }
}

const Operator *operator_for_flex(bool is_backward) {
  static const Operator forms[] = {
      {"flex_attention", lower_flex, OPERATOR_MULTIPLIES_MATRICES},
      {"flex_attention_backward", lower_flex_backward, OPERATOR_MULTIPLIES_MATRICES},
  };
  return &forms[is_backward];
}
