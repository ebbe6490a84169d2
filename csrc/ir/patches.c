#include "ir/patches.h"

#include "ir/formulas.h"

static Ref slice_from(Graph *g, Ref x, int axis, int64_t start, int64_t size, int64_t step) {
  return ir_slice(g, x, axis, int32_constant(g, start), size, step);
}

// Puts zeros between the elements, and in the margins.
static Ref spread(Graph *g, Ref x, int axis, const Sliding *sliding, int side) {
  Shape shape = ir_shape(g, x);
  int64_t dilation = sliding->input_dilation[side];
  int64_t size = (shape.sizes[axis] - 1) * dilation + 1;
  shape.sizes[axis] *= dilation;
  x = ir_reshape(g, ir_resize(g, ir_unsqueeze(g, x, axis + 1), axis + 1, dilation), shape);
  int64_t low = sliding->low_margin[side];
  if (low > 0) {
    shape.sizes[axis] = low;
    x = ir_concatenate(g, (Ref[]){ir_zeros(g, ir_dtype(g, x), shape), x}, 2, axis);
  }
  return ir_resize(g, x, axis, MAX(low, 0) + size + sliding->high_margin[side]);
}

Ref convolve_by_patches(Graph *g, const Node *node, Ref x, Ref kernel) {
  const Sliding *sliding = &node->attributes.sliding;
  Shape kernel_shape = ir_shape(g, kernel);
  // [features and taps, batch, space...]. Each side adds its taps as the minor factor.
  Ref patches = ir_move_axis(g, x, 1, 0);
  for (int side = 0, axis = 2; axis < node->shape.rank; side++, axis++) {
    Ref whole = spread(g, patches, axis, sliding, side);
    Ref shifted[MAX_PATCH_SIDE] = {0};
    int taps = (int)kernel_shape.sizes[axis];
    for (int tap = 0; tap < taps; tap++) {
      int start = tap * sliding->kernel_dilation[side] - MIN(sliding->low_margin[side], 0);
      patches = slice_from(g, whole, axis, start, node->shape.sizes[axis], sliding->stride[side]);
      shifted[tap] = ir_unsqueeze(g, patches, 1);
    }
    Shape shape = ir_shape(g, patches);
    shape.sizes[0] *= taps;
    patches = ir_reshape(g, ir_concatenate(g, shifted, taps, 1), shape);
  }
  Ref rows = ir_reshape(g, kernel, (Shape){2, {kernel_shape.sizes[0], ir_size(g, patches, 0)}});
  Contraction sum = {.left_axis = 1, .dtype = node->dtype, .precision = node->attributes.precision};
  return ir_move_axis(g, ir_dot(g, rows, patches, sum), 0, 1);
}
