// Discrete Fourier transforms, one axis at a time.
#include <math.h>

#include "ops/matrices.h"

enum { SELF, DIMS, NORMALIZATION, IS_FORWARD, IS_ONE_SIDED = IS_FORWARD, LAST_SIZE = IS_FORWARD };

// The input with its batch axes first and its transformed axes last. The CPU's result lies in
// memory in this order.
typedef struct {
  Ref x;
  int order[MAX_RANK];
  int first, last;  // The transformed axes of `x`.
} Signals;

// With `is_halved`, the last listed axis goes last. The others follow the input's strides.
static Signals signals_of(Lowering *l, Kinds kinds, bool is_halved) {
  Graph *g = l->g;
  Ref x = tensor(l, SELF, kinds);
  int rank = ir_rank(g, x);
  int count = list_count(l, DIMS);
  AxisSet transformed = axes_in(l, DIMS, rank);
  Signals s = {.first = rank - count, .last = rank - 1};
  Shape signal = ir_shape_along(g, x, transformed);
  if (!require(l, count > 0 && count <= rank && compute_dtype(ir_dtype(g, x)) == ir_dtype(g, x) &&
                      shape_elements(&signal) > 0)) {
    return (Signals){0};
  }
  AxisSet halved = is_halved ? axis_set(axis_in(l, list_item(l, DIMS, count - 1), rank)) : 0;
  const AxisSet groups[] = {~transformed, transformed & ~halved, halved};
  int by_stride[MAX_RANK];
  axes_by_stride(argument(l, SELF)->strides, rank, by_stride);
  for (size_t group = 0, placed = 0; group < COUNT_OF(groups); group++) {
    for (int i = 0; i < rank; i++) {
      if (axes_have(groups[group], by_stride[i])) {
        s.order[placed++] = by_stride[i];
      }
    }
  }
  s.x = ir_transpose(g, x, s.order);
  return s;
}

// Transforms a complex array along the axes from `first` to `last`.
static Ref transformed_along(Graph *g, Ref x, int first, int last, bool is_forward) {
  int innermost = ir_rank(g, x) - 1;
  for (int axis = last; axis >= first; axis--) {
    Ref rows = ir_move_axis(g, x, axis, innermost);
    rows =
        is_forward ? ir_fft(g, rows) : ir_inverse_fft(g, rows, ir_dtype(g, x), ir_size(g, x, axis));
    x = ir_move_axis(g, rows, innermost, axis);
  }
  return x;
}

// The normalisation divides by the root of the signal's size 0, 1 or 2 times. An inverse transform
// has done so twice already.
static void result_normalized(Lowering *l, const Signals *s, Ref y, Ref signal, bool is_forward) {
  Graph *g = l->g;
  int64_t normalization = integer(l, NORMALIZATION);
  if (!require(l, normalization >= 0 && normalization <= 2)) {
    return;
  }
  int64_t roots = is_forward ? normalization : normalization - 2;
  if (roots) {
    Shape sizes = ir_shape_along(g, signal, ~axes_below(s->first));
    double factor = pow((double)shape_elements(&sizes), (double)roots / -2);
    y = scaled_by(g, y, ir_number(g, dtype_of_parts(ir_dtype(g, y)), number_real(factor)));
  }
  int64_t dense[MAX_RANK];
  int64_t strides[MAX_RANK];
  shape_row_major_strides(&graph_node(g, y)->shape, dense);
  for (int axis = 0; axis <= s->last; axis++) {
    strides[s->order[axis]] = dense[axis];
  }
  result_strided(l, ir_untranspose(g, y, s->order), strides);
}

static void lower_complex_to_complex(Lowering *l) {
  // PyTorch defines the transform over no axes as a copy.
  if (list_count(l, DIMS) == 0) {
    result_like(l, tensor(l, SELF, COMPLEXES), SELF);
    return;
  }
  Signals s = signals_of(l, COMPLEXES, false);
  bool is_forward = integer(l, IS_FORWARD);
  result_normalized(l, &s, transformed_along(l->g, s.x, s.first, s.last, is_forward), s.x,
                    is_forward);
}

static void lower_real_to_complex(Lowering *l) {
  Graph *g = l->g;
  bool is_one_sided = integer(l, IS_ONE_SIDED);
  Signals s = signals_of(l, FLOATS, is_one_sided);
  Ref y = ir_fft(g, is_one_sided ? s.x : ir_convert(g, s.x, dtype_as_complex(ir_dtype(g, s.x))));
  result_normalized(l, &s, transformed_along(g, y, s.first, s.last - 1, true), s.x, true);
}

static void lower_complex_to_real(Lowering *l) {
  Graph *g = l->g;
  Signals s = signals_of(l, COMPLEXES, true);
  int64_t size = integer(l, LAST_SIZE);
  require(l, size > 0 && size / 2 < ir_size(g, s.x, s.last));
  Ref half =
      transformed_along(g, ir_resize(g, s.x, s.last, size / 2 + 1), s.first, s.last - 1, false);
  Ref y = ir_inverse_fft(g, half, dtype_of_parts(ir_dtype(g, half)), size);
  result_normalized(l, &s, y, y, false);
}

const Operator fourier_operators[] = {
    {"_fft_c2c", lower_complex_to_complex},
    {"_fft_r2c", lower_real_to_complex},
    {"_fft_c2r", lower_complex_to_real},
    {0},
};
