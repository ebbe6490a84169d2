// Attention within each of several sequences that lie end to end, in [tokens, heads, width]
// tensors. torch.nn.attention.varlen calls it by the name of FlashAttention's operator.
#include <math.h>

#include "ops/attend.h"

typedef struct {
  Modifier modifier;
  Ref query_starts, key_starts;  // With the last sequence's end.
  int64_t before, after;         // How far a query sees. Negative for no limit.
} Packing;

typedef struct {
  Ref first, end;
} KeyRange;

static Ref start_of(Graph *g, Ref starts, Ref sequences) {
  Ref last = plus(g, ir_count(g, DTYPE_I32, starts, axis_set(0)), -1);
  return items_at(g, starts, ir_minimum(g, sequences, last));
}

// A sequence's last query lines up with its last key. Queries past all sequences see nothing.
static KeyRange range_of(const Attention *a, Ref queries) {
  Graph *g = a->l->g;
  const Packing *p = a->modifier->context;
  Ref has_begun = ir_less_equal(g, p->query_starts, ir_unsqueeze(g, queries, 1));
  Ref next = ir_reduce(g, IR_ADD, ir_convert(g, has_begun, DTYPE_I32), axis_set(1));
  KeyRange r = {start_of(g, p->key_starts, plus(g, next, -1)), start_of(g, p->key_starts, next)};
  Ref own = ir_subtract(g, r.end, ir_subtract(g, start_of(g, p->query_starts, next), queries));
  if (p->before >= 0) {
    r.first = ir_maximum(g, r.first, plus(g, own, (double)-p->before));
  }
  if (p->after >= 0) {
    r.end = ir_minimum(g, r.end, plus(g, own, (double)p->after + 1));
  }
  return r;
}

static Ref is_within(Graph *g, Ref keys, Ref first, Ref end) {
  return ir_and(g, ir_less_equal(g, first, keys), ir_less(g, keys, end));
}

static Ref visible_keys(const Attention *a, Ref queries, Ref keys) {
  Graph *g = a->l->g;
  KeyRange r = range_of(a, queries);
  return is_within(g, keys, ir_reduce(g, IR_MINIMUM, r.first, axis_set(0)),
                   ir_reduce(g, IR_MAXIMUM, r.end, axis_set(0)));
}

static Ref is_visible(const Attention *a, Tile tile) {
  Graph *g = a->l->g;
  KeyRange r = range_of(a, tile.rows.positions);
  return is_within(g, tile.columns.positions, ir_unsqueeze(g, r.first, 1),
                   ir_unsqueeze(g, r.end, 1));
}

// NOLINTBEGIN(readability-non-const-parameter): other modifiers update their sums.
static Ref modify(const Attention *a, Tile tile, Ref scores, Ref *sums) {
  (void)sums;
  Graph *g = a->l->g;
  return ir_select(g, is_visible(a, tile), scores, ir_like(g, scores, -INFINITY));
}

static Ref pull_back(const Attention *a, Tile tile, Ref scores, Ref by_modified, Ref *sums) {
  (void)scores;
  (void)sums;
  return zero_unless(a->l->g, is_visible(a, tile), by_modified);
}
// NOLINTEND(readability-non-const-parameter)

static Ref as_batch(Lowering *l, int position) {
  return ir_unsqueeze(l->g, ir_move_axis(l->g, tensor(l, position, FLOATS), 1, 0), 0);
}

static Ref as_packed(Graph *g, Ref x) {
  return ir_move_axis(g, ir_squeeze(g, x, axis_set(0)), 0, 1);
}

// Where each run of arguments begins.
typedef struct {
  int queries, starts, scale;
} Positions;

static bool is_usable(Lowering *l, Positions at) {
  enum { DROPOUT = 4 };
  const Argument *q = argument(l, at.queries);
  const Argument *k = argument(l, at.queries + 1);
  const Argument *v = argument(l, at.queries + 2);
  const Argument *starts[] = {argument(l, at.starts), argument(l, at.starts + 1)};
  return demand(l,
                is_tensor(l, at.starts) && is_tensor(l, at.starts + 1) && starts[0]->count == 1 &&
                    starts[1]->count == 1 && starts[0]->sizes[0] == starts[1]->sizes[0] &&
                    starts[0]->sizes[0] > 1,
                "the starts of as many sequences of queries as of keys") &&
         demand(l,
                q->count == 3 && k->count == 3 && v->count == 3 && q->sizes[2] == k->sizes[2] &&
                    k->sizes[0] == v->sizes[0] && k->sizes[1] == v->sizes[1] && k->sizes[1] &&
                    q->sizes[1] % k->sizes[1] == 0 && q->dtype == k->dtype && q->dtype == v->dtype,
                "a query, key and value of [tokens, heads, width] that match") &&
         demand(l, is_baked(l, at.starts + DROPOUT, 0), "no dropout");
}

static int64_t reach(const Lowering *l, int position) {
  return is_given(l, position) ? MIN(integer(l, position), INT32_MAX / 2) : -1;
}

static Attention attention_of(Lowering *l, Positions at, Packing *out_packing) {
  enum { IS_CAUSAL = 5 };
  Graph *g = l->g;
  *out_packing = (Packing){{visible_keys, modify, pull_back, out_packing},
                           ir_convert(g, tensor(l, at.starts, INTEGERS), DTYPE_I32),
                           ir_convert(g, tensor(l, at.starts + 1, INTEGERS), DTYPE_I32),
                           reach(l, at.scale + 1),
                           integer(l, at.starts + IS_CAUSAL) ? 0 : reach(l, at.scale + 2)};
  Attention a = {l, as_batch(l, at.queries), as_batch(l, at.queries + 1),
                 as_batch(l, at.queries + 2), .modifier = &out_packing->modifier};
  a.scale = attention_scale(l, a.queries, at.scale);
  return a;
}

enum { FORWARD_DROPOUT = 7, BACKWARD_DROPOUT = 10 };

static bool drops_nothing(int position, double value) {
  return (position == FORWARD_DROPOUT || position == BACKWARD_DROPOUT) && value == 0;
}

static void lower_packed(Lowering *l) {
  enum { QUERIES, STARTS = 3, SCALE = 10, USED_KEYS = 13, SLOPES, PAGES };
  Graph *g = l->g;
  Positions at = {QUERIES, STARTS, SCALE};
  if (!is_usable(l, at) ||
      !demand(l, !is_given(l, USED_KEYS) && !is_given(l, SLOPES) && !is_given(l, PAGES),
              "no seqused_k, alibi_slopes or block_table")) {
    return;
  }
  Packing packing;
  Attention a = attention_of(l, at, &packing);
  Attended attended = attend(&a);
  result_like_queries(l, as_packed(g, attended.output), QUERIES);
  result(l, ir_squeeze(g, attended_log_sum_exp(g, attended), axis_set(0)));
  // These serve dropout and debugging.
  for (int i = 0; i < 3; i++) {
    result(l, ir_zeros(g, DTYPE_I64, (Shape){1, {0}}));
  }
}

static void lower_packed_backward(Lowering *l) {
  enum { INCOMING, QUERIES, KEYS, VALUES, OUTPUT, LOG_TOTAL, STARTS, SCALE = 14, BY_TOTAL = 17 };
  Graph *g = l->g;
  Positions at = {QUERIES, STARTS, SCALE};
  if (!is_usable(l, at)) {
    return;
  }
  Packing packing;
  Attention a = attention_of(l, at, &packing);
  Attended forward = {as_batch(l, OUTPUT), ir_unsqueeze(g, tensor(l, LOG_TOTAL, FLOATS), 0)};
  Attended incoming = {as_batch(l, INCOMING)};
  if (is_given(l, BY_TOTAL)) {
    incoming.log_total = ir_unsqueeze(g, tensor(l, BY_TOTAL, FLOATS), 0);
  }
  AttentionGradients by = attend_backward(&a, forward, incoming, false);
  result_like(l, as_packed(g, by.queries), QUERIES);
  result_like(l, as_packed(g, by.keys), KEYS);
  result_like(l, as_packed(g, by.values), VALUES);
}

const Operator packed_operators[] = {
    {"_flash_attention_forward", lower_packed, OPERATOR_MULTIPLIES_MATRICES, drops_nothing},
    {"_flash_attention_backward", lower_packed_backward, OPERATOR_MULTIPLIES_MATRICES,
     drops_nothing},
    {0},
};
