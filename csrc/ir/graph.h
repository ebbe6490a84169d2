// The IR: one array of nodes, each with one result. Operands precede their users, so a pass is a
// loop. Every size is concrete; axes.h recovers which sizes belong together.
#pragma once

#include "base/dtype.h"
#include "base/precision.h"
#include "base/shape.h"
#include "base/status.h"
#include "base/table.h"

// Opcode, builder function, StableHLO name, accepted kinds.
#define IR_UNARY(X)                                           \
  X(NEGATE, negate, "stablehlo.negate", ALL_NUMBERS)          \
  X(ABS, abs, "stablehlo.abs", NUMBERS)                       \
  X(NOT, not, "stablehlo.not", BITS)                          \
  X(FLOOR, floor, "stablehlo.floor", FLOATS)                  \
  X(CEIL, ceil, "stablehlo.ceil", FLOATS)                     \
  X(ROUND, round, "stablehlo.round_nearest_even", FLOATS)     \
  X(EXP, exp, "stablehlo.exponential", INEXACT)               \
  X(EXPM1, expm1, "stablehlo.exponential_minus_one", INEXACT) \
  X(LOG, log, "stablehlo.log", INEXACT)                       \
  X(LOG1P, log1p, "stablehlo.log_plus_one", INEXACT)          \
  X(SQRT, sqrt, "stablehlo.sqrt", INEXACT)                    \
  X(RSQRT, rsqrt, "stablehlo.rsqrt", INEXACT)                 \
  X(SIN, sin, "stablehlo.sine", INEXACT)                      \
  X(COS, cos, "stablehlo.cosine", INEXACT)                    \
  X(TAN, tan, "stablehlo.tan", INEXACT)                       \
  X(TANH, tanh, "stablehlo.tanh", INEXACT)                    \
  X(ASIN, asin, "chlo.asin", INEXACT)                         \
  X(ACOS, acos, "chlo.acos", INEXACT)                         \
  X(ATAN, atan, "chlo.atan", INEXACT)                         \
  X(SINH, sinh, "chlo.sinh", INEXACT)                         \
  X(COSH, cosh, "chlo.cosh", INEXACT)                         \
  X(ASINH, asinh, "chlo.asinh", INEXACT)                      \
  X(ACOSH, acosh, "chlo.acosh", INEXACT)                      \
  X(ATANH, atanh, "chlo.atanh", INEXACT)                      \
  X(ERF, erf, "chlo.erf", FLOATS)                             \
  X(ERFC, erfc, "chlo.erfc", FLOATS)                          \
  X(LGAMMA, lgamma, "chlo.lgamma", FLOATS)                    \
  X(DIGAMMA, digamma, "chlo.digamma", FLOATS)                 \
  X(ERFINV, erfinv, "chlo.erf_inv", FLOATS)

#define IR_BINARY(X)                                          \
  X(ADD, add, "stablehlo.add", ALL_NUMBERS)                   \
  X(SUBTRACT, subtract, "stablehlo.subtract", ALL_NUMBERS)    \
  X(MULTIPLY, multiply, "stablehlo.multiply", ANY_KIND)       \
  X(DIVIDE, divide, "stablehlo.divide", ALL_NUMBERS)          \
  X(REMAINDER, remainder, "stablehlo.remainder", NUMBERS)     \
  X(POWER, power, "stablehlo.power", INEXACT)                 \
  X(ATAN2, atan2, "stablehlo.atan2", FLOATS)                  \
  X(ZETA, zeta, "chlo.zeta", FLOATS)                          \
  X(MAXIMUM, maximum, "stablehlo.maximum", REALS)             \
  X(MINIMUM, minimum, "stablehlo.minimum", REALS)             \
  X(AND, and, "stablehlo.and", BITS)                          \
  X(OR, or, "stablehlo.or", BITS)                             \
  X(XOR, xor, "stablehlo.xor", BITS)                          \
  X(SHIFT_LEFT, shift_left, "stablehlo.shift_left", INTEGERS) \
  X(SHIFT_RIGHT, shift_right, "stablehlo.shift_right_logical", INTEGERS)

#define IR_COMPARISONS(X)                 \
  X(EQUAL, equal, "EQ", ANY_KIND)         \
  X(NOT_EQUAL, not_equal, "NE", ANY_KIND) \
  X(LESS, less, "LT", REALS)              \
  X(LESS_EQUAL, less_equal, "LE", REALS)  \
  X(GREATER, greater, "GT", REALS)        \
  X(GREATER_EQUAL, greater_equal, "GE", REALS)

// builder.h and loop.c say what each of these means.
#define IR_CONVERSIONS(X)                                         \
  X(SELECT, select, "stablehlo.select", ANY_KIND)                 \
  X(CONVERT, convert, "stablehlo.convert", ANY_KIND)              \
  X(BARRIER, barrier, "stablehlo.optimization_barrier", ANY_KIND) \
  X(REAL, real, "stablehlo.real", FLOATS)                         \
  X(IMAGINARY, imaginary, "stablehlo.imag", FLOATS)               \
  X(COMPLEX, complex, "stablehlo.complex", COMPLEXES)             \
  X(BITCAST, bitcast, "stablehlo.bitcast_convert", ANY_KIND)

#define IR_STRUCTURAL(X)                                          \
  X(PARAMETER, parameter, "parameter", ANY_KIND)                  \
  X(CONSTANT, constant, "stablehlo.constant", REALS)              \
  X(NUMBER, number, "number", REALS)                              \
  X(SCALAR, scalar, "scalar", REALS)                              \
  X(IOTA, iota, "stablehlo.iota", INTEGERS)                       \
  X(BROADCAST, broadcast, "stablehlo.broadcast_in_dim", ANY_KIND) \
  X(RESHAPE, reshape, "stablehlo.reshape", ANY_KIND)              \
  X(TRANSPOSE, transpose, "stablehlo.transpose", ANY_KIND)        \
  X(REVERSE, reverse, "stablehlo.reverse", ANY_KIND)              \
  X(UNPADDED, unpadded, "stablehlo.reshape", ANY_KIND)            \
  X(SLICE, slice, "stablehlo.dynamic_slice", ANY_KIND)            \
  X(UPDATE, update, "stablehlo.dynamic_update_slice", ANY_KIND)   \
  X(CONCATENATE, concatenate, "stablehlo.concatenate", ANY_KIND)  \
  X(REDUCE, reduce, "stablehlo.reduce", ANY_KIND)                 \
  X(SCAN, scan, "stablehlo.reduce_window", ANY_KIND)              \
  X(DOT, dot, "stablehlo.dot_general", ALL_NUMBERS)               \
  X(RAGGED_DOT, ragged_dot, "chlo.ragged_dot", FLOATS)            \
  X(CONVOLVE, convolve, "stablehlo.convolution", NUMBERS)         \
  X(FFT, fft, "stablehlo.fft", INEXACT)                           \
  X(INVERSE_FFT, inverse_fft, "stablehlo.fft", INEXACT)           \
  X(GATHER, gather, "stablehlo.gather", ANY_KIND)                 \
  X(SCATTER, scatter, "stablehlo.scatter", ANY_KIND)              \
  X(CARRY, carry, "carry", ANY_KIND)                              \
  X(REPEAT, repeat, "stablehlo.while", BOOLS)                     \
  X(FINAL, final, "final", ANY_KIND)                              \
  X(CALL, call, "func.call", BOOLS)                               \
  X(RESULT, result, "result", ANY_KIND)                           \
  X(ARGSORT, argsort, "stablehlo.sort", INTEGERS)                 \
  X(ARGTOP, argtop, "chlo.top_k", INTEGERS)

// collective.h says what these mean.
#define IR_COLLECTIVES(X)                                                 \
  X(ALL_REDUCE, all_reduce, "stablehlo.all_reduce", ANY_KIND)             \
  X(ALL_GATHER, all_gather, "stablehlo.all_gather", ANY_KIND)             \
  X(REDUCE_SCATTER, reduce_scatter, "stablehlo.reduce_scatter", ANY_KIND) \
  X(ALL_TO_ALL, all_to_all, "stablehlo.all_to_all", ANY_KIND)             \
  X(SEND, send, "stablehlo.collective_permute", ANY_KIND)

#define IR_ENUMERATOR(opcode, ...) IR_##opcode,
// clang-format off
typedef enum {
  IR_NONE,
  IR_UNARY(IR_ENUMERATOR)
  IR_BINARY(IR_ENUMERATOR)
  IR_COMPARISONS(IR_ENUMERATOR)
  IR_CONVERSIONS(IR_ENUMERATOR)
  IR_STRUCTURAL(IR_ENUMERATOR)
  IR_COLLECTIVES(IR_ENUMERATOR)
  IR_OPCODE_COUNT
} Opcode;
// clang-format on

typedef enum { FORM_STRUCTURAL, FORM_UNARY, FORM_BINARY, FORM_COMPARISON, FORM_CONVERSION } Form;

typedef struct {
  Form form;  // All forms but the structural one work element by element.
  const char *name;
  Kinds kinds;
} Primitive;

extern const Primitive ir_primitives[IR_OPCODE_COUNT];

// An index into a graph's nodes. NO_NODE stands for "absent", and for any result after an error.
typedef int32_t Ref;
enum { NO_NODE = 0 };

enum { MAX_SPATIAL_RANK = 3 };

// How a kernel slides over its input. Negative margins crop.
typedef struct {
  int32_t stride[MAX_SPATIAL_RANK];
  int32_t low_margin[MAX_SPATIAL_RANK], high_margin[MAX_SPATIAL_RANK];
  int32_t input_dilation[MAX_SPATIAL_RANK], kernel_dilation[MAX_SPATIAL_RANK];
  // At most one is above 1. They split the input's second or first axis.
  int32_t feature_groups, batch_groups;
  int32_t unused;
} Sliding;

// Unused fields are zero. The struct has no holes, so it can be compared as bytes.
typedef struct {
  int32_t slot;            // PARAMETER, SCALAR, CARRY, FINAL, RESULT; a module or a team.
  int32_t axis;            // IOTA, SLICE, UPDATE, CONCATENATE, SCAN; a product's left axis.
  int32_t right_axis;      // DOT, RAGGED_DOT.
  int32_t batch_rank;      // DOT, GATHER, SCATTER.
  AxisSet axes;            // BROADCAST, REVERSE, UNPADDED, REDUCE.
  Opcode combiner;         // REDUCE, SCAN, SCATTER, ALL_REDUCE, REDUCE_SCATTER.
  Precision precision;     // DOT, RAGGED_DOT, CONVOLVE.
  int8_t order[MAX_RANK];  // TRANSPOSE.
  int64_t step;            // SLICE; the size of a collective's team.
  Sliding sliding;         // CONVOLVE.
} Attributes;

typedef struct {
  Opcode opcode;
  DType dtype;
  int32_t operand_count, first_operand;
  int32_t origin;  // Numbers a line of the user's source, or is zero.
  Shape shape;
  Attributes attributes;
  Number number;  // CONSTANT, NUMBER.
} Node;

// A zeroed graph is empty. It keeps its first error, so a lowering checks once, at the end.
typedef struct {
  VECTOR(Node) nodes;
  VECTOR(Ref) operands;
  VECTOR(Ref) outputs;
  Status status;
  int32_t origin;  // Of the nodes that are emitted now.
} Graph;

void graph_free(Graph *g);
// Frees the graph and hands over its error.
Status graph_finish(Graph *g);
// Records an error, unless there is one already.
Ref graph_fail(Graph *g, StatusCode code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
// Takes ownership of `status`, which may be success.
void graph_absorb(Graph *g, Status status);
// Zeroed memory for a pass to use and free. On failure, NULL and an error in the graph.
void *graph_scratch(Graph *g, size_t count, size_t item_size);

// Simplifies, verifies and appends. Node pointers do not survive this.
Ref graph_emit(Graph *g, Node node, const Ref *operands);
// Emits `node`, which belongs to `source`, with each operand r replaced by `map[r]`.
Ref graph_emit_mapped(Graph *g, const Graph *source, Node node, const Ref *map);
void graph_output(Graph *g, Ref output);

const Node *graph_node(const Graph *g, Ref ref);

static inline const Ref *graph_operands(const Graph *g, const Node *node) {
  return g->operands.items + node->first_operand;
}

static inline Ref graph_before_reshape(const Graph *g, Ref ref) {
  const Node *node = graph_node(g, ref);
  return node->opcode == IR_RESHAPE ? graph_operands(g, node)[0] : ref;
}

static inline Ref graph_end(const Graph *g) { return (Ref)g->nodes.count; }

// Appends all that decides the printed program.
void graph_add_to_key(const Graph *g, Key *key);
// A hash of the graph with its sizes and numbers left out.
uint64_t graph_structure_hash(const Graph *g);
