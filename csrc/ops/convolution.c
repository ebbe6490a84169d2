// Convolutions in one to three dimensions, plain and transposed, and their gradients.
// A transposed convolution is the plain one's gradient for its input, so three products serve all.
#include "ops/lowering.h"
#include "ops/strides.h"

// As for the plain convolution from a `large` array to a `small` one.
typedef struct {
  int count;  // Of spatial axes.
  int32_t stride[MAX_SPATIAL_RANK], margin[MAX_SPATIAL_RANK], dilation[MAX_SPATIAL_RANK];
  int32_t groups;
  bool is_transposed;
  Precision precision;
} Geometry;

enum { STRIDE, MARGIN, DILATION, TRANSPOSED, EXTRA_OUTPUT, GROUPS };

static Geometry geometry_of(Lowering *l, Ref x, Ref kernel, int first) {
  Graph *g = l->g;
  Geometry c = {
      .count = ir_rank(g, x) - 2, .groups = 1, .is_transposed = integer(l, first + TRANSPOSED)};
  int64_t groups = integer(l, first + GROUPS);
  if (!require(l, c.count >= 1 && c.count <= MAX_SPATIAL_RANK &&
                      ir_rank(g, kernel) == c.count + 2 && groups >= 1 &&
                      groups <= ir_size(g, kernel, 0) && ir_dtype(g, x) == ir_dtype(g, kernel) &&
                      ir_elements(g, x) && ir_elements(g, kernel))) {
    return (Geometry){.groups = 1};
  }
  c.groups = (int32_t)groups;
  c.precision =
      compute_dtype(ir_dtype(g, x)) == ir_dtype(g, x) ? l->call->precision : PRECISION_DEFAULT;
  for (int option = STRIDE; option <= DILATION; option++) {
    require(l, list_count(l, first + option) == 1 || list_count(l, first + option) == c.count);
  }
  for (int i = 0; i < c.count; i++) {
    c.stride[i] = (int32_t)spatial_integer(l, first + STRIDE, i, 1);
    c.margin[i] = (int32_t)spatial_integer(l, first + MARGIN, i, 0);
    c.dilation[i] = (int32_t)spatial_integer(l, first + DILATION, i, 1);
    c.count = require(l, c.stride[i] > 0 && c.dilation[i] > 0) ? c.count : 0;
  }
  return c;
}

static Sliding plain_sliding(const Geometry *c) {
  Sliding s = {.feature_groups = 1, .batch_groups = 1};
  for (int i = 0; i < MAX_SPATIAL_RANK; i++) {
    s.stride[i] = s.input_dilation[i] = s.kernel_dilation[i] = 1;
    s.low_margin[i] = s.high_margin[i] = c->margin[i];
  }
  return s;
}

static int32_t reach_of(const Geometry *c, const Shape *kernel, int i) {
  return (int32_t)(kernel->sizes[i + 2] - 1) * c->dilation[i];
}

// The elements at the end of the large array that no window covers.
static int32_t leftover(const Geometry *c, const Shape *large, const Shape *small,
                        const Shape *kernel, int i) {
  int64_t covered = (small->sizes[i + 2] - 1) * c->stride[i] + reach_of(c, kernel, i) + 1;
  return (int32_t)(large->sizes[i + 2] - covered) + 2 * c->margin[i];
}

static Ref to_small(Graph *g, const Geometry *c, Ref large, Ref kernel) {
  Sliding s = plain_sliding(c);
  s.feature_groups = c->groups;
  for (int i = 0; i < c->count; i++) {
    s.stride[i] = c->stride[i];
    s.kernel_dilation[i] = c->dilation[i];
  }
  return ir_convolve(g, large, kernel, &s, c->precision);
}

// Exchanges a kernel's inputs and outputs within each group.
static Ref swap_features(Graph *g, Ref kernel, int groups) {
  Shape shape = ir_shape(g, kernel);
  Shape grouped = ir_shape(g, ir_unsqueeze(g, kernel, 0));
  grouped.sizes[0] = groups;
  grouped.sizes[1] /= groups;
  shape.sizes[0] = groups * shape.sizes[1];
  shape.sizes[1] = grouped.sizes[1];
  return ir_reshape(g, ir_move_axis(g, ir_reshape(g, kernel, grouped), 1, 2), shape);
}

static Ref to_large(Graph *g, const Geometry *c, Ref small, Ref kernel, const Shape *large) {
  Shape small_shape = ir_shape(g, small);
  Shape kernel_shape = ir_shape(g, kernel);
  Sliding s = plain_sliding(c);
  s.feature_groups = c->groups;
  for (int i = 0; i < c->count; i++) {
    s.input_dilation[i] = c->stride[i];
    s.kernel_dilation[i] = c->dilation[i];
    s.low_margin[i] = reach_of(c, &kernel_shape, i) - c->margin[i];
    s.high_margin[i] = s.low_margin[i] + leftover(c, large, &small_shape, &kernel_shape, i);
  }
  Ref mirrored = ir_reverse(g, swap_features(g, kernel, c->groups), axes_below(c->count) << 2);
  return ir_convolve(g, small, mirrored, &s, c->precision);
}

// [batch, features, length] as [groups, features of a group, batch and length].
static Ref by_group(Graph *g, Ref x, int groups) {
  Shape s = ir_shape(g, x);
  Shape grouped = {3, {groups, s.sizes[1] / groups, s.sizes[0] * s.sizes[2]}};
  return ir_reshape(g, ir_move_axis(g, x, 0, 1), grouped);
}

// A kernel's length is never padded, so a signal's gradient must not serve as one.
enum { MAX_SEPARATE_TAPS = 16 };

static Ref to_kernel_by_taps(Graph *g, const Geometry *c, Ref large, Ref small,
                             const Shape *kernel) {
  Shape margin = ir_shape(g, large);
  margin.sizes[2] = c->margin[0];
  Ref zeros = ir_zeros(g, ir_dtype(g, large), margin);
  large = c->margin[0] ? ir_concatenate(g, (Ref[]){zeros, large, zeros}, 3, 2) : large;
  Ref rows = by_group(g, small, c->groups);
  Ref taps[MAX_SEPARATE_TAPS] = {0};
  for (int tap = 0; tap < kernel->sizes[2]; tap++) {
    Ref start = ir_constant(g, DTYPE_I64, number_integer((int64_t)tap * c->dilation[0]));
    Ref seen = ir_slice(g, large, 2, start, ir_size(g, small, 2), c->stride[0]);
    Ref sums = ir_dot(g, rows, by_group(g, seen, c->groups),
                      (Contraction){1, 2, 2, ir_dtype(g, large), c->precision});
    taps[tap] = ir_reshape(g, sums, (Shape){3, {kernel->sizes[0], kernel->sizes[1], 1}});
  }
  return ir_concatenate(g, taps, (int)kernel->sizes[2], 2);
}

// The small array slides over the large one, and the batch is contracted.
static Ref to_kernel(Graph *g, const Geometry *c, Ref large, Ref small, const Shape *kernel) {
  if (c->count == 1 && kernel->sizes[2] <= MAX_SEPARATE_TAPS) {
    return to_kernel_by_taps(g, c, large, small, kernel);
  }
  Shape large_shape = ir_shape(g, large);
  Shape small_shape = ir_shape(g, small);
  Sliding s = plain_sliding(c);
  s.batch_groups = c->groups;
  for (int i = 0; i < c->count; i++) {
    s.stride[i] = c->dilation[i];
    s.kernel_dilation[i] = c->stride[i];
    s.high_margin[i] -= leftover(c, &large_shape, &small_shape, kernel, i);
  }
  Ref swapped =
      ir_convolve(g, ir_move_axis(g, large, 0, 1), ir_move_axis(g, small, 0, 1), &s, c->precision);
  return ir_move_axis(g, swapped, 0, 1);
}

// The CPU's float64 kernels in three dimensions keep to the usual format.
static bool is_channels_last(const Lowering *l, int input, int kernel) {
  return (prefers_channels_last(argument(l, input)) ||
          prefers_channels_last(argument(l, kernel))) &&
         (argument(l, input)->count == 4 || argument(l, input)->dtype != DTYPE_F64);
}

static void lower_convolution(Lowering *l) {
  enum { INPUT, KERNEL, BIAS, OPTIONS };
  Graph *g = l->g;
  Geometry c = geometry_of(l, tensor(l, INPUT, NUMBERS), tensor(l, KERNEL, NUMBERS), OPTIONS);
  Ref x = widen(g, tensor(l, INPUT, NUMBERS));
  Ref kernel = widen(g, tensor(l, KERNEL, NUMBERS));
  require(l, dtype_is_float(ir_dtype(g, x)) || ir_dtype(g, x) == DTYPE_I64);
  Shape large = ir_shape(g, x);
  for (int i = 0; i < c.count; i++) {
    int64_t extra = spatial_integer(l, OPTIONS + EXTRA_OUTPUT, i, 0);
    require(l, !c.is_transposed || extra < MAX(c.stride[i], c.dilation[i]));
    large.sizes[i + 2] = (large.sizes[i + 2] - 1) * c.stride[i] - 2 * (int64_t)c.margin[i] +
                         reach_of(&c, &graph_node(g, kernel)->shape, i) + extra + 1;
  }
  Ref y = c.is_transposed ? to_large(g, &c, x, kernel, &large) : to_small(g, &c, x, kernel);
  if (is_given(l, BIAS)) {
    Ref bias = tensor(l, BIAS, NUMBERS);
    require(l, ir_dtype(g, bias) == argument(l, INPUT)->dtype &&
                   ir_size(g, bias, 0) == ir_size(g, y, 1));
    y = ir_add(g, y, ir_broadcast(g, widen(g, bias), ir_shape(g, y), axis_set(1)));
  }
  result_image(l, cast(g, y, argument(l, INPUT)->dtype), is_channels_last(l, INPUT, KERNEL));
}

static void lower_convolution_backward(Lowering *l) {
  enum { INCOMING, INPUT, KERNEL, OPTIONS = 4, WANTED = 10 };
  Graph *g = l->g;
  Geometry c = geometry_of(l, tensor(l, INPUT, FLOATS), tensor(l, KERNEL, FLOATS), OPTIONS);
  DType dtype = argument(l, INPUT)->dtype;
  Ref incoming = widen(g, tensor(l, INCOMING, FLOATS));
  Ref x = widen(g, tensor(l, INPUT, FLOATS));
  Ref kernel = widen(g, tensor(l, KERNEL, FLOATS));
  Shape shapes[] = {ir_shape(g, x), ir_shape(g, kernel)};
  Ref gradients[] = {
      c.is_transposed ? to_small(g, &c, incoming, kernel)
                      : to_large(g, &c, incoming, kernel, &shapes[0]),
      to_kernel(g, &c, c.is_transposed ? incoming : x, c.is_transposed ? x : incoming, &shapes[1]),
      ir_reduce(g, IR_ADD, incoming, ~axis_set(1)),
  };
  // A transposed convolution's extra output may leave room for further windows.
  for (int axis = 2; axis < shapes[0].rank; axis++) {
    gradients[0] = ir_resize(g, gradients[0], axis, shapes[0].sizes[axis]);
  }
  for (int i = 0; i < (int)COUNT_OF(gradients); i++) {
    if (wants_result(l, WANTED, i)) {
      result_image(l, cast(g, gradients[i], dtype), is_channels_last(l, INPUT, KERNEL));
    }
  }
}

const Operator convolution_operators[] = {
    {"convolution _convolution", lower_convolution, OPERATOR_MULTIPLIES_MATRICES},
    {"convolution_backward", lower_convolution_backward, OPERATOR_MULTIPLIES_MATRICES},
    {0},
};
