// Layer, batch and group normalisation, with their gradients. They differ in which axes give the
// statistics, and along which the weight and the bias run.
#include "ops/lowering.h"
#include "ops/reduction.h"
#include "ops/strides.h"

typedef struct {
  Ref x;        // Widened, and for groups with its channels split in two axes.
  Shape shape;  // The input's.
  DType dtype;  // The input's.
  AxisSet averaged, weighted;
  Shape parameter_shape;
  // Beside a 16-bit input the parameters may be float32, and then so are the statistics.
  DType parameter_dtype;
} Norm;

static Norm norm_of(Lowering *l, int input, int first_parameter, int parameter_count) {
  Ref x = tensor(l, input, FLOATS);
  Norm n = {.x = widen(l->g, x), .shape = ir_shape(l->g, x), .dtype = ir_dtype(l->g, x)};
  n.parameter_dtype = n.dtype;
  for (int position = first_parameter; position < first_parameter + parameter_count; position++) {
    n.parameter_dtype = is_given(l, position) ? argument(l, position)->dtype : n.parameter_dtype;
  }
  require(l, n.parameter_dtype == n.dtype || n.parameter_dtype == compute_dtype(n.dtype));
  return n;
}

// The argument, widened and shaped to broadcast along `axes`.
static Ref along(Lowering *l, const Norm *n, int position, AxisSet axes) {
  Shape shape = ir_shape(l->g, n->x);
  for (int axis = 0; axis < shape.rank; axis++) {
    shape.sizes[axis] = axes_have(axes, axis) ? shape.sizes[axis] : 1;
  }
  return ir_reshape(l->g, operand(l, position, ir_dtype(l->g, n->x)), shape);
}

static Ref parameter(Lowering *l, const Norm *n, int position) {
  const Node *given = graph_node(l->g, tensor(l, position, FLOATS));
  require(l, given->dtype == n->parameter_dtype && shape_equal(&given->shape, &n->parameter_shape));
  return along(l, n, position, n->weighted);
}

typedef struct {
  Ref mean, variance;
} Moments;

static Moments moments_of(Graph *g, const Norm *n) {
  Ref mean = mean_over(g, n->x, n->averaged);
  return (Moments){mean, mean_over(g, square(g, ir_subtract(g, n->x, mean)), n->averaged)};
}

static Ref scale_for(Lowering *l, Ref variance, int epsilon) {
  return ir_rsqrt(l->g, ir_add(l->g, variance, operand(l, epsilon, ir_dtype(l->g, variance))));
}

// The bias follows the weight.
static Ref normalized(Lowering *l, const Norm *n, Ref mean, Ref scale, int weight) {
  Graph *g = l->g;
  Ref y = ir_multiply(g, ir_subtract(g, n->x, mean), scale);
  y = is_given(l, weight) ? ir_multiply(g, y, parameter(l, n, weight)) : y;
  y = is_given(l, weight + 1) ? ir_add(g, y, parameter(l, n, weight + 1)) : y;
  return cast(g, ir_reshape(g, y, n->shape), n->dtype);
}

static void parameter_result(Lowering *l, const Norm *n, Ref value, Shape shape) {
  result(l, cast(l->g, ir_reshape(l->g, value, shape), n->parameter_dtype));
}

typedef struct {
  Ref mean, scale;
  bool are_fixed;  // Whether they do not depend on the input.
  int weight, wanted;
  bool channels_last;
} Backward;

// The incoming gradient is the first argument.
static void gradient_results(Lowering *l, const Norm *n, Backward b) {
  Graph *g = l->g;
  Ref incoming = along(l, n, 0, ~0U);
  Ref normal = ir_multiply(g, ir_subtract(g, n->x, b.mean), b.scale);
  Ref by_normal =
      is_given(l, b.weight) ? ir_multiply(g, incoming, parameter(l, n, b.weight)) : incoming;
  if (!b.are_fixed) {
    Ref parallel =
        ir_multiply(g, normal, mean_over(g, ir_multiply(g, by_normal, normal), n->averaged));
    by_normal =
        ir_subtract(g, ir_subtract(g, by_normal, mean_over(g, by_normal, n->averaged)), parallel);
  }
  if (wants_result(l, b.wanted, 0)) {
    result_image(l, cast(g, ir_reshape(g, ir_multiply(g, by_normal, b.scale), n->shape), n->dtype),
                 b.channels_last);
  }
  for (int item = 1; item <= 2; item++) {
    if (wants_result(l, b.wanted, item)) {
      Ref terms = item == 1 ? ir_multiply(g, incoming, normal) : incoming;
      parameter_result(l, n, ir_reduce(g, IR_ADD, terms, ~n->weighted), n->parameter_shape);
    }
  }
}

static Norm layer_norm_of(Lowering *l, int input, int weight) {
  Norm n = norm_of(l, input, weight, 2);
  n.parameter_shape = shape_in(l, input + 1);
  n.averaged = n.weighted =
      axes_below(n.shape.rank) & ~axes_below(MAX(n.shape.rank - n.parameter_shape.rank, 0));
  Shape trailing = shape_select(&n.shape, n.averaged);
  require(l, trailing.rank > 0 && shape_equal(&trailing, &n.parameter_shape) &&
                 shape_elements(&trailing) > 0);
  return n;
}

static void lower_layer_norm(Lowering *l) {
  enum { INPUT, WEIGHT = 2, EPSILON = 4 };
  Norm n = layer_norm_of(l, INPUT, WEIGHT);
  Moments m = moments_of(l->g, &n);
  Ref scale = scale_for(l, m.variance, EPSILON);
  result(l, normalized(l, &n, m.mean, scale, WEIGHT));
  parameter_result(l, &n, m.mean, ir_shape(l->g, scale));
  parameter_result(l, &n, scale, ir_shape(l->g, scale));
}

static void lower_layer_norm_backward(Lowering *l) {
  enum { INPUT = 1, MEAN = 3, SCALE, WEIGHT, WANTED = 7 };
  Norm n = layer_norm_of(l, INPUT, WEIGHT);
  gradient_results(l, &n,
                   (Backward){along(l, &n, MEAN, ~n.averaged), along(l, &n, SCALE, ~n.averaged),
                              .weight = WEIGHT, .wanted = WANTED});
}

static Norm batch_norm_of(Lowering *l, int input, int parameter_count) {
  Norm n = norm_of(l, input, input + 1, parameter_count);
  n.weighted = axis_set(1);
  n.averaged = axes_below(n.shape.rank) & ~n.weighted;
  n.parameter_shape = shape_select(&n.shape, n.weighted);
  require(l, n.shape.rank >= 2 && shape_elements(&n.shape) > 0);
  return n;
}

static void update_running(Lowering *l, const Norm *n, int position, Ref observed, Ref momentum) {
  Graph *g = l->g;
  if (is_given(l, position)) {
    Ref kept = ir_multiply(g, parameter(l, n, position), one_minus(g, momentum));
    Ref updated =
        ir_reshape(g, ir_add(g, kept, ir_multiply(g, observed, momentum)), n->parameter_shape);
    result_into(l, cast(g, updated, n->parameter_dtype), position);
  }
}

static void lower_batch_norm(Lowering *l) {
  enum { INPUT, WEIGHT, RUNNING_MEAN = 3, RUNNING_VARIANCE, TRAINS, MOMENTUM, EPSILON };
  Graph *g = l->g;
  Norm n = batch_norm_of(l, INPUT, 4);
  bool trains = integer(l, TRAINS);
  Moments m = trains
                  ? moments_of(g, &n)
                  : (Moments){parameter(l, &n, RUNNING_MEAN), parameter(l, &n, RUNNING_VARIANCE)};
  Ref scale = scale_for(l, m.variance, EPSILON);
  result_image(l, normalized(l, &n, m.mean, scale, WEIGHT),
               prefers_channels_last(argument(l, INPUT)));
  if (!trains) {
    result(l, ir_zeros(g, n.parameter_dtype, (Shape){1, {0}}));
    result(l, ir_zeros(g, n.parameter_dtype, (Shape){1, {0}}));
    return;
  }
  parameter_result(l, &n, m.mean, n.parameter_shape);
  parameter_result(l, &n, scale, n.parameter_shape);
  require(l, is_given(l, RUNNING_MEAN) == is_given(l, RUNNING_VARIANCE));
  Ref count = ir_count(g, ir_dtype(g, scale), n.x, n.averaged);
  Ref unbiased =
      ir_divide(g, ir_multiply(g, m.variance, count), ir_subtract(g, count, ir_like(g, count, 1)));
  Ref momentum = operand(l, MOMENTUM, ir_dtype(g, scale));
  update_running(l, &n, RUNNING_MEAN, m.mean, momentum);
  update_running(l, &n, RUNNING_VARIANCE, unbiased, momentum);
}

static void lower_batch_norm_backward(Lowering *l) {
  enum { INPUT = 1, WEIGHT, RUNNING_MEAN, RUNNING_VARIANCE, MEAN, SCALE, TRAINS, EPSILON, WANTED };
  Norm n = batch_norm_of(l, INPUT, 3);
  bool trains = integer(l, TRAINS);
  Ref mean = along(l, &n, trains ? MEAN : RUNNING_MEAN, n.weighted);
  Ref scale = trains ? along(l, &n, SCALE, n.weighted)
                     : scale_for(l, along(l, &n, RUNNING_VARIANCE, n.weighted), EPSILON);
  gradient_results(
      l, &n,
      (Backward){mean, scale, !trains, WEIGHT, WANTED, prefers_channels_last(argument(l, INPUT))});
}

// The arguments from `sizes` are the batch, the channels, the pixels and the groups.
static Norm group_norm_of(Lowering *l, int input, int weight, int sizes) {
  Norm n = norm_of(l, input, weight, sizes - weight);
  int64_t groups = MAX(integer(l, sizes + 3), 1);
  Shape split = ir_shape(l->g, ir_unsqueeze(l->g, n.x, 1));
  Shape sample = shape_select(&n.shape, ~axis_set(0));
  require(l, n.shape.rank >= 2 && shape_elements(&sample) > 0 &&
                 integer(l, sizes) == n.shape.sizes[0] &&
                 integer(l, sizes + 1) == n.shape.sizes[1] && integer(l, sizes + 3) > 0);
  split.sizes[1] = groups;
  split.sizes[2] /= groups;
  n.x = ir_reshape(l->g, n.x, split);
  n.averaged = axes_below(split.rank) & ~axes_below(2);
  n.weighted = axis_set(1) | axis_set(2);
  n.parameter_shape = shape_select(&n.shape, axis_set(1));
  return n;
}

static void lower_group_norm(Lowering *l) {
  enum { INPUT, WEIGHT, SIZES = 3, EPSILON = 7 };
  Norm n = group_norm_of(l, INPUT, WEIGHT, SIZES);
  Moments m = moments_of(l->g, &n);
  Ref scale = scale_for(l, m.variance, EPSILON);
  Shape by_group = ir_shape_along(l->g, n.x, axes_below(2));
  result_image(l, normalized(l, &n, m.mean, scale, WEIGHT),
               prefers_channels_last(argument(l, INPUT)));
  parameter_result(l, &n, m.mean, by_group);
  parameter_result(l, &n, scale, by_group);
}

static void lower_group_norm_backward(Lowering *l) {
  enum { INPUT = 1, MEAN, SCALE, WEIGHT, SIZES, WANTED = 9 };
  Norm n = group_norm_of(l, INPUT, WEIGHT, SIZES);
  gradient_results(l, &n,
                   (Backward){along(l, &n, MEAN, ~n.averaged), along(l, &n, SCALE, ~n.averaged),
                              false, WEIGHT, WANTED, prefers_channels_last(argument(l, INPUT))});
}

const Operator normalization_operators[] = {
    {"native_layer_norm", lower_layer_norm},
    {"native_layer_norm_backward", lower_layer_norm_backward},
    {"native_batch_norm _native_batch_norm_legit", lower_batch_norm, OPERATOR_UPDATES_STATE},
    {"native_batch_norm_backward", lower_batch_norm_backward},
    {"native_group_norm", lower_group_norm},
    {"native_group_norm_backward", lower_group_norm_backward},
    {0},
};
