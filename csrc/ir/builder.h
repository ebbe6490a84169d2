// One function a primitive, and a few compositions of them.
#pragma once

#include "ir/graph.h"

static inline DType ir_dtype(const Graph *g, Ref x) { return graph_node(g, x)->dtype; }
static inline Shape ir_shape(const Graph *g, Ref x) { return graph_node(g, x)->shape; }
static inline int ir_rank(const Graph *g, Ref x) { return graph_node(g, x)->shape.rank; }
static inline int64_t ir_elements(const Graph *g, Ref x) {
  return shape_elements(&graph_node(g, x)->shape);
}
static inline bool ir_has_shape(const Graph *g, Ref x, Shape shape) {
  return shape_equal(&graph_node(g, x)->shape, &shape);
}
// The sizes of `axes` alone.
static inline Shape ir_shape_along(const Graph *g, Ref x, AxisSet axes) {
  return shape_select(&graph_node(g, x)->shape, axes);
}
// Zero for an axis that `x` lacks.
int64_t ir_size(const Graph *g, Ref x, int axis);

Ref ir_parameter(Graph *g, int slot, DType dtype, Shape shape);

// The three kinds of single number.
// A constant is compiled into the program. It must not derive from a size or an argument.
Ref ir_constant(Graph *g, DType dtype, Number number);
// A number is known now but passed at run time, so a new one compiles nothing. Sizes are numbers.
Ref ir_number(Graph *g, DType dtype, Number number);
// A scalar is not known until the launch, which finds it at `slot`.
Ref ir_scalar(Graph *g, DType dtype, int slot);

// A constant of the same type as `x`.
Ref ir_like(Graph *g, Ref x, double value);
// The narrowest index type for an axis of this size.
DType ir_index_dtype(int64_t size);
// The product of the sizes of `axes`, as a number.
Ref ir_count(Graph *g, DType dtype, Ref x, AxisSet axes);
Ref ir_zeros(Graph *g, DType dtype, Shape shape);
// Each element's position along `axis`.
Ref ir_iota(Graph *g, DType dtype, Shape shape, int axis);
// Each element's position in row-major order.
Ref ir_linear_index(Graph *g, DType dtype, Shape shape);

// Elementwise primitives. Operands have one type, and broadcast as NumPy's do.
Ref ir_unary(Graph *g, Opcode opcode, Ref x);
Ref ir_binary(Graph *g, Opcode opcode, Ref a, Ref b);
Ref ir_select(Graph *g, Ref condition, Ref if_true, Ref if_false);
Ref ir_convert(Graph *g, Ref x, DType dtype);
Ref ir_bitcast(Graph *g, Ref x, DType dtype);
// These three take real arrays too. The parts of a complex array, and its ir_abs, are real.
Ref ir_real(Graph *g, Ref x);
Ref ir_imaginary(Graph *g, Ref x);
Ref ir_conjugate(Graph *g, Ref x);
Ref ir_complex(Graph *g, Ref real, Ref imaginary);
// `x` itself, which XLA may not rewrite together with its users.
static inline Ref ir_barrier(Graph *g, Ref x) { return ir_unary(g, IR_BARRIER, x); }

#define IR_UNARY_FUNCTION(opcode, function, ...) \
  static inline Ref ir_##function(Graph *g, Ref x) { return ir_unary(g, IR_##opcode, x); }
#define IR_BINARY_FUNCTION(opcode, function, ...)           \
  static inline Ref ir_##function(Graph *g, Ref a, Ref b) { \
    return ir_binary(g, IR_##opcode, a, b);                 \
  }
IR_UNARY(IR_UNARY_FUNCTION)
IR_BINARY(IR_BINARY_FUNCTION)
IR_COMPARISONS(IR_BINARY_FUNCTION)

// The shape to which both broadcast.
Shape ir_common_shape(Graph *g, Shape a, Shape b);
// The axes of `x` become the `axes` of the result, in order. A size of 1 may grow.
Ref ir_broadcast(Graph *g, Ref x, Shape shape, AxisSet axes);
// Broadcasts with the last axes aligned.
Ref ir_expand(Graph *g, Ref x, Shape shape);
Ref ir_reshape(Graph *g, Ref x, Shape shape);
Ref ir_flatten(Graph *g, Ref x);
// Inserts an axis of size 1.
Ref ir_unsqueeze(Graph *g, Ref x, int axis);
// Removes `axes`, which have size 1.
Ref ir_squeeze(Graph *g, Ref x, AxisSet axes);
// Axis i of the result is axis `order[i]` of `x`.
Ref ir_transpose(Graph *g, Ref x, const int *order);
// Undoes ir_transpose with the same order.
Ref ir_untranspose(Graph *g, Ref x, const int *order);
Ref ir_move_axis(Graph *g, Ref x, int from, int to);
Ref ir_reverse(Graph *g, Ref x, AxisSet axes);
// `x` itself, whose `axes` are never padded. For sizes that cost more to pad than to compile.
Ref ir_unpadded(Graph *g, Ref x, AxisSet axes);

// `size` elements along `axis`, `step` apart, from the 0-d `start`. They must lie within `x`.
Ref ir_slice(Graph *g, Ref x, int axis, Ref start, int64_t size, int64_t step);
// The first `size` elements along `axis`, extended with zeros if there are fewer.
Ref ir_resize(Graph *g, Ref x, int axis, int64_t size);
// `x` with `part` written along `axis` from the 0-d `start`. It must lie within `x`.
Ref ir_update(Graph *g, Ref x, Ref part, int axis, Ref start);
Ref ir_concatenate(Graph *g, const Ref *parts, int count, int axis);

// The value that `combiner` leaves any other unchanged by.
Number ir_identity(Opcode combiner, DType dtype);
// Combines the elements along `axes`, which the result lacks.
Ref ir_reduce(Graph *g, Opcode combiner, Ref x, AxisSet axes);
// The same, but `axes` stay with size 1.
Ref ir_reduce_keeping(Graph *g, Opcode combiner, Ref x, AxisSet axes);
// Combines IR_FOLDS equal stretches of `axis` into one, which lets XLA's CPU backend use vectors.
// Unless they divide the axis, some elements are taken twice.
enum { IR_FOLDS = 8 };
Ref ir_fold(Graph *g, Opcode combiner, Ref x, int axis);
// Inclusive running combination along `axis`.
Ref ir_scan(Graph *g, Opcode combiner, Ref x, int axis);

typedef struct {
  int batch_rank;  // Leading axes that both sides share.
  int left_axis, right_axis;
  DType dtype;  // Of the sums and the result.
  Precision precision;
} Contraction;

// The result's axes are the batch, then the left's others, then the right's.
Ref ir_dot(Graph *g, Ref left, Ref right, Contraction contraction);

// The rows of `left` fall into consecutive groups, whose int32 `sizes` sum to at most their count.
// With a left axis of 1, group i is multiplied by `right[i]`, and later rows give anything. With 0,
// the rows of both sides are contracted group by group, into [groups, left's columns, right's].
Ref ir_ragged_dot(Graph *g, Ref left, Ref right, Ref sizes, Contraction contraction);

// x is [batch, features, space...], and the kernel [outputs, features of a group, space...].
Ref ir_convolve(Graph *g, Ref x, Ref kernel, const Sliding *sliding, Precision precision);

// The discrete Fourier transform along the last axis. Of a real array's n terms, the first n/2 + 1.
Ref ir_fft(Graph *g, Ref x);
// Its inverse, which divides by `size`. A real `dtype` takes only those first terms.
Ref ir_inverse_fft(Graph *g, Ref x, DType dtype, int64_t size);

// x is [batch..., k axes, rest...] and indices is [batch..., any..., k]. The result is
// [batch..., any..., rest...]. Indices out of range are clamped.
Ref ir_gather(Graph *g, Ref x, Ref indices, int batch_rank);
// The reverse: `updates` has the shape of that gather. IR_NONE as the combiner overwrites.
// Indices out of range are skipped.
Ref ir_scatter(Graph *g, Opcode combiner, Ref x, Ref indices, Ref updates, int batch_rank);
// The positions that stably sort integers along the last axis, ascending.
Ref ir_argsort(Graph *g, Ref keys);
// The positions of the `count` largest float32 along the last axis. Ties go to the earlier one.
Ref ir_argtop(Graph *g, Ref x, int64_t count);

// Calls one of module.h's modules. Neither its arguments nor its results are ever padded.
Ref ir_call(Graph *g, int module, const Ref *arguments, int count);
// `reused` is the argument whose buffer the result should take if it is free by then, or NO_NODE.
Ref ir_result(Graph *g, Ref call, int index, Ref reused);
