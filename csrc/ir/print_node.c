// Text has no compatibility promise, so this prints the generic, long-standing form of each
// operation. Node n is %n, and its helper values are %name<n>.
#include "ir/print_node.h"

#include <inttypes.h>
#include <stdio.h>

#include "ir/collective.h"
#include "ir/module.h"

// Returned by value, so that one call can print several.
typedef struct {
  char text[MAX_RANK * 22 + 32];
} Phrase;

static Phrase join(const Shape *numbers, const char *separator) {
  Phrase phrase = {""};
  int length = 0;
  for (int i = 0; i < numbers->rank; i++) {
    length += snprintf(phrase.text + length, sizeof phrase.text - length, "%s%" PRId64,
                       i ? separator : "", numbers->sizes[i]);
  }
  return phrase;
}

static Phrase list(Shape numbers) { return join(&numbers, ", "); }

static Phrase type(DType dtype, Shape shape) {
  Phrase phrase;
  snprintf(phrase.text, sizeof phrase.text, "tensor<%.*s%s%s>", MAX_RANK * 22,
           join(&shape, "x").text, shape.rank ? "x" : "", dtype_info[dtype].name);
  return phrase;
}

static Phrase type_of(const Printer *p, Ref ref) {
  return type(ir_dtype(p->g, ref), ir_shape(p->g, ref));
}

static Phrase scalar_type(DType dtype) { return type(dtype, (Shape){0}); }

static Phrase axis_list(AxisSet axes) {
  Shape numbers = {0};
  for (int axis = 0; axis < MAX_RANK; axis++) {
    if (axes_have(axes, axis)) {
      shape_append(&numbers, axis);
    }
  }
  return list(numbers);
}

static Phrase axis_range(int first, int end) {
  return axis_list(axes_below(end) & ~axes_below(first));
}

// `rank` times `usual`, but `special` at `axis`.
static Phrase list_with(int rank, int64_t usual, int axis, int64_t special) {
  Shape numbers = {0};
  for (int i = 0; i < rank; i++) {
    shape_append(&numbers, i == axis ? special : usual);
  }
  return list(numbers);
}

static void print_array(Printer *p, const char *name, Phrase numbers) {
  PRINT("%s = array<i64%s%s>", name, numbers.text[0] ? ": " : "", numbers.text);
}

static void print_constant(Printer *p, const char *prefix, DType dtype, Number number) {
  PRINT("  %%%s%d = stablehlo.constant dense<", prefix, p->ref);
  if (dtype == DTYPE_BOOL) {
    PRINT("%s", number_bits(number, dtype) ? "true" : "false");
  } else if (dtype_is_complex(dtype)) {
    PRINT("(%d.0, 0.0)", number_to_double(number) != 0);  // A combiner's identity.
  } else if (dtype == DTYPE_F16 || dtype == DTYPE_BF16) {
    // Only a combiner's identity comes here: zero, one or an infinity.
    bool is_bfloat = dtype == DTYPE_BF16;
    double value = number_to_double(number);
    unsigned infinity = (is_bfloat ? 0x7f80U : 0x7c00U) | (value < 0 ? 0x8000U : 0);
    unsigned one = is_bfloat ? 0x3f80U : 0x3c00U;
    PRINT("0x%X", value == 0 || value == 1 ? one * (value == 1) : infinity);
  } else {
    PRINT("0x%" PRIX64, number_bits(number, dtype));
  }
  PRINT("> : %s\n", scalar_type(dtype).text);
}

void print_each(Printer *p, const Ref *refs, int count, const char *prefix, bool typed) {
  for (int i = 0; i < count; i++) {
    PRINT("%s", i ? ", " : "");
    if (prefix) {
      PRINT("%%%s%d%s", prefix, refs[i], typed ? ": " : "");
    }
    PRINT("%s", typed ? type_of(p, refs[i]).text : "");
  }
}

static void print_call(Printer *p) {
  PRINT("  %%%d = \"%s\"(", p->ref, ir_primitives[p->node->opcode].name);
  print_each(p, p->operands, p->node->operand_count, "", false);
  PRINT(")");
}

static void print_types(Printer *p) {
  PRINT(" : (");
  print_each(p, p->operands, p->node->operand_count, NULL, true);
  PRINT(") -> %s\n", type_of(p, p->ref).text);
}

static void print_with_array(Printer *p, const char *name, Phrase numbers) {
  print_call(p);
  PRINT(" {");
  print_array(p, name, numbers);
  PRINT("}");
  print_types(p);
}

static void print_combiner(Printer *p) {
  Phrase element = scalar_type(p->node->dtype);
  PRINT(" ({ ^bb0(%%a: %s, %%b: %s): ", element.text, element.text);
  Opcode combiner = p->node->attributes.combiner;
  if (combiner != IR_NONE) {
    PRINT("%%c = %s %%a, %%b : %s ", ir_primitives[combiner].name, element.text);
  }
  PRINT("stablehlo.return %s : %s })", combiner == IR_NONE ? "%b" : "%c", element.text);
}

static void print_reduction(Printer *p) {
  const Node *node = p->node;
  const Attributes *a = &node->attributes;
  print_constant(p, "identity", node->dtype, ir_identity(a->combiner, node->dtype));
  PRINT("  %%%d = \"%s\"(%%%d, %%identity%d)", p->ref, ir_primitives[node->opcode].name,
        p->operands[0], p->ref);
  print_combiner(p);
  PRINT(" {");
  if (node->opcode == IR_REDUCE) {
    print_array(p, "dimensions", axis_list(a->axes));
  } else {
    int64_t size = node->shape.sizes[a->axis];
    print_array(p, "window_dimensions", list_with(node->shape.rank, 1, a->axis, size));
    PRINT(", padding = dense<[");
    for (int axis = 0; axis < node->shape.rank; axis++) {
      PRINT("%s[%" PRId64 ", 0]", axis ? ", " : "", axis == a->axis ? size - 1 : 0);
    }
    PRINT("]> : tensor<%dx2xi64>", node->shape.rank);
  }
  PRINT("} : (%s, %s) -> %s\n", type_of(p, p->operands[0]).text, scalar_type(node->dtype).text,
        type_of(p, p->ref).text);
}

// Prints a dynamic slice or update up to its result type. The other axes start at zero.
static void print_dynamic(Printer *p, const char *prefix, const Shape *window) {
  int arrays = p->node->operand_count - 1;
  Ref start = p->operands[arrays];
  print_constant(p, "zero", ir_dtype(p->g, start), number_integer(0));
  PRINT("  %%%s%d = \"%s\"(", prefix, p->ref, ir_primitives[p->node->opcode].name);
  print_each(p, p->operands, arrays, "", false);
  for (int axis = 0; axis < p->node->shape.rank; axis++) {
    bool is_moved = axis == p->node->attributes.axis;
    PRINT(", %%%s%d", is_moved ? "" : "zero", is_moved ? start : p->ref);
  }
  PRINT(")");
  if (p->node->opcode == IR_SLICE) {
    PRINT(" {slice_sizes = array<i64: %s>}", list(*window).text);
  }
  for (int i = 0; i < arrays + p->node->shape.rank; i++) {
    PRINT("%s%s", i ? ", " : " : (", type_of(p, p->operands[MIN(i, arrays)]).text);
  }
  PRINT(") -> %s\n", type(p->node->dtype, *window).text);
}

static void print_static_slice(Printer *p, const char *prefix, Ref source, Shape source_shape,
                               int64_t start) {
  const Node *node = p->node;
  int axis = node->attributes.axis;
  Shape limits = node->shape;
  limits.sizes[axis] = start + (node->shape.sizes[axis] - 1) * node->attributes.step + 1;
  PRINT(
      "  %%%d = \"stablehlo.slice\"(%%%s%d) {start_indices = array<i64: %s>, limit_indices = "
      "array<i64: %s>, strides = array<i64: %s>} : (%s) -> %s\n",
      p->ref, prefix, source, list_with(limits.rank, 0, axis, start).text, list(limits).text,
      list_with(limits.rank, 1, axis, node->attributes.step).text,
      type(node->dtype, source_shape).text, type_of(p, p->ref).text);
}

static void print_slice(Printer *p) {
  const Attributes *a = &p->node->attributes;
  const Node *start = graph_node(p->g, p->operands[1]);
  Shape window = p->node->shape;
  if (start->opcode == IR_CONSTANT) {
    print_static_slice(p, "", p->operands[0], ir_shape(p->g, p->operands[0]),
                       (int64_t)number_bits(start->number, DTYPE_I64));
  } else if (a->step == 1) {
    print_dynamic(p, "", &window);
  } else {
    window.sizes[a->axis] = (window.sizes[a->axis] - 1) * a->step + 1;
    print_dynamic(p, "window", &window);
    print_static_slice(p, "window", p->ref, window, 0);
  }
}

static const char *const precisions[] = {
    [PRECISION_HIGHEST] = "HIGHEST", [PRECISION_HIGH] = "HIGH", [PRECISION_DEFAULT] = "DEFAULT"};

static void print_dot(Printer *p) {
  const Attributes *a = &p->node->attributes;
  Phrase batch = axis_range(0, a->batch_rank);
  PRINT(
      "  %%%d = stablehlo.dot_general %%%d, %%%d, batching_dims = [%s] x [%s], contracting_dims = "
      "[%d] x [%d], precision = [%s, %s]",
      p->ref, p->operands[0], p->operands[1], batch.text, batch.text, a->axis, a->right_axis,
      precisions[a->precision], precisions[a->precision]);
  print_types(p);
}

static void print_ragged_dot(Printer *p) {
  const Attributes *a = &p->node->attributes;
  print_call(p);
  PRINT(
      " {ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [%d], "
      "rhs_contracting_dimensions = [%d], lhs_ragged_dimensions = [0]%s>, "
      "precision_config = [#chlo<precision %s>, #chlo<precision %s>]}",
      a->axis, a->right_axis, a->axis ? ", rhs_group_dimensions = [0]" : "",
      precisions[a->precision], precisions[a->precision]);
  print_types(p);
}

static Phrase spatial_list(const int32_t *values, int count) {
  Shape numbers = {0};
  for (int i = 0; i < count; i++) {
    shape_append(&numbers, values[i]);
  }
  return list(numbers);
}

static void print_convolution(Printer *p) {
  const Sliding *s = &p->node->attributes.sliding;
  const char *precision = precisions[p->node->attributes.precision];
  int count = p->node->shape.rank - 2;
  Phrase space = axis_range(0, count);
  PRINT(
      "  %%%d = stablehlo.convolution(%%%d, %%%d) dim_numbers = [b, f, %s]x[o, i, %s]->[b, f, %s], "
      "window = {stride = [%s], pad = [",
      p->ref, p->operands[0], p->operands[1], space.text, space.text, space.text,
      spatial_list(s->stride, count).text);
  for (int i = 0; i < count; i++) {
    PRINT("%s[%d, %d]", i ? ", " : "", s->low_margin[i], s->high_margin[i]);
  }
  PRINT(
      "], lhs_dilate = [%s], rhs_dilate = [%s]} {feature_group_count = %d : i64, batch_group_count "
      "= "
      "%d : i64, precision_config = [#stablehlo<precision %s>, #stablehlo<precision %s>]}",
      spatial_list(s->input_dilation, count).text, spatial_list(s->kernel_dilation, count).text,
      s->feature_groups, s->batch_groups, precision, precision);
  print_types(p);
}

static void print_transform(Printer *p) {
  bool is_inverse = p->node->opcode == IR_INVERSE_FFT;
  const Node *signal = is_inverse ? p->node : graph_node(p->g, p->operands[0]);
  print_call(p);
  PRINT(" {fft_type = #stablehlo<fft_type %s%sFFT>, fft_length = array<i64: %" PRId64 ">}",
        is_inverse ? "I" : "", dtype_is_complex(signal->dtype) ? "" : "R",
        signal->shape.sizes[signal->shape.rank - 1]);
  print_types(p);
}

static void print_indexing(Printer *p) {
  bool is_gather = p->node->opcode == IR_GATHER;
  int index_rank = ir_rank(p->g, p->operands[1]) - 1;
  int batch_rank = p->node->attributes.batch_rank;
  int first_kept = batch_rank + (int)ir_size(p->g, p->operands[1], index_rank);
  Phrase batch = axis_range(0, batch_rank);
  Phrase indexed = axis_range(batch_rank, first_kept);
  Phrase window = axis_range(index_rank, ir_rank(p->g, is_gather ? p->ref : p->operands[2]));
  print_call(p);
  if (is_gather) {
    Shape slice = ir_shape(p->g, p->operands[0]);
    for (int axis = 0; axis < first_kept; axis++) {
      slice.sizes[axis] = 1;
    }
    PRINT(
        " {dimension_numbers = #stablehlo.gather<offset_dims = [%s], collapsed_slice_dims = [%s], "
        "operand_batching_dims = [%s], start_indices_batching_dims = [%s], start_index_map = [%s], "
        "index_vector_dim = %d>, slice_sizes = array<i64: %s>}",
        window.text, indexed.text, batch.text, batch.text, indexed.text, index_rank,
        list(slice).text);
  } else {
    print_combiner(p);
    PRINT(
        " {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [%s], "
        "inserted_window_dims = [%s], input_batching_dims = [%s], scatter_indices_batching_dims = "
        "[%s], scatter_dims_to_operand_dims = [%s], index_vector_dim = %d>}",
        window.text, indexed.text, batch.text, batch.text, indexed.text, index_rank);
  }
  print_types(p);
}

static void print_argsort(Printer *p) {
  int last = p->node->shape.rank - 1;
  Phrase keys = type_of(p, p->operands[0]);
  Phrase positions = type_of(p, p->ref);
  Phrase key = scalar_type(ir_dtype(p->g, p->operands[0]));
  Phrase position = scalar_type(p->node->dtype);
  PRINT("  %%iota%d = stablehlo.iota dim = %d : %s\n", p->ref, last, positions.text);
  PRINT(
      "  %%sorted%d, %%%d = \"stablehlo.sort\"(%%%d, %%iota%d) ({ ^bb0(%%a: %s, %%b: %s, %%i: %s, "
      "%%j: %s): %%c = stablehlo.compare LT, %%a, %%b : (%s, %s) -> tensor<i1> stablehlo.return "
      "%%c : tensor<i1> }) {dimension = %d : i64, is_stable = true} : (%s, %s) -> (%s, %s)\n",
      p->ref, p->ref, p->operands[0], p->ref, key.text, key.text, position.text, position.text,
      key.text, key.text, last, keys.text, positions.text, keys.text, positions.text);
}

// The team's devices are the program's replicas.
static void print_collective(Printer *p) {
  const Attributes *a = &p->node->attributes;
  print_call(p);
  if (a->combiner != IR_NONE) {
    print_combiner(p);
  }
  PRINT(" {");
  switch (p->node->opcode) {
    case IR_ALL_GATHER: PRINT("all_gather_dim = 0 : i64, "); break;
    case IR_REDUCE_SCATTER: PRINT("scatter_dimension = 0 : i64, "); break;
    case IR_ALL_TO_ALL:
      PRINT("split_dimension = 0 : i64, concat_dimension = 0 : i64, ");
      PRINT("split_count = %" PRId64 " : i64, ", a->step);
      break;
    default: break;
  }
  PRINT("%s = dense<[[0", p->node->opcode == IR_SEND ? "source_target_pairs" : "replica_groups");
  for (int replica = 1; replica < a->step; replica++) {
    PRINT(", %d", replica);
  }
  PRINT("]]> : tensor<1x%" PRId64 "xi64>}", a->step);
  print_types(p);
}

static void print_barrier(Printer *p) {
  PRINT("  %%%d:%d = stablehlo.optimization_barrier ", p->ref, p->node->operand_count);
  print_each(p, p->operands, p->node->operand_count, "", false);
  PRINT(" : ");
  print_each(p, p->operands, p->node->operand_count, NULL, true);
  PRINT("\n");
}

static void print_module_call(Printer *p) {
  const Module *module = module_numbered(p->node->attributes.slot);
  PRINT("  %%%d:%d = func.call @%s(", p->ref, module->result_count, module->entry);
  print_each(p, p->operands, p->node->operand_count, "", false);
  PRINT(") : (");
  print_each(p, p->operands, p->node->operand_count, NULL, true);
  for (int i = 0; i < module->result_count; i++) {
    PRINT("%s%s", i ? ", " : ") -> (",
          type(module->results[i].dtype, module->results[i].shape).text);
  }
  PRINT(")\n");
}

void print_node(Printer *p) {
  const Node *node = p->node;
  const Attributes *a = &node->attributes;
  Shape order = {0};
  if (ir_is_collective(node->opcode)) {
    print_collective(p);
    return;
  }
  switch (node->opcode) {
    case IR_PARAMETER:
    case IR_CARRY:
    case IR_REPEAT: break;
    case IR_CALL: (a->slot == BARRIER_MODULE ? print_barrier : print_module_call)(p); break;
    case IR_FINAL:
    case IR_RESULT:
      PRINT("  %%%d = stablehlo.reshape %%%d#%d : (%s) -> %s\n", p->ref,
            p->operands[node->opcode == IR_FINAL], a->slot, type_of(p, p->ref).text,
            type_of(p, p->ref).text);
      break;
    case IR_CONSTANT: print_constant(p, "", node->dtype, node->number); break;
    case IR_IOTA:
      PRINT("  %%%d = stablehlo.iota dim = %d : %s\n", p->ref, a->axis, type_of(p, p->ref).text);
      break;
    case IR_BROADCAST: print_with_array(p, "broadcast_dimensions", axis_list(a->axes)); break;
    case IR_REVERSE: print_with_array(p, "dimensions", axis_list(a->axes)); break;
    case IR_TRANSPOSE:
      for (int axis = 0; axis < node->shape.rank; axis++) {
        shape_append(&order, a->order[axis]);
      }
      print_with_array(p, "permutation", list(order));
      break;
    case IR_SLICE: print_slice(p); break;
    case IR_UPDATE: print_dynamic(p, "", &node->shape); break;
    case IR_CONCATENATE:
      print_call(p);
      PRINT(" {dimension = %d : i64}", a->axis);
      print_types(p);
      break;
    case IR_REDUCE:
    case IR_SCAN: print_reduction(p); break;
    case IR_DOT: print_dot(p); break;
    case IR_RAGGED_DOT: print_ragged_dot(p); break;
    case IR_CONVOLVE: print_convolution(p); break;
    case IR_FFT:
    case IR_INVERSE_FFT: print_transform(p); break;
    case IR_GATHER:
    case IR_SCATTER: print_indexing(p); break;
    case IR_ARGSORT: print_argsort(p); break;
    case IR_ARGTOP:
      PRINT("  %%top%d, %%%d = chlo.top_k(%%%d, k = %" PRId64 ") : %s -> (%s, %s)\n", p->ref,
            p->ref, p->operands[0], node->shape.sizes[node->shape.rank - 1],
            type_of(p, p->operands[0]).text, type(DTYPE_F32, node->shape).text,
            type_of(p, p->ref).text);
      break;
    default:
      if (ir_primitives[node->opcode].form == FORM_COMPARISON) {
        PRINT("  %%%d = stablehlo.compare %s, %%%d, %%%d", p->ref, ir_primitives[node->opcode].name,
              p->operands[0], p->operands[1]);
      } else {
        print_call(p);
      }
      print_types(p);
  }
}
