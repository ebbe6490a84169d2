// The distributions that are drawn by rejection. Each element keeps the first of its own proposals
// that is accepted, so it does not depend on how long the others take.
#include <float.h>

#include "ops/gamma.h"
#include "ops/numerics.h"
#include "ops/random_bits.h"
#include "ops/reduction.h"

// Over a fifth of proposals are accepted, so fewer than 1 element in 10^12 is left with `fallback`.
enum { MAX_ATTEMPTS = 128 };

// No sample is negative. A second array of flags would make XLA compute each proposal twice.
enum { PENDING = -1 };

typedef struct {
  Loop loop;
  Ref fallback;
  Source source;  // This attempt's.
} Attempts;

static Attempts attempts_begin(Source source, Ref fallback, Ref is_random) {
  Graph *g = source.g;
  Ref initial = constant_if(g, is_random, PENDING, fallback);
  Loop loop = ir_loop_begin(g, int32_constant(g, MAX_ATTEMPTS), &initial, 1);
  return (Attempts){loop, fallback, source_branch(source, loop.step)};
}

static Ref if_pending(Graph *g, Ref drawn, Ref replacement) {
  return ir_select(g, is(g, drawn, IR_EQUAL, PENDING), replacement, drawn);
}

static Ref attempts_end(Attempts *attempts, Ref proposal, Ref is_accepted) {
  Graph *g = attempts->source.g;
  Loop *loop = &attempts->loop;
  Ref next =
      if_pending(g, loop->state[0], constant_if(g, ir_not(g, is_accepted), PENDING, proposal));
  ir_loop_end(g, loop, &next, all_of(g, is(g, loop->state[0], IR_NOT_EQUAL, PENDING)));
  return if_pending(g, loop->state[0], attempts->fallback);
}

// A Poisson distribution, or a binomial one if it has `trials`.
typedef struct {
  Ref mean, variance, mode, trials;
} Counts;

// Up to a constant. A binomial count is a Poisson one, given its sum with that of the failures.
static Ref log_chance(Graph *g, Counts counts, Ref k) {
  Ref successes = log_poisson(g, k, counts.mean);
  if (!counts.trials) {
    return successes;
  }
  Ref failures = ir_subtract(g, counts.trials, k);
  Ref y =
      ir_add(g, successes, log_poisson(g, failures, ir_subtract(g, counts.trials, counts.mean)));
  return constant_if(g, is(g, failures, IR_LESS, 0), -INFINITY, y);
}

// The ratio of uniforms: for (u, v) uniform where u^2 <= f(v / u), v / u has the density f. That
// region fits a box of Stadlober's width at every mean, so small means need no other method.
static Ref draw_count(Source source, Counts counts) {
  Graph *g = source.g;
  Ref spread = ir_sqrt(g, plus(g, counts.variance, 0.5));
  Ref width = plus(g, times(g, spread, 2 * sqrt(2 / M_E)), 3 - 2 * sqrt(3 / M_E));
  Ref peak = log_chance(g, counts, counts.mode);
  Ref is_random = ir_and(g, is(g, counts.mean, IR_GREATER, 0), is(g, width, IR_LESS, INFINITY));
  Attempts attempts = attempts_begin(source, ir_floor(g, counts.mean), is_random);
  Ref u = open_uniform(attempts.source);
  Ref v = ir_multiply(g, width, plus(g, open_uniform(source_next(attempts.source)), -0.5));
  // The whole part of the mean is added last, since a large one leaves no bits for fractions.
  Ref whole = ir_floor(g, counts.mean);
  Ref centre = plus(g, ir_subtract(g, counts.mean, whole), 0.5);
  Ref k = ir_add(g, whole, ir_floor(g, ir_add(g, centre, ir_divide(g, v, u))));
  Ref is_under =
      ir_less_equal(g, times(g, ir_log(g, u), 2), ir_subtract(g, log_chance(g, counts, k), peak));
  return attempts_end(&attempts, k, ir_and(g, is_under, is(g, k, IR_GREATER_EQUAL, 0)));
}

static Source source_like(Lowering *l, Ref x) {
  return source_of(l, ir_shape(l->g, x), ir_dtype(l->g, x));
}

static void lower_poisson(Lowering *l) {
  Graph *g = l->g;
  Ref input = tensor(l, 0, FLOATS);
  Ref rate = widen(g, input);
  fault_if(l, ir_not(g, is(g, rate, IR_GREATER_EQUAL, 0)), FAULT_PARAMETER);
  Ref drawn = draw_count(source_like(l, rate), (Counts){rate, rate, ir_floor(g, rate)});
  result(l, cast(g, drawn, ir_dtype(g, input)));
}

static void lower_binomial(Lowering *l) {
  Graph *g = l->g;
  DType dtype = ir_dtype(g, tensor(l, 0, FLOATS));
  require(l, argument(l, 1)->dtype == dtype);
  Ref chance = operand(l, 1, compute_dtype(dtype));
  Ref trials = expand_with(g, at_least(g, operand(l, 0, compute_dtype(dtype)), 0), chance);
  // It counts the rarer outcome, whose mean is exact.
  Ref rare = at_least(g, ir_minimum(g, chance, one_minus(g, chance)), 0);
  Ref mean = ir_multiply(g, trials, rare);
  Counts counts = {mean, ir_multiply(g, mean, one_minus(g, rare)),
                   ir_floor(g, ir_add(g, mean, rare)), trials};
  Ref drawn = draw_count(source_like(l, trials), counts);
  drawn = ir_select(g, is(g, chance, IR_GREATER, 0.5), ir_subtract(g, trials, drawn), drawn);
  result(l, cast(g, drawn, dtype));
}

// A gamma variate is `base` times exp(`log_factor`), which underflows for a small shape.
typedef struct {
  Ref base, log_factor;
} GammaDraw;

// Marsaglia and Tsang's method: the cube root of a gamma variate is nearly normal. A shape below 1
// is drawn as the next higher one, times a uniform number to the power 1 / shape.
static GammaDraw draw_gamma(Source source, Ref shape) {
  Graph *g = source.g;
  Ref is_small = is(g, shape, IR_LESS, 1);
  Ref d = plus(g, ir_select(g, is_small, one_plus(g, shape), shape), -1.0 / 3);
  Attempts attempts = attempts_begin(source, d, is(g, d, IR_LESS, INFINITY));
  Ref z = unit_normal(attempts.source);
  Ref log_cube = times(g, ir_log1p(g, ir_multiply(g, z, times(g, ir_rsqrt(g, d), 1.0 / 3))), 3);
  Ref surprise =
      ir_subtract(g, ir_multiply(g, d, exp_excess(g, log_cube)), times(g, square(g, z), 0.5));
  // A root that is not positive gives NaN, and so is rejected.
  Ref is_accepted = ir_less(g, surprise, unit_exponential(source_next(attempts.source)));
  Ref base = attempts_end(&attempts, ir_multiply(g, d, ir_exp(g, log_cube)), is_accepted);
  Ref log_factor = ir_divide(g, ir_log(g, open_uniform(source)), shape);
  return (GammaDraw){base, zero_unless(g, is_small, log_factor)};
}

// As in PyTorch, no sample is zero, so that its logarithm is finite. Nor is one NaN.
static Ref above_zero(Graph *g, Ref x, DType dtype) {
  double least = dtype == DTYPE_F64 ? DBL_MIN : dtype == DTYPE_F16 ? 0x1p-14 : FLT_MIN;
  return constant_if(g, ir_not(g, is(g, x, IR_GREATER, least)), least, x);
}

static void lower_gamma(Lowering *l) {
  Graph *g = l->g;
  Ref shape = tensor(l, 0, FLOATS);
  DType dtype = ir_dtype(g, shape);
  GammaDraw draw = draw_gamma(source_like(l, shape), at_least(g, widen(g, shape), 0));
  Ref drawn = ir_multiply(g, draw.base, ir_exp(g, draw.log_factor));
  result(l, cast(g, above_zero(g, drawn, dtype), dtype));
}

static void lower_dirichlet(Lowering *l) {
  Graph *g = l->g;
  Ref shapes = tensor(l, 0, FLOATS);
  DType dtype = ir_dtype(g, shapes);
  AxisSet last = ir_rank(g, shapes) ? axis_set(ir_rank(g, shapes) - 1) : 0;
  GammaDraw draw = draw_gamma(source_like(l, shapes), at_least(g, widen(g, shapes), 0));
  // Only ratios matter, so a row of tiny shapes need not underflow as a whole.
  Ref largest = ir_reduce_keeping(g, IR_MAXIMUM, draw.log_factor, last);
  Ref factor = ir_exp(g, ir_subtract(g, draw.log_factor, largest));
  Ref weights = above_zero(g, ir_multiply(g, draw.base, factor), dtype);
  Ref shares = above_zero(g, ir_divide(g, weights, sum_over(g, weights, last)), dtype);
  Ref below_one = ir_like(g, shares, 1 - ldexp(1, -significant_bits(dtype)));
  result(l, cast(g, ir_minimum(g, shares, below_one), dtype));
}

const Operator rejection_operators[] = {
    {"poisson", lower_poisson},
    {"binomial", lower_binomial},
    {"_standard_gamma", lower_gamma},
    {"_sample_dirichlet", lower_dirichlet},
    {0},
};
