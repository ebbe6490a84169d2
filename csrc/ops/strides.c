#include "ops/strides.h"

#include <string.h>

// Whether the tensor is dense when its axes, from minor to major, are `order`.
static bool is_dense_in(const Argument *tensor, const int *order) {
  int64_t expected = 1;
  for (int i = 0; i < tensor->count; i++) {
    int64_t size = tensor->sizes[order[i]];
    if (size != 1 && tensor->strides[order[i]] != expected) {
      return false;
    }
    expected *= size;
  }
  return true;
}

static void row_major_order(int rank, int *out_order) {
  for (int i = 0; i < rank; i++) {
    out_order[i] = rank - 1 - i;
  }
}

static void channels_last_order(int rank, int *out_order) {
  for (int i = 0; i < rank; i++) {
    out_order[i] = i == 0 ? 1 : (rank - i) * (i != rank - 1);
  }
}

static bool is_dense(const Argument *tensor) {
  int major_first[MAX_RANK];
  int order[MAX_RANK];
  axes_by_stride(tensor->strides, tensor->count, major_first);
  for (int i = 0; i < tensor->count; i++) {
    order[i] = major_first[tensor->count - 1 - i];
  }
  return is_dense_in(tensor, order);
}

static void strides_in(const Shape *shape, const int *order, int64_t *out_strides) {
  uint64_t stride = 1;  // May wrap, for a result that is then refused as too large.
  for (int i = 0; i < shape->rank; i++) {
    out_strides[order[i]] = (int64_t)stride;
    stride *= shape->sizes[order[i]] ? (uint64_t)shape->sizes[order[i]] : 1;
  }
}

void strides_channels_last(const Shape *shape, int64_t *out_strides) {
  int order[MAX_RANK];
  channels_last_order(shape->rank, order);
  strides_in(shape, order, out_strides);
}

bool prefers_channels_last(const Argument *tensor) {
  if ((tensor->count != 4 && tensor->count != 5) || tensor->strides[1] == 0) {
    return false;
  }
  int order[MAX_RANK];
  channels_last_order(tensor->count, order);
  int64_t least = 0;
  for (int i = 0; i < tensor->count; i++) {
    int axis = order[i];
    // With one channel and one pixel both formats fit, and PyTorch takes the usual one.
    bool ambiguous = axis == 0 && least == tensor->strides[1];
    if (tensor->sizes[axis] == 0 || tensor->strides[axis] < least || ambiguous) {
      return false;
    }
    least = tensor->strides[axis] * tensor->sizes[axis];
  }
  return true;
}

static int64_t broadcast_stride(const Argument *input, const Shape *shape, int axis) {
  int own = axis - (shape->rank - input->count);
  bool is_real =
      input->kind == ARGUMENT_TENSOR && own >= 0 && input->sizes[own] == shape->sizes[axis];
  return is_real ? input->strides[own] : 0;
}

// Positive if axis `a` lies outside axis `b`, negative if inside, and zero if no input tells.
static int compare_axes(const Argument *inputs, int count, const Shape *shape, int a, int b) {
  for (int i = 0; i < count; i++) {
    int64_t a_stride = broadcast_stride(&inputs[i], shape, a);
    int64_t b_stride = broadcast_stride(&inputs[i], shape, b);
    if (a_stride && b_stride && (a_stride != b_stride || shape->sizes[a] > shape->sizes[b])) {
      return a_stride < b_stride ? -1 : 1;
    }
  }
  return 0;
}

static void strides_by_inputs(const Argument *inputs, int count, const Shape *shape,
                              int64_t *out_strides) {
  int order[MAX_RANK];
  row_major_order(shape->rank, order);
  for (int next = 1; next < shape->rank; next++) {
    for (int moving = next, other = next - 1; other >= 0; other--) {
      int comparison = compare_axes(inputs, count, shape, order[other], order[moving]);
      if (comparison < 0) {
        break;
      }
      if (comparison > 0) {
        int swapped = order[other];
        order[other] = order[moving];
        order[moving] = swapped;
        moving = other;
      }
    }
  }
  strides_in(shape, order, out_strides);
}

void strides_like(const Argument *model, const Shape *shape, int64_t *out_strides) {
  if (is_dense(model)) {
    memcpy(out_strides, model->strides, shape->rank * sizeof *out_strides);
  } else {
    strides_by_inputs(model, 1, shape, out_strides);
  }
}

void strides_elementwise(const Argument *inputs, int count, const Shape *shape,
                         int64_t *out_strides) {
  int row_major[MAX_RANK];
  int channels_last[MAX_RANK];
  row_major_order(shape->rank, row_major);
  channels_last_order(shape->rank, channels_last);
  bool all_row_major = true;
  bool all_channels_last = shape->rank == 4;
  bool all_alike = shape->rank > 0;
  for (int i = 0; i < count && shape->rank; i++) {
    const Argument *input = &inputs[i];
    size_t bytes = shape->rank * sizeof(int64_t);
    if (input->kind != ARGUMENT_TENSOR || input->count != shape->rank ||
        memcmp(input->sizes, shape->sizes, bytes) != 0) {
      strides_by_inputs(inputs, count, shape, out_strides);
      return;
    }
    all_row_major &= is_dense_in(input, row_major);
    all_channels_last = all_channels_last && is_dense_in(input, channels_last);
    all_alike &= is_dense(input) && memcmp(input->strides, inputs[0].strides, bytes) == 0;
  }
  if (all_row_major || all_channels_last) {
    strides_in(shape, all_row_major ? row_major : channels_last, out_strides);
  } else if (all_alike) {
    strides_like(&inputs[0], shape, out_strides);
  } else {
    strides_by_inputs(inputs, count, shape, out_strides);
  }
}
