// The row that describes an operator. Each family's file ends in a table of them.
#pragma once

#include "ir/graph.h"
#include "ops/call.h"

typedef struct Lowering Lowering;

typedef enum {
  TO_FLOAT = 1 << 0,       // Integers become the default float first.
  GIVES_BOOL = 1 << 1,     // The result is a bool.
  WIDE_SCALARS = 1 << 2,   // A Python number is not first rounded to a 16-bit float.
  SAME_DTYPES = 1 << 3,    // Tensors are not promoted.
  FIRST_DECIDES = 1 << 4,  // The first argument alone gives the dtype.
  GIVES_REAL = 1 << 5,     // The result of complex operands is real.
} Promotion;

// Computes a pointwise operator from its arguments, which have the type to compute in.
// An argument that is None or not a number is NO_NODE.
typedef Ref Formula(Lowering *l, Graph *g, const Ref *x);

struct Operator {
  const char *names;
  void (*lower)(Lowering *l);
  unsigned traits;
  // Whether this value of the scalar at `position` picks the algorithm, and so is compiled in.
  bool (*bakes)(int position, double value);
  // For a `lower` that serves several rows.
  Opcode opcode;
  Formula *formula;
  int operands;  // How many leading arguments take part in promotion.
  Kinds kinds;   // Of the promoted dtype. Others are declined.
  unsigned promotion;
  int variant;   // The family says what it means.
  int ranks[2];  // Of the two sides of a product.
  // If given, the row defines an operator of our own in `torch_tpu::`, which `names` names. Python
  // registers the CPU kernel that takes the calls which it declines.
  const char *schema;
};

// Each ends with a zeroed row.
#define OPERATOR_FAMILIES(X) \
  X(arithmetic)              \
  X(special)                 \
  X(exact)                   \
  X(gamma)                   \
  X(bessel)                  \
  X(polynomials)             \
  X(rejection)               \
  X(activation)              \
  X(reduction)               \
  X(softmax)                 \
  X(normalization)           \
  X(loss)                    \
  X(matmul)                  \
  X(grouped)                 \
  X(triangular)              \
  X(elimination)             \
  X(householder)             \
  X(linalg)                  \
  X(fourier)                 \
  X(convolution)             \
  X(resampling)              \
  X(recurrent)               \
  X(attention)               \
  X(packed)                  \
  X(paged)                   \
  X(sampling)                \
  X(quantized)               \
  X(collective)              \
  X(movement)                \
  X(masking)                 \
  X(indexing)                \
  X(optimizer)               \
  X(bags)                    \
  X(alignment)               \
  X(complex)                 \
  X(histogram)               \
  X(ranking)                 \
  X(sorting)                 \
  X(random)

#define DECLARE_FAMILY(family) extern const Operator family##_operators[];
OPERATOR_FAMILIES(DECLARE_FAMILY)

// Stands for the operator that a call's late errors name, and gives its names back.
int operator_to_blame(const Call *call);
const char *blamed_names(int blamed);
