// Choosing each row's next token. Sorting a vocabulary is slow on every XLA backend, so each filter
// finds its threshold by bisection. A filter that no row asks for is a loop of no steps.
#include <float.h>

#include "ir/loop.h"
#include "ops/random_bits.h"
#include "ops/reduction.h"

enum { LOGITS, TEMPERATURES, TOP_K, TOP_P, MIN_P, SEEDS, RENORMALIZES };
enum { FLOAT_BITS = 31 };

static Ref column(Lowering *l, int position, DType dtype) {
  Ref x = tensor(l, position, NUMBERS);
  require(l, ir_dtype(l->g, x) == dtype && ir_rank(l->g, x) == 1 &&
                 ir_size(l->g, x, 0) == ir_size(l->g, tensor(l, LOGITS, FLOATS), 0));
  return ir_unsqueeze(l->g, x, 1);
}

static Ref steps_if_any(Graph *g, Ref is_wanted, int steps) {
  return times(g, ir_convert(g, any_of(g, is_wanted), DTYPE_I32), steps);
}

// As a product, which XLA's CPU backend sums several times faster than a reduction.
static Ref row_totals(Graph *g, Ref x) {
  Ref ones =
      ir_expand(g, ir_number(g, DTYPE_F32, number_integer(1)), (Shape){1, {ir_size(g, x, 1)}});
  return ir_unsqueeze(g, ir_dot(g, x, ones, (Contraction){0, 1, 0, DTYPE_F32, PRECISION_HIGHEST}),
                      1);
}

// For each row, the least key up to which the amounts reach the target. Rows that never reach it
// or that do not want it get the largest.
static Ref least_key(Graph *g, Ref keys, Ref amounts, Ref targets, Ref is_wanted) {
  Ref highest = ir_expand(g, ir_like(g, keys, INT32_MAX), ir_shape(g, targets));
  Loop loop = ir_loop_begin(g, steps_if_any(g, is_wanted, FLOAT_BITS), &highest, 1);
  Ref place = ir_subtract(g, ir_like(g, keys, FLOAT_BITS - 1), loop.step);
  Ref lower = ir_xor(g, loop.state[0], ir_shift_left(g, ir_like(g, keys, 1), place));
  Ref reached = row_totals(g, zero_unless(g, ir_less_equal(g, keys, lower), amounts));
  Ref next = ir_select(g, ir_and(g, is_wanted, ir_greater_equal(g, reached, targets)), lower,
                       loop.state[0]);
  ir_loop_end(g, &loop, &next, NO_NODE);
  return loop.state[0];
}

// In proportion to the probabilities, with zeros for the tokens that the filters drop.
static Ref filtered_weights(Lowering *l, Ref logits, Ref temperatures, Ref is_random) {
  Graph *g = l->g;
  // Floats with no sign have the order of their bits.
  Ref gaps =
      ir_abs(g, ir_subtract(g, ir_reduce_keeping(g, IR_MAXIMUM, logits, axis_set(1)), logits));
  Ref keys = ir_bitcast(g, gaps, DTYPE_I32);
  Ref all = ir_exp(g, ir_negate(g, ir_divide(g, gaps, temperatures)));
  Ref weights = zero_if(g, ir_less(g, all, column(l, MIN_P, DTYPE_F32)), all);

  Ref top_k = ir_convert(g, column(l, TOP_K, DTYPE_I32), DTYPE_F32);
  Ref ones = ir_like(g, weights, 1);
  Ref last = least_key(g, keys, ones, top_k, ir_and(g, is_random, is(g, top_k, IR_GREATER, 0)));
  weights = zero_if(g, ir_greater(g, keys, last), weights);

  Ref top_p = column(l, TOP_P, DTYPE_F32);
  Ref mass = ir_multiply(g, top_p, row_totals(g, integer(l, RENORMALIZES) ? weights : all));
  last = least_key(g, keys, weights, mass, ir_and(g, is_random, is(g, top_p, IR_LESS, 1)));
  return zero_if(g, ir_greater(g, keys, last), weights);
}

// Each token waits for an exponential time, over its weight, and the first to arrive is drawn. A
// point on the cumulative weights would move to another token with every change in rounding.
static Ref winner_of_race(Graph *g, Ref weights, Ref seeds) {
  Ref tokens = ir_iota(g, DTYPE_I32, ir_shape(g, weights), 1);
  Ref bits = scrambled(g, ir_xor(g, scrambled(g, ir_add(g, tokens, seeds)), seeds));
  Ref odd = ir_or(g, ir_and(g, bits, ir_like(g, bits, INT32_MAX)), ir_like(g, bits, 1));
  Ref uniform = times(g, ir_convert(g, odd, DTYPE_F32), 0x1p-31);
  uniform = ir_minimum(g, uniform, ir_like(g, uniform, 1 - 0x1p-24));
  Ref waits = ir_negate(g, ir_log1p(g, ir_negate(g, uniform)));
  return position_of_extreme(g, IR_MAXIMUM, ir_divide(g, weights, waits), 1);
}

static void lower_sample_tokens(Lowering *l) {
  Graph *g = l->g;
  Ref logits = widen(g, tensor(l, LOGITS, FLOATS));
  int64_t size = ir_size(g, logits, 1);
  // Counts must be exact in float32.
  if (!require(l, ir_rank(g, logits) == 2 && ir_dtype(g, logits) == DTYPE_F32 && size > 1 &&
                      size <= 1 << FLT_MANT_DIG && ir_size(g, logits, 0) > 0)) {
    return;
  }
  Ref likeliest = ir_convert(g, position_of_extreme(g, IR_MAXIMUM, logits, 1), DTYPE_I32);
  Ref temperatures = column(l, TEMPERATURES, DTYPE_F32);
  Ref is_random = is(g, temperatures, IR_GREATER, 0);
  Loop once = ir_loop_begin(g, steps_if_any(g, is_random, 1), &likeliest, 1);
  // Work that did not depend on the loop would be done outside it.
  logits = ir_add(g, logits, ir_convert(g, once.step, DTYPE_F32));
  Ref seeds = ir_add(g, column(l, SEEDS, DTYPE_I32), once.step);
  Ref weights = filtered_weights(l, logits, temperatures, is_random);
  Ref drawn = ir_convert(g, winner_of_race(g, weights, seeds), DTYPE_I32);
  // A row with no finite largest logit has NaN among its weights.
  Ref is_drawn = ir_and(g, is_random, is(g, row_totals(g, weights), IR_GREATER, 0));
  Ref chosen = ir_select(g, is_drawn, drawn, once.state[0]);
  ir_loop_end(g, &once, &chosen, NO_NODE);
  result(l, ir_flatten(g, once.state[0]));
}

const Operator sampling_operators[] = {
    {"sample_tokens", lower_sample_tokens,
     .schema = "sample_tokens(Tensor logits, Tensor temperatures, Tensor top_k, Tensor top_p, "
               "Tensor min_p, Tensor seeds, bool renormalizes=True) -> Tensor"},
    {0},
};
