// Pooling, interpolation and mirrored padding, and their gradients. A row's `operands` is its
// number of spatial axes, and its `variant` a Method.
#include "ops/strides.h"
#include "ops/taps.h"

typedef enum {
  WINDOW,
  AVERAGE,
  ADAPTIVE,
  REFLECT,
  REPLICATE,
  NEAREST,
  NEAREST_EXACT,
  LINEAR,
  CUBIC,
  SMOOTH_LINEAR,
  SMOOTH_CUBIC,
  SMOOTH_LANCZOS
} Method;

static TapRule *const rules[] = {
    [WINDOW] = fixed_window_taps,
    [AVERAGE] = average_taps,
    [ADAPTIVE] = adaptive_taps,
    [REFLECT] = reflection_taps,
    [REPLICATE] = replication_taps,
    [NEAREST] = nearest_taps,
    [NEAREST_EXACT] = nearest_exact_taps,
    [LINEAR] = linear_taps,
    [CUBIC] = cubic_taps,
    [SMOOTH_LINEAR] = smooth_linear_taps,
    [SMOOTH_CUBIC] = smooth_cubic_taps,
    [SMOOTH_LANCZOS] = smooth_lanczos_taps,
};

static bool interpolates(const Lowering *l) { return l->op->variant >= NEAREST; }

// The first spatial axis. Only pooling and padding may lack the batch.
static int first_spatial_axis(Lowering *l, const Shape *shape) {
  int first = shape->rank - l->op->operands;
  Shape sample = shape_select(shape, first == 2 ? ~axis_set(0) : ~0U);
  return require(l, (first == 2 || (first == 1 && !interpolates(l))) && shape_elements(&sample) > 0)
             ? first
             : 0;
}

// In three dimensions, the CPU's averages and adaptive pools keep to the usual format.
static void result_in_format_of(Lowering *l, Ref value, int position) {
  const Argument *model = argument(l, position);
  bool is_plain = l->op->operands == 3 && (l->op->variant == AVERAGE || l->op->variant == ADAPTIVE);
  result_image(l, value,
               !is_plain && model->count == l->op->operands + 2 && prefers_channels_last(model));
}

static Taps forward_taps(Lowering *l, Ref x, int first, int spatial_axis) {
  Extent extent = {spatial_axis, ir_size(l->g, x, first + spatial_axis), 0, 1, ir_dtype(l->g, x)};
  if (l->op->variant == ADAPTIVE || interpolates(l)) {
    require(l, list_count(l, 1) == l->op->operands);
    extent.outputs = integer(l, list_item(l, 1, spatial_axis));
  }
  return rules[l->op->variant](l, &extent);
}

static Kinds kinds_taken(const Lowering *l) {
  bool picks_bytes = (l->op->variant == NEAREST || l->op->variant == NEAREST_EXACT) &&
                     argument(l, 0)->dtype == DTYPE_U8;
  return l->op->variant == REFLECT || l->op->variant == REPLICATE || picks_bytes ? ALL_NUMBERS
                                                                                 : FLOATS;
}

static void lower_resampling(Lowering *l) {
  Graph *g = l->g;
  Ref input = tensor(l, 0, kinds_taken(l));
  Ref x = widen(g, input);
  int first = first_spatial_axis(l, &graph_node(g, x)->shape);
  for (int i = l->op->operands - 1; i >= 0; i--) {
    Taps taps = forward_taps(l, x, first, i);
    x = taps_apply(g, &taps, x, first + i);
  }
  result_in_format_of(l, cast(g, x, ir_dtype(g, input)), 0);
}

// An interpolation's gradient is told the input's sizes, and the others get the input.
static void lower_resampling_backward(Lowering *l) {
  Graph *g = l->g;
  Ref x = widen(g, tensor(l, 0, kinds_taken(l) & INEXACT));
  Shape input = interpolates(l) ? shape_in(l, 2) : ir_shape(g, tensor(l, 1, INEXACT));
  int first = first_spatial_axis(l, &input);
  for (int i = 0; i < l->op->operands; i++) {
    Extent extent = {i, input.sizes[first + i], ir_size(g, x, first + i), 2, ir_dtype(g, x)};
    Taps taps = rules[l->op->variant](l, &extent);
    x = taps_spread(g, &taps, x, first + i, extent.inputs);
  }
  require(l, ir_has_shape(g, x, input));
  result_in_format_of(l, cast(g, x, argument(l, 0)->dtype), !interpolates(l));
}

// Each element carries its flat position in the image along, so the last axis is pooled first.
static void lower_max_pool(Lowering *l) {
  Graph *g = l->g;
  Ref x = tensor(l, 0, NUMBERS);
  Shape shape = ir_shape(g, x);
  int first = first_spatial_axis(l, &shape);
  Shape image = shape_select(&shape, ~axes_below(first));
  Ref positions =
      ir_expand(g, ir_linear_index(g, ir_index_dtype(shape_elements(&image)), image), shape);
  for (int i = l->op->operands - 1; i >= 0; i--) {
    Taps taps = forward_taps(l, widen(g, x), first, i);
    Ref values = taps_gather(g, &taps, x, first + i);
    Ref places = taps_gather(g, &taps, positions, first + i);
    Ref used = taps.used ? ir_broadcast(g, taps.used, ir_shape(g, values), axes_below(2)) : NO_NODE;
    if (used) {
      values =
          ir_select(g, used, values, ir_constant(g, ir_dtype(g, x), dtype_lowest(ir_dtype(g, x))));
    }
    Ref largest = ir_reduce_keeping(g, IR_MAXIMUM, values, axis_set(1));
    Ref wins = ir_or(g, ir_equal(g, values, largest), is_nan(g, values));
    Ref never = ir_constant(g, ir_dtype(g, places), dtype_highest(ir_dtype(g, places)));
    places = ir_select(g, used ? ir_and(g, used, wins) : wins, places, never);
    x = ir_move_axis(g, ir_reduce(g, IR_MAXIMUM, largest, axis_set(1)), 0, first + i);
    positions = ir_move_axis(g, ir_reduce(g, IR_MINIMUM, places, axis_set(1)), 0, first + i);
  }
  result_in_format_of(l, x, 0);
  result_in_format_of(l, ir_convert(g, positions, DTYPE_I64), 0);
}

static void lower_max_pool_backward(Lowering *l) {
  Graph *g = l->g;
  Ref incoming = widen(g, tensor(l, 0, FLOATS));
  Shape input = ir_shape(g, tensor(l, 1, FLOATS));
  int first = first_spatial_axis(l, &input);
  Shape image = shape_select(&input, ~axes_below(first));
  Shape flat = shape_select(&input, axes_below(first));
  shape_append(&flat, shape_elements(&image));
  Ref positions = ir_convert(g, tensor(l, l->call->schema_count - 1, INTEGERS),
                             ir_index_dtype(shape_elements(&image)));
  Ref gradient = ir_scatter(g, IR_ADD, ir_zeros(g, ir_dtype(g, incoming), flat),
                            ir_unsqueeze(g, positions, input.rank), incoming, first);
  result_in_format_of(l, cast(g, ir_reshape(g, gradient, input), argument(l, 0)->dtype), 1);
}

// An interpolation's scales are divided on the host, in double precision, as the CPU's are.
static bool every_scale(int position, double value) {
  (void)position;
  (void)value;
  return true;
}

// The last arguments are the method, and any further fields.
#define WITH_GRADIENT(name, forward, backward, axes, ...)                                        \
  {name, forward, .bakes = every_scale, .operands = (axes), .variant = __VA_ARGS__}, {           \
    name "_backward", backward, .bakes = every_scale, .operands = (axes), .variant = __VA_ARGS__ \
  }
#define LINEAR_MAP(name, axes, ...) \
  WITH_GRADIENT(name, lower_resampling, lower_resampling_backward, axes, __VA_ARGS__)
#define MAX_POOL(name, axes, method) \
  WITH_GRADIENT(name, lower_max_pool, lower_max_pool_backward, axes, method)
#define IN_ALL_RANKS(name, method)                                    \
  LINEAR_MAP(name "1d", 1, method), LINEAR_MAP(name "2d", 2, method), \
      LINEAR_MAP(name "3d", 3, method)

const Operator resampling_operators[] = {
    MAX_POOL("max_pool2d_with_indices", 2, WINDOW),
    MAX_POOL("max_pool3d_with_indices", 3, WINDOW),
    MAX_POOL("adaptive_max_pool2d", 2, ADAPTIVE),
    MAX_POOL("adaptive_max_pool3d", 3, ADAPTIVE),
    {"fractional_max_pool2d_backward", lower_max_pool_backward, .operands = 2},
    {"fractional_max_pool3d_backward", lower_max_pool_backward, .operands = 3},
    LINEAR_MAP("avg_pool2d", 2, AVERAGE),
    LINEAR_MAP("avg_pool3d", 3, AVERAGE),
    LINEAR_MAP("_adaptive_avg_pool2d", 2, ADAPTIVE),
    LINEAR_MAP("_adaptive_avg_pool3d", 3, ADAPTIVE),
    IN_ALL_RANKS("reflection_pad", REFLECT),
    IN_ALL_RANKS("replication_pad", REPLICATE),
    IN_ALL_RANKS("upsample_nearest", NEAREST),
    IN_ALL_RANKS("_upsample_nearest_exact", NEAREST_EXACT),
    LINEAR_MAP("upsample_linear1d", 1, LINEAR),
    LINEAR_MAP("upsample_bilinear2d", 2, LINEAR),
    LINEAR_MAP("upsample_trilinear3d", 3, LINEAR),
    LINEAR_MAP("upsample_bicubic2d", 2, CUBIC),
    LINEAR_MAP("_upsample_bilinear2d_aa", 2, SMOOTH_LINEAR),
    LINEAR_MAP("_upsample_bicubic2d_aa", 2, SMOOTH_CUBIC),
    LINEAR_MAP("_upsample_lanczos2d_aa", 2, SMOOTH_LANCZOS, .traits = OPERATOR_MAY_BE_ABSENT),
    {0},
};
