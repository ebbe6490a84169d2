// The fused optimizers and the gradient scaler. The binding calls each once a parameter, so every
// list here has one item, or none.
#include <math.h>

#include "ops/lowering.h"

enum { PARAMETERS, GRADIENTS };

typedef struct {
  Lowering *l;
  DType wide;
  Ref parameter, gradient;
  Ref skips;  // Whether the scaler found an infinity. NO_NODE without a scaler.
} Step;

static int only_item(const Lowering *l, int position) { return list_item(l, position, 0); }

static Ref state(const Step *s, int position) {
  int item = only_item(s->l, position);
  require(s->l, argument(s->l, item)->dtype == argument(s->l, only_item(s->l, PARAMETERS))->dtype);
  return widen(s->l->g, tensor(s->l, item, FLOATS));
}

static Ref option(const Step *s, int position) {
  Ref x = operand(s->l, position, s->wide);
  return ir_reshape(s->l->g, x, (Shape){0});
}

static double baked_option(const Step *s, int position) {
  return number_to_double(argument(s->l, position)->number);
}
static Ref exact(const Step *s, double value) {
  return ir_number(s->l->g, s->wide, number_real(value));
}

static void store(const Step *s, int position, Ref value) {
  Graph *g = s->l->g;
  int item = only_item(s->l, position);
  value = s->skips ? ir_select(g, s->skips, state(s, position), value) : value;
  result_into(s->l, cast(g, value, argument(s->l, item)->dtype), item);
}

// The scaler's two tensors are the last arguments.
static Step step_of(Lowering *l, int maximizes) {
  Graph *g = l->g;
  int found_infinity = l->call->schema_count - 1;
  Step s = {l, compute_dtype(argument(l, only_item(l, PARAMETERS))->dtype)};
  s.parameter = state(&s, PARAMETERS);
  s.gradient = state(&s, GRADIENTS);
  s.skips = is_given(l, found_infinity) ? is(g, option(&s, found_infinity), IR_EQUAL, 1) : NO_NODE;
  if (is_given(l, found_infinity - 1)) {
    s.gradient = ir_divide(g, s.gradient, option(&s, found_infinity - 1));
    store(&s, GRADIENTS, s.gradient);
  }
  s.gradient = integer(l, maximizes) ? ir_negate(g, s.gradient) : s.gradient;
  return s;
}

static Ref decayed_gradient(const Step *s, int decay) {
  Graph *g = s->l->g;
  return is_baked(s->l, decay, 0)
             ? s->gradient
             : ir_add(g, s->gradient, ir_multiply(g, s->parameter, option(s, decay)));
}

static void descend(const Step *s, Ref direction, Ref rate) {
  store(s, PARAMETERS, ir_subtract(s->l->g, s->parameter, ir_multiply(s->l->g, rate, direction)));
}

static Ref blended(const Step *s, int position, Ref observed, double kept) {
  Graph *g = s->l->g;
  return ir_add(g, ir_multiply(g, state(s, position), exact(s, kept)),
                ir_multiply(g, observed, exact(s, 1 - kept)));
}

enum {
  MEANS = 2,
  SQUARES,
  LARGEST_SQUARES,
  STEPS,
  RATE,
  BETA_1,
  BETA_2,
  DECAY,
  EPSILON,
  AMSGRAD,
  MAXIMIZES
};

// One minus a beta loses most of its digits in float32, so the host takes the difference.
static bool adam_bakes(int position, double value) {
  return position == BETA_1 || position == BETA_2 || (position == DECAY && value == 0);
}

static Ref bias_correction(const Step *s, int beta) {
  Graph *g = s->l->g;
  Ref exponent =
      ir_multiply(g, option(s, only_item(s->l, STEPS)), exact(s, log(baked_option(s, beta))));
  return ir_negate(g, ir_expm1(g, exponent));
}

// The variant says whether the decay is decoupled, as AdamW's is.
static void lower_adam(Lowering *l) {
  Graph *g = l->g;
  Step s = step_of(l, MAXIMIZES);
  Ref rate = option(&s, RATE);
  Ref gradient = l->op->variant ? s.gradient : decayed_gradient(&s, DECAY);
  if (l->op->variant) {
    s.parameter =
        ir_multiply(g, s.parameter, one_minus(g, ir_multiply(g, rate, option(&s, DECAY))));
  }
  Ref mean = blended(&s, MEANS, gradient, baked_option(&s, BETA_1));
  Ref squares = blended(&s, SQUARES, square(g, gradient), baked_option(&s, BETA_2));
  store(&s, MEANS, mean);
  store(&s, SQUARES, squares);
  if (integer(l, AMSGRAD)) {
    squares = ir_maximum(g, squares, state(&s, LARGEST_SQUARES));
    store(&s, LARGEST_SQUARES, squares);
  }
  Ref deviation = ir_divide(g, ir_sqrt(g, squares), ir_sqrt(g, bias_correction(&s, BETA_2)));
  descend(&s, ir_divide(g, mean, ir_add(g, deviation, option(&s, EPSILON))),
          ir_divide(g, rate, bias_correction(&s, BETA_1)));
}

enum {
  VELOCITIES = 2,
  SGD_DECAY,
  MOMENTUM,
  SGD_RATE,
  DAMPENING,
  NESTEROV,
  SGD_MAXIMIZES,
  IS_FIRST
};

static bool sgd_bakes(int position, double value) { return position == SGD_DECAY && value == 0; }

static void lower_sgd(Lowering *l) {
  Graph *g = l->g;
  Step s = step_of(l, SGD_MAXIMIZES);
  Ref direction = decayed_gradient(&s, SGD_DECAY);
  if (list_count(l, VELOCITIES)) {
    Ref momentum = option(&s, MOMENTUM);
    Ref velocity = integer(l, IS_FIRST)
                       ? direction
                       : ir_add(g, ir_multiply(g, state(&s, VELOCITIES), momentum),
                                ir_multiply(g, direction, one_minus(g, option(&s, DAMPENING))));
    store(&s, VELOCITIES, velocity);
    direction =
        integer(l, NESTEROV) ? ir_add(g, direction, ir_multiply(g, velocity, momentum)) : velocity;
  }
  descend(&s, direction, option(&s, SGD_RATE));
}

enum {
  SUMS = 2,
  ADAGRAD_STEPS,
  ADAGRAD_RATE,
  RATE_DECAY,
  ADAGRAD_DECAY,
  ADAGRAD_EPSILON,
  ADAGRAD_MAXIMIZES
};

static bool adagrad_bakes(int position, double value) {
  return position == ADAGRAD_DECAY && value == 0;
}

static void lower_adagrad(Lowering *l) {
  Graph *g = l->g;
  Step s = step_of(l, ADAGRAD_MAXIMIZES);
  Ref gradient = decayed_gradient(&s, ADAGRAD_DECAY);
  Ref sums = ir_add(g, state(&s, SUMS), square(g, gradient));
  store(&s, SUMS, sums);
  Ref slowing = one_minus(g, ir_multiply(g, one_minus(g, option(&s, only_item(l, ADAGRAD_STEPS))),
                                         option(&s, RATE_DECAY)));
  descend(&s, ir_divide(g, gradient, ir_add(g, ir_sqrt(g, sums), option(&s, ADAGRAD_EPSILON))),
          ir_divide(g, option(&s, ADAGRAD_RATE), slowing));
}

static void lower_unscale(Lowering *l) {
  enum { SCALED, FOUND_INFINITY, INVERSE_SCALE };
  Graph *g = l->g;
  Step s = {l, compute_dtype(argument(l, only_item(l, SCALED))->dtype)};
  Ref x = state(&s, SCALED);
  Ref is_finite = all_of(g, is(g, ir_abs(g, x), IR_LESS, INFINITY));
  Ref found = tensor(l, FOUND_INFINITY, FLOATS);
  store(&s, SCALED, ir_multiply(g, x, option(&s, INVERSE_SCALE)));
  result_into(l, ir_select(g, is_finite, found, ir_like(g, found, 1)), FOUND_INFINITY);
}

static void lower_update_scale(Lowering *l) {
  enum { SCALE, STREAK, FOUND_INFINITY, GROWTH, BACKOFF, INTERVAL };
  Graph *g = l->g;
  Ref scale = tensor(l, SCALE, FLOATS);
  DType dtype = ir_dtype(g, scale);
  Ref failed = ir_reshape(g, cast(g, tensor(l, FOUND_INFINITY, FLOATS), DTYPE_BOOL), (Shape){0});
  Ref streak = one_plus(g, tensor(l, STREAK, INTEGERS));
  Ref is_due =
      ir_equal(g, streak, ir_number(g, ir_dtype(g, streak), number_integer(integer(l, INTERVAL))));
  Ref grown = ir_multiply(g, scale, operand(l, GROWTH, dtype));
  grown = ir_select(g, ir_and(g, is_due, is(g, grown, IR_LESS, INFINITY)), grown, scale);
  result_into(l, ir_select(g, failed, ir_multiply(g, scale, operand(l, BACKOFF, dtype)), grown),
              SCALE);
  result_into(l, zero_if(g, ir_or(g, failed, is_due), streak), STREAK);
}

const Operator optimizer_operators[] = {
    {"_fused_adam_ _fused_adam_.tensor_lr", lower_adam, OPERATOR_PER_ITEM, adam_bakes},
    {"_fused_adamw_ _fused_adamw_.tensor_lr", lower_adam, OPERATOR_PER_ITEM, adam_bakes,
     .variant = true},
    {"_fused_sgd_ _fused_sgd_.tensor_lr", lower_sgd, OPERATOR_PER_ITEM, sgd_bakes},
    {"_fused_adagrad_ _fused_adagrad_.tensor_lr", lower_adagrad, OPERATOR_PER_ITEM, adagrad_bakes},
    {"_amp_foreach_non_finite_check_and_unscale_", lower_unscale, OPERATOR_PER_ITEM},
    {"_amp_update_scale_", lower_update_scale},
    {0},
};
