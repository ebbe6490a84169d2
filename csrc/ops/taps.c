#include "ops/taps.h"

#include <math.h>

#include "ops/numerics.h"

static Shape grid(Lowering *l, const Extent *extent, int64_t outputs, int64_t taps) {
  require(l, outputs > 0 && extent->inputs > 0 && extent->inputs < INT32_MAX / MAX(outputs, 1) / 2);
  return (Shape){2, {outputs, taps}};
}

static Ref outputs_of(Graph *g, Shape shape) { return ir_iota(g, DTYPE_I32, shape, 0); }
static Ref taps_of(Graph *g, Shape shape) { return ir_iota(g, DTYPE_I32, shape, 1); }

static Ref within(Graph *g, Ref positions, int64_t inputs) {
  return clamped(g, positions, ir_like(g, positions, 0), int32_number(g, inputs - 1));
}

static Ref reciprocal_count(Graph *g, Ref counted, DType dtype) {
  Ref count = ir_reduce_keeping(g, IR_ADD, ir_convert(g, counted, dtype), axis_set(1));
  return ir_expand(g, over(g, 1, count), ir_shape(g, counted));
}

enum { KERNEL, STRIDE, MARGIN };

static Taps window_taps(Lowering *l, const Extent *extent, int64_t dilation, bool rounds_up) {
  Graph *g = l->g;
  int64_t size = spatial_integer(l, extent->options + KERNEL, extent->axis, 0);
  int64_t stride = spatial_integer(l, extent->options + STRIDE, extent->axis, size);
  int64_t margin = spatial_integer(l, extent->options + MARGIN, extent->axis, 0);
  int64_t room = extent->inputs + 2 * margin - (size - 1) * dilation - 1;
  // Rounding up lets one window overhang a smaller input, though not in three dimensions.
  bool fits = room >= 0 || (rounds_up && room + stride > 0 && l->op->operands < 3);
  if (!require(l, size > 0 && stride > 0 && dilation > 0 && margin <= size / 2 && fits)) {
    return (Taps){0};
  }
  int64_t outputs = (room + (rounds_up ? stride - 1 : 0)) / stride + 1;
  outputs -= rounds_up && (outputs - 1) * stride >= extent->inputs + margin;
  Shape shape = grid(l, extent, outputs, MIN(size, extent->inputs + 2 * margin));
  Ref starts = ir_subtract(g, ir_multiply(g, outputs_of(g, shape), int32_number(g, stride)),
                           int32_number(g, margin));
  Ref positions = ir_add(g, starts, ir_multiply(g, taps_of(g, shape), int32_number(g, dilation)));
  Ref used = ir_and(g, is(g, positions, IR_GREATER_EQUAL, 0),
                    ir_less(g, positions, int32_number(g, extent->inputs)));
  bool tiles = stride == size && dilation == 1 && margin == 0 && outputs * size == extent->inputs;
  return (Taps){positions, tiles ? NO_NODE : used, NO_NODE, tiles};
}

Taps fixed_window_taps(Lowering *l, const Extent *extent) {
  enum { DILATION = MARGIN + 1, ROUNDS_UP };
  return window_taps(l, extent, spatial_integer(l, extent->options + DILATION, extent->axis, 1),
                     integer(l, extent->options + ROUNDS_UP));
}

Taps average_taps(Lowering *l, const Extent *extent) {
  enum { ROUNDS_UP = MARGIN + 1, COUNTS_MARGIN, DIVISOR };
  Graph *g = l->g;
  Taps taps = window_taps(l, extent, 1, integer(l, extent->options + ROUNDS_UP));
  int64_t end = extent->inputs + spatial_integer(l, extent->options + MARGIN, extent->axis, 0);
  if (!is_given(l, extent->options + DIVISOR)) {
    bool counts_all = integer(l, extent->options + COUNTS_MARGIN) || !taps.used;
    taps.weights = reciprocal_count(
        g, counts_all ? ir_less(g, taps.positions, int32_number(g, end)) : taps.used,
        extent->dtype);
  } else if (extent->axis == 0 && require(l, integer(l, extent->options + DIVISOR) != 0)) {
    Number share = number_real(1 / (double)integer(l, extent->options + DIVISOR));
    taps.weights = ir_expand(g, ir_number(g, extent->dtype, share), ir_shape(g, taps.positions));
  }
  return taps;
}

Taps adaptive_taps(Lowering *l, const Extent *extent) {
  Graph *g = l->g;
  int64_t outputs = MAX(extent->outputs, 1);
  bool tiles = extent->inputs % outputs == 0;
  Shape shape = grid(l, extent, extent->outputs, extent->inputs / outputs + (tiles ? 0 : 2));
  Ref scaled = ir_multiply(g, outputs_of(g, shape), int32_number(g, extent->inputs));
  Ref starts = ir_divide(g, scaled, int32_number(g, outputs));
  Ref ends = ir_divide(g, ir_add(g, scaled, int32_number(g, extent->inputs + outputs - 1)),
                       int32_number(g, outputs));
  Ref positions = ir_add(g, starts, taps_of(g, shape));
  Ref used = ir_less(g, positions, ends);
  return (Taps){positions, tiles ? NO_NODE : used, reciprocal_count(g, used, extent->dtype), tiles};
}

// The margins come in pairs, from the last axis. Positions may lie outside the input.
static Ref positions_with_margins(Lowering *l, const Extent *extent, int64_t largest_margin) {
  int pair = list_count(l, extent->options) - 2 * (extent->axis + 1);
  int64_t low = integer(l, list_item(l, extent->options, pair));
  int64_t high = integer(l, list_item(l, extent->options, pair + 1));
  if (!require(l, list_count(l, extent->options) == 2 * l->op->operands &&
                      MAX(low, high) <= largest_margin && MIN(low, high) > INT32_MIN / 2)) {
    return NO_NODE;
  }
  Shape shape = grid(l, extent, low + extent->inputs + high, 1);
  return ir_subtract(l->g, outputs_of(l->g, shape), int32_number(l->g, low));
}

Taps reflection_taps(Lowering *l, const Extent *extent) {
  Graph *g = l->g;
  Ref last = int32_number(g, extent->inputs - 1);
  Ref folded = ir_abs(g, positions_with_margins(l, extent, extent->inputs - 1));
  return (Taps){ir_subtract(g, last, ir_abs(g, ir_subtract(g, last, folded)))};
}

Taps replication_taps(Lowering *l, const Extent *extent) {
  return (Taps){within(l->g, positions_with_margins(l, extent, INT32_MAX / 2), extent->inputs)};
}

// Inputs an output. The scales that the user gave, if any, are the last arguments.
static double spacing_of(const Lowering *l, const Extent *extent) {
  const Argument *scale = argument(l, l->call->schema_count - l->op->operands + extent->axis);
  bool is_used = scale->kind == ARGUMENT_SCALAR && number_to_double(scale->number) > 0;
  return is_used ? 1 / number_to_double(scale->number)
                 : (double)extent->inputs / (double)MAX(extent->outputs, 1);
}

static Ref spacing(Lowering *l, const Extent *extent, DType dtype) {
  return ir_number(l->g, dtype, number_real(spacing_of(l, extent)));
}

// `align_corners` comes just before the scales.
static bool aligns_corners(const Lowering *l) {
  return integer(l, l->call->schema_count - l->op->operands - 1);
}

static double corner_spacing(const Extent *extent) {
  return extent->outputs > 1 ? (double)(extent->inputs - 1) / (double)(extent->outputs - 1) : 0;
}

static Taps nearest_from(Lowering *l, const Extent *extent, double offset) {
  Graph *g = l->g;
  Ref outputs = ir_convert(g, outputs_of(g, grid(l, extent, extent->outputs, 1)), DTYPE_F32);
  Ref sources = ir_multiply(g, plus(g, outputs, offset), spacing(l, extent, DTYPE_F32));
  return (Taps){within(g, ir_convert(g, sources, DTYPE_I32), extent->inputs)};
}

Taps nearest_taps(Lowering *l, const Extent *extent) { return nearest_from(l, extent, 0); }
Taps nearest_exact_taps(Lowering *l, const Extent *extent) { return nearest_from(l, extent, 0.5); }

// Where each output lies among the inputs.
static Ref sources_of(Lowering *l, const Extent *extent, Shape shape) {
  Graph *g = l->g;
  Ref outputs = ir_convert(g, outputs_of(g, shape), extent->dtype);
  if (aligns_corners(l)) {
    return ir_multiply(g, outputs,
                       ir_number(g, extent->dtype, number_real(corner_spacing(extent))));
  }
  Ref half = ir_like(g, outputs, 0.5);
  return ir_subtract(g, ir_multiply(g, ir_add(g, outputs, half), spacing(l, extent, extent->dtype)),
                     half);
}

// The weights are still each tap's distance from its source.
static Taps taps_around(Graph *g, const Extent *extent, Ref sources, int before) {
  Ref offsets = ir_convert(g, taps_of(g, ir_shape(g, sources)), extent->dtype);
  Ref places =
      ir_add(g, ir_floor(g, sources), ir_subtract(g, offsets, ir_like(g, offsets, before)));
  return (Taps){within(g, ir_convert(g, places, DTYPE_I32), extent->inputs), NO_NODE,
                ir_abs(g, ir_subtract(g, places, sources))};
}

Taps linear_taps(Lowering *l, const Extent *extent) {
  Graph *g = l->g;
  if (extent->outputs == extent->inputs) {
    return (Taps){outputs_of(g, grid(l, extent, extent->outputs, 1)), .tiles = true};
  }
  Ref sources = sources_of(l, extent, grid(l, extent, extent->outputs, 2));
  Taps taps = taps_around(g, extent, at_least(g, sources, 0), 0);
  taps.weights = one_minus(g, taps.weights);
  return taps;
}

// Keys's cubic convolution, with this slope at a distance of 1.
static Ref keys_filter(Graph *g, Ref distance, double a) {
  const double near[] = {1, 0, -a - 3, a + 2};
  const double far[] = {-4 * a, 8 * a, -5 * a, a};
  return ir_select(g, is(g, distance, IR_LESS_EQUAL, 1),
                   polynomial(g, distance, near, COUNT_OF(near)),
                   polynomial(g, distance, far, COUNT_OF(far)));
}

Taps cubic_taps(Lowering *l, const Extent *extent) {
  Graph *g = l->g;
  Taps taps = taps_around(g, extent, sources_of(l, extent, grid(l, extent, extent->outputs, 4)), 1);
  taps.weights = keys_filter(g, taps.weights, -0.75);
  return taps;
}

// Antialiasing: a filter that ends at `radius` widens as the image shrinks, and loses the taps
// outside the image.
static Taps smooth_taps(Lowering *l, const Extent *extent, int radius,
                        Ref (*filter)(Graph *, Ref)) {
  Graph *g = l->g;
  if (extent->outputs == extent->inputs) {
    return linear_taps(l, extent);
  }
  double step = aligns_corners(l) ? corner_spacing(extent) : spacing_of(l, extent);
  double widening = MAX(step, 1);
  int reach = (int)MIN(ceil(radius * widening), (double)MIN(extent->inputs, INT16_MAX));
  Ref outputs =
      ir_convert(g, outputs_of(g, grid(l, extent, extent->outputs, 2L * reach)), extent->dtype);
  Ref half = ir_like(g, outputs, 0.5);
  Ref centres =
      ir_multiply(g, ir_add(g, outputs, half), ir_number(g, extent->dtype, number_real(step)));
  Ref sources = ir_subtract(g, centres, half);
  Taps taps = taps_around(g, extent, sources, reach - 1);
  Ref unclamped =
      ir_add(g, ir_convert(g, ir_floor(g, sources), DTYPE_I32),
             ir_subtract(g, taps_of(g, ir_shape(g, sources)), int32_number(g, reach - 1)));
  Ref distance = ir_divide(g, taps.weights, ir_number(g, extent->dtype, number_real(widening)));
  taps.used = ir_and(g, ir_equal(g, taps.positions, unclamped), is(g, distance, IR_LESS, radius));
  Ref weights = zero_unless(g, taps.used, filter(g, distance));
  taps.weights = ir_divide(g, weights, ir_reduce_keeping(g, IR_ADD, weights, axis_set(1)));
  return taps;
}

static Ref gentle_cubic(Graph *g, Ref distance) { return keys_filter(g, distance, -0.5); }

enum { LANCZOS_RADIUS = 3 };

static Ref lanczos(Graph *g, Ref distance) {
  Ref angle = times(g, at_least(g, distance, 1e-10), M_PI);
  Ref slow = times(g, angle, 1.0 / LANCZOS_RADIUS);
  return ir_divide(g, ir_multiply(g, ir_sin(g, angle), ir_sin(g, slow)),
                   ir_multiply(g, angle, slow));
}

Taps smooth_linear_taps(Lowering *l, const Extent *extent) {
  return smooth_taps(l, extent, 1, one_minus);
}
Taps smooth_cubic_taps(Lowering *l, const Extent *extent) {
  return smooth_taps(l, extent, 2, gentle_cubic);
}
Taps smooth_lanczos_taps(Lowering *l, const Extent *extent) {
  return smooth_taps(l, extent, LANCZOS_RADIUS, lanczos);
}

// [outputs, taps] in place of the first axis.
static Shape tapped_shape(Graph *g, const Taps *taps, Ref x) {
  Shape shape = ir_shape(g, ir_unsqueeze(g, x, 0));
  shape.sizes[0] = ir_size(g, taps->positions, 0);
  shape.sizes[1] = ir_size(g, taps->positions, 1);
  return shape;
}

static Ref weighted(Graph *g, const Taps *taps, Ref tapped) {
  Shape shape = ir_shape(g, tapped);
  if (taps->weights) {
    tapped = ir_multiply(g, tapped, ir_broadcast(g, taps->weights, shape, axes_below(2)));
  }
  return taps->used ? zero_unless(g, ir_broadcast(g, taps->used, shape, axes_below(2)), tapped)
                    : tapped;
}

Ref taps_gather(Graph *g, const Taps *taps, Ref x, int axis) {
  x = ir_move_axis(g, x, axis, 0);
  return taps->tiles ? ir_reshape(g, x, tapped_shape(g, taps, x)) : items_at(g, x, taps->positions);
}

Ref taps_apply(Graph *g, const Taps *taps, Ref x, int axis) {
  Ref tapped = weighted(g, taps, taps_gather(g, taps, x, axis));
  // A lone tap is only moved, whatever its type.
  Shape summed = ir_shape_along(g, tapped, ~axis_set(1));
  Ref sum = ir_size(g, tapped, 1) == 1 ? ir_reshape(g, tapped, summed)
                                       : ir_reduce(g, IR_ADD, tapped, axis_set(1));
  return ir_move_axis(g, sum, 0, axis);
}

Ref taps_spread(Graph *g, const Taps *taps, Ref incoming, int axis, int64_t inputs) {
  incoming = ir_move_axis(g, incoming, axis, 0);
  Shape shape = ir_shape(g, incoming);
  shape.sizes[0] = inputs;
  Ref shares = weighted(g, taps,
                        ir_broadcast(g, incoming, tapped_shape(g, taps, incoming),
                                     ~axis_set(1) & axes_below(shape.rank + 1)));
  Ref spread = taps->tiles ? ir_reshape(g, shares, shape)
                           : ir_scatter(g, IR_ADD, ir_zeros(g, ir_dtype(g, shares), shape),
                                        ir_unsqueeze(g, taps->positions, 2), shares, 0);
  return ir_move_axis(g, spread, 0, axis);
}
