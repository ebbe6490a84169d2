// An ATen call, flattened by the binding, and the table of operators that have a lowering.
#pragma once

#include "base/dtype.h"
#include "base/precision.h"
#include "base/shape.h"

typedef enum {
  ARGUMENT_NONE,
  ARGUMENT_TENSOR,
  ARGUMENT_SCALAR,   // A Python number, a 0-d CPU tensor or a random key. A run-time input.
  ARGUMENT_INTEGER,  // An int, bool or dtype. It shapes the code.
  ARGUMENT_LIST,
  ARGUMENT_TEXT,
} ArgumentKind;

typedef struct {
  ArgumentKind kind;
  DType dtype;                     // TENSOR, SCALAR.
  bool is_python_number;           // SCALAR. It has the last word on no dtype.
  bool is_random_key;              // SCALAR. During a capture, `number` counts the earlier keys.
  bool is_conjugated, is_negated;  // TENSOR: what its storage holds differs from it in this way.
  int count;                       // A TENSOR's rank, a LIST's items, a TEXT's bytes.
  union {
    struct {
      struct Storage *storage;
      const int64_t *sizes, *strides;
      int64_t offset;
    };
    struct {
      Number number;     // SCALAR, INTEGER.
      double imaginary;  // A complex SCALAR, which takes two slots.
    };
    int first_item;    // LIST: where its items stand in the call's arguments.
    const char *text;  // TEXT.
  };
} Argument;

typedef enum {
  // Works element by element: it may write an input, and in place its result is cast to fit.
  OPERATOR_POINTWISE = 1 << 0,
  // Reads the call's precision.
  OPERATOR_MULTIPLIES_MATRICES = 1 << 1,
  // Writes its first argument without reading it, so that argument may overlap itself.
  OPERATOR_FILLS = 1 << 2,
  // Draws random numbers with no generator in its schema, so the binding appends a key.
  OPERATOR_NEEDS_KEY = 1 << 3,
  // Writes arguments that its schema does not mark, so its call must never be repeated.
  OPERATOR_UPDATES_STATE = 1 << 4,
  // Takes parallel lists of tensors and returns nothing. The binding calls it once an item.
  OPERATOR_PER_ITEM = 1 << 5,
  // Its `out` may be its first argument.
  OPERATOR_MAY_WRITE_FIRST = 1 << 6,
  // Only some of the supported PyTorch versions have it. Its row has one name.
  OPERATOR_MAY_BE_ABSENT = 1 << 7,
  // It only moves the elements of a list, so an `out` of another dtype just converts them.
  OPERATOR_CONVERTS_OUT = 1 << 8,
  // As OPERATOR_NEEDS_KEY, but only if its first scalar, a probability, is not zero.
  OPERATOR_MAY_DROP = 1 << 9,
} OperatorTrait;

typedef struct Operator Operator;

// NULL past the last one.
const Operator *operator_at(int index);
// Stands for a captured graph. The first argument is an INTEGER, not zero, that names its region.
const Operator *operator_for_regions(void);
// Flex attention or its gradient, which encloses a captured graph. flex.c lists the arguments.
const Operator *operator_for_flex(bool is_backward);
// The ATen overloads that it lowers, separated by spaces.
const char *operator_names(const Operator *op);
// NULL for a row of ATen's.
const char *operator_schema(const Operator *op);
bool operator_has(const Operator *op, OperatorTrait trait);

// Names an operator that is made of other calls, for a Call's `blamed`. `name` must never be freed,
// and no call may be recorded meanwhile. Zero if there is no room for another.
int operator_add_composite(const char *name);

typedef struct Call {
  const Operator *op;
  bool in_place;  // The first result goes into the first argument.
  DType default_float;
  Precision precision;
  // The schema's arguments in order, without `out`, and after them the items of lists.
  const Argument *arguments;
  int schema_count, count;
  int blamed;  // If not zero, a late error names this composite in place of `op`.
  // When a capture ends, `enclosing` is the call, if any, that is lowered around the captured
  // graph. Only then does that call have a `body`.
  const struct Call *enclosing;
  const struct Fragment *body;
} Call;

// Of an ATen operator.
enum { MAX_RESULTS = 9 };

// Only a captured graph gives views and integers.
typedef enum {
  RESULT_NEW,
  RESULT_WRITTEN,
  RESULT_UNDEFINED,
  RESULT_VIEW,
  RESULT_INTEGER,
} ResultKind;

typedef struct {
  ResultKind kind;
  // The one that is WRITTEN or viewed. For a VIEW, the results are numbered on from the arguments.
  int argument;
  DType dtype;
  Shape shape;
  int64_t strides[MAX_RANK];
  int64_t offset;  // A VIEW's, from that of what it views. An INTEGER's value.
} Result;
