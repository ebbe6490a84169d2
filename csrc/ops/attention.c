// Scaled dot-product attention on [batch, heads, length, width] tensors, and its gradient.
// binding/attention.cpp chooses when these operators serve.
#include <math.h>

#include "ops/attend.h"

// With the axes that it was only expanded along cut back to 1, so that no loop takes it whole.
static Ref bias_of(Lowering *l, int position, bool keeps_shape) {
  Graph *g = l->g;
  const Argument *given = argument(l, position);
  Ref bias = tensor(l, position, FLOATS);
  for (int axis = 0; axis < ir_rank(g, bias) && !keeps_shape; axis++) {
    bias = given->strides[axis] ? bias : ir_resize(g, bias, axis, 1);
  }
  while (!g->status && ir_rank(g, bias) < 4) {
    bias = ir_unsqueeze(g, bias, 0);
  }
  return bias;
}

// The arguments from `first` are the queries, keys, values and additive mask.
static Attention attention_of(Lowering *l, int first, int dropout, int scale, bool wants_bias) {
  Graph *g = l->g;
  Attention a = {l, tensor(l, first, FLOATS), tensor(l, first + 1, FLOATS),
                 tensor(l, first + 2, FLOATS), .is_causal = integer(l, dropout + 1)};
  require(l, ir_rank(g, a.queries) == 4 && ir_rank(g, a.keys) == 4 && ir_rank(g, a.values) == 4);
  DType wide = compute_dtype(ir_dtype(g, a.queries));
  a.scale = attention_scale(l, a.queries, scale);
  a.bias = is_given(l, first + 3) ? bias_of(l, first + 3, wants_bias) : NO_NODE;
  if (!is_baked(l, dropout, 0)) {
    require_between(l, dropout, 0, nextafter(1, 0));
    a.dropout = operand(l, dropout, wide);
  }
  return a;
}

enum { DROPOUT = 4, BACKWARD_DROPOUT = 12 };

static bool drops_nothing(int position, double value) {
  return (position == DROPOUT || position == BACKWARD_DROPOUT) && value == 0;
}

static void lower_attention(Lowering *l) {
  enum { QUERIES, SCALE = 7, KEY };
  Graph *g = l->g;
  Attention a = attention_of(l, QUERIES, DROPOUT, SCALE, false);
  a.random_key = operand(l, KEY, DTYPE_U64);
  Attended attended = attend(&a);
  result_like_queries(l, attended.output, QUERIES);
  result(l, attended.log_total);
  // The rest serves nested tensors, dropout and debugging. A traced graph saves dropout's two.
  enum { SEED = 6, OFFSET };
  for (int position = l->fragment->result_count; position < MAX_RESULTS; position++) {
    if (position == SEED && a.dropout) {
      result(l, ir_bitcast(g, a.random_key, DTYPE_I64));
    } else if (position == SEED || position == OFFSET) {
      result(l, ir_zeros(g, DTYPE_I64, (Shape){1, {0}}));
    } else {
      result_undefined(l);
    }
  }
}

static void lower_attention_backward(Lowering *l) {
  enum { INCOMING, QUERIES, KEYS, VALUES, BIAS, WANTED, OUTPUT, LOG_TOTAL, SEED = 14, SCALE = 16 };
  Graph *g = l->g;
  bool wants_bias = is_given(l, BIAS) && integer(l, list_item(l, WANTED, 3));
  Attention a = attention_of(l, QUERIES, BACKWARD_DROPOUT, SCALE, wants_bias);
  a.random_key = a.dropout ? ir_bitcast(g, tensor(l, SEED, INTEGERS), DTYPE_U64) : NO_NODE;
  AttentionGradients by =
      attend_backward(&a, (Attended){tensor(l, OUTPUT, FLOATS), tensor(l, LOG_TOTAL, FLOATS)},
                      (Attended){tensor(l, INCOMING, FLOATS)}, wants_bias);
  result_like(l, by.queries, QUERIES);
  result_like(l, by.keys, KEYS);
  result_like(l, by.values, VALUES);
  if (wants_bias) {
    result_like(l, ir_reshape(g, by.bias, ir_shape(g, tensor(l, BIAS, FLOATS))), BIAS);
  } else {
    result_undefined(l);
  }
}

const Operator attention_operators[] = {
    {"_scaled_dot_product_fused_attention_overrideable", lower_attention,
     OPERATOR_MULTIPLIES_MATRICES | OPERATOR_MAY_DROP, drops_nothing},
    {"_scaled_dot_product_fused_attention_overrideable_backward", lower_attention_backward,
     OPERATOR_MULTIPLIES_MATRICES, drops_nothing},
    {0},
};
