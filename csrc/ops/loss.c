// Loss functions and their gradients.
#include <float.h>

#include "ops/pointwise.h"
#include "ops/reduction.h"

typedef enum { REDUCE_NONE, REDUCE_MEAN, REDUCE_SUM } LossReduction;

typedef struct {
  Ref scores;   // With the classes last.
  Ref classes;  // Zero where ignored.
  Ref counted;
  Ref weights;  // Of each target. Zero where ignored.
  LossReduction reduction;
} Targets;

// The arguments from `first` are the scores, targets, class weights, reduction and ignored class.
static Targets targets_of(Lowering *l, int first) {
  Graph *g = l->g;
  Ref scores = tensor(l, first, FLOATS);
  Ref given = tensor(l, first + 1, INTEGERS);
  int rank = ir_rank(g, scores);
  scores = ir_move_axis(g, scores, rank > 1, rank - 1);
  int64_t class_count = ir_size(g, scores, rank - 1);
  Shape batch = ir_shape_along(g, scores, axes_below(rank) >> 1);
  require(l, ir_dtype(g, given) == DTYPE_I64 && ir_has_shape(g, given, batch) &&
                 (l->op->variant ? rank == l->op->variant : rank <= 2));
  Ref ignored = ir_number(g, DTYPE_I64, number_integer(integer(l, first + 4)));
  Ref counted = ir_not_equal(g, given, ignored);
  Ref classes = zero_unless(g, counted, given);
  Ref end = ir_number(g, DTYPE_I64, number_integer(class_count));
  fault_if(l, ir_or(g, is(g, classes, IR_LESS, 0), ir_greater_equal(g, classes, end)), FAULT_INDEX);
  classes = ir_convert(g, classes, ir_index_dtype(class_count));
  Ref weights = cast(g, counted, compute_dtype(ir_dtype(g, scores)));
  if (is_given(l, first + 2)) {
    Ref table = tensor(l, first + 2, FLOATS);
    require(l, ir_dtype(g, table) == ir_dtype(g, scores) && ir_rank(g, table) == 1 &&
                   ir_size(g, table, 0) == class_count);
    weights = zero_unless(g, counted, widen(g, items_at(g, table, classes)));
  }
  return (Targets){scores, classes, counted, weights, (LossReduction)integer(l, first + 3)};
}

static void lower_nll_loss(Lowering *l) {
  Graph *g = l->g;
  Targets t = targets_of(l, 0);
  DType dtype = ir_dtype(g, t.scores);
  int batch_rank = ir_rank(g, t.classes);
  Ref picked = take_along_last(g, t.scores, t.classes);
  Ref losses = zero_unless(g, t.counted, ir_negate(g, ir_multiply(g, widen(g, picked), t.weights)));
  Ref total_weight = ir_reduce(g, IR_ADD, t.weights, ~0U);
  if (t.reduction == REDUCE_NONE && batch_rank) {
    total_weight = ir_like(g, total_weight, 0);
  } else {
    losses = ir_reduce(g, IR_ADD, losses, ~0U);
    losses = t.reduction == REDUCE_MEAN ? ir_divide(g, losses, total_weight) : losses;
  }
  result(l, cast(g, losses, dtype));
  result(l, cast(g, total_weight, dtype));
}

static void lower_nll_loss_backward(Lowering *l) {
  enum { INCOMING, SCORES, TOTAL_WEIGHT = 6 };
  Graph *g = l->g;
  Targets t = targets_of(l, SCORES);
  DType wide = ir_dtype(g, t.weights);
  Ref incoming = operand(l, INCOMING, wide);
  if (t.reduction == REDUCE_MEAN) {
    incoming = ir_divide(g, incoming, operand(l, TOTAL_WEIGHT, wide));
  }
  int last = ir_rank(g, t.classes);
  Ref slopes = zero_unless(g, t.counted, ir_negate(g, ir_multiply(g, incoming, t.weights)));
  Ref columns = ir_iota(g, ir_dtype(g, t.classes), ir_shape(g, t.scores), last);
  Ref is_target = ir_equal(g, columns, ir_unsqueeze(g, t.classes, last));
  Ref gradient =
      ir_move_axis(g, zero_unless(g, is_target, ir_unsqueeze(g, slopes, last)), last, last > 0);
  result(l, cast(g, gradient, ir_dtype(g, t.scores)));
}

// The losses that compare element by element. Their variant is one of these.
typedef enum { SQUARED, HUBER, SMOOTH_L1, CROSS_ENTROPY } Penalty;

typedef struct {
  Ref losses, slopes;
  LossReduction reduction;
} Comparison;

static Comparison cross_entropy(Lowering *l, Ref x, Ref target, int weight) {
  enum { LOWEST_LOG = -100 };
  Graph *g = l->g;
  Ref inside = ir_and(g, is(g, ir_minimum(g, x, target), IR_GREATER_EQUAL, 0),
                      is(g, ir_maximum(g, x, target), IR_LESS_EQUAL, 1));
  fault_if(l, ir_not(g, inside), FAULT_PROBABILITIES);
  Ref floor = ir_like(g, x, LOWEST_LOG);
  Ref if_true = ir_multiply(g, target, ir_maximum(g, ir_log(g, x), floor));
  Ref if_false =
      ir_multiply(g, one_minus(g, target), ir_maximum(g, ir_log1p(g, ir_negate(g, x)), floor));
  Ref spread = ir_maximum(g, ir_multiply(g, x, one_minus(g, x)), ir_like(g, x, 1e-12));
  Ref weights = is_given(l, weight)
                    ? ir_expand(g, operand(l, weight, ir_dtype(g, x)), ir_shape(g, x))
                    : ir_like(g, x, 1);
  return (Comparison){ir_multiply(g, ir_negate(g, ir_add(g, if_true, if_false)), weights),
                      ir_multiply(g, ir_divide(g, ir_subtract(g, x, target), spread), weights),
                      (LossReduction)integer(l, weight + 1)};
}

// The arguments from `first` are the input, the target and the options.
static Comparison comparison_of(Lowering *l, int first) {
  Graph *g = l->g;
  require(l, argument(l, first)->dtype == argument(l, first + 1)->dtype);
  Ref x = widen(g, tensor(l, first, FLOATS));
  Ref target = widen(g, tensor(l, first + 1, FLOATS));
  if (l->op->variant == CROSS_ENTROPY) {
    require(l, ir_has_shape(g, x, ir_shape(g, target)));
    return cross_entropy(l, x, target, first + 2);
  }
  Ref error = ir_subtract(g, x, target);
  LossReduction reduction = (LossReduction)integer(l, first + 2);
  if (l->op->variant == SQUARED) {
    return (Comparison){square(g, error), times(g, error, 2), reduction};
  }
  require_between(l, first + 3, FLT_MIN, FLT_MAX);
  Ref knee = operand(l, first + 3, ir_dtype(g, x));
  Ref slopes = clamped(g, error, ir_negate(g, knee), knee);
  Ref losses = ir_multiply(g, slopes, ir_subtract(g, error, times(g, slopes, 0.5)));
  return l->op->variant == HUBER
             ? (Comparison){losses, slopes, reduction}
             : (Comparison){ir_divide(g, losses, knee), ir_divide(g, slopes, knee), reduction};
}

static void lower_comparison(Lowering *l) {
  Graph *g = l->g;
  Comparison c = comparison_of(l, 0);
  DType dtype = argument(l, 0)->dtype;
  if (c.reduction == REDUCE_NONE) {
    result_elementwise(l, cast(g, c.losses, dtype), 0, 2);
    return;
  }
  Ref reduced = (c.reduction == REDUCE_MEAN ? mean_over : sum_over)(g, c.losses, ~0U);
  result(l, cast(g, ir_reshape(g, reduced, (Shape){0}), dtype));
}

static void lower_comparison_backward(Lowering *l) {
  Graph *g = l->g;
  Comparison c = comparison_of(l, 1);
  DType wide = ir_dtype(g, c.slopes);
  Ref incoming = operand(l, 0, wide);
  if (c.reduction == REDUCE_MEAN) {
    incoming = ir_divide(g, incoming, ir_count(g, wide, tensor(l, 1, FLOATS), ~0U));
  }
  result(l, cast(g, ir_multiply(g, c.slopes, incoming), argument(l, 1)->dtype));
}

#define COMPARISON(name, penalty)                                     \
  {name, lower_comparison, .variant = (penalty)}, {                   \
    name "_backward", lower_comparison_backward, .variant = (penalty) \
  }

// For images, the variant is the rank of the scores.
const Operator loss_operators[] = {
    {"nll_loss_forward", lower_nll_loss},
    {"nll_loss_backward", lower_nll_loss_backward},
    {"nll_loss2d_forward", lower_nll_loss, .variant = 4},
    {"nll_loss2d_backward", lower_nll_loss_backward, .variant = 4},
    COMPARISON("mse_loss", SQUARED),
    COMPARISON("huber_loss", HUBER),
    COMPARISON("smooth_l1_loss", SMOOTH_L1),
    COMPARISON("binary_cross_entropy", CROSS_ENTROPY),
    {0},
};
