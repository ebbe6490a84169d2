#include "ops/operator.h"

#define FAMILY_ROW(family) family##_operators,
static const Operator *const families[] = {OPERATOR_FAMILIES(FAMILY_ROW)};

// Counts rows until it meets `wanted` or has passed `*index` of them.
static const Operator *walk(const Operator *wanted, int *index) {
  int passed = 0;
  for (size_t family = 0; family < COUNT_OF(families); family++) {
    for (const Operator *op = families[family]; op->names; op++, passed++) {
      if (op == wanted || passed == *index) {
        *index = passed;
        return op;
      }
    }
  }
  return NULL;
}

const Operator *operator_at(int index) { return walk(NULL, &index); }

const Operator *operator_for_regions(void) {
  static const Operator region = {"region", .traits = OPERATOR_MULTIPLIES_MATRICES};
  return &region;
}

// Composites are numbered from here, above any row.
enum { FIRST_COMPOSITE = 1 << 12, MAX_COMPOSITES = 512 };
static const char *composites[MAX_COMPOSITES];
static int composite_count;

int operator_add_composite(const char *name) {
  if (composite_count == MAX_COMPOSITES) {
    return 0;
  }
  composites[composite_count] = name;
  return FIRST_COMPOSITE + composite_count++;
}

int operator_to_blame(const Call *call) {
  int index = -1;
  walk(call->op, &index);
  return call->blamed ? call->blamed : index;
}

const char *blamed_names(int blamed) {
  if (blamed >= FIRST_COMPOSITE && blamed < FIRST_COMPOSITE + composite_count) {
    return composites[blamed - FIRST_COMPOSITE];
  }
  // A code may come from a rank with another build.
  const Operator *op = operator_at(blamed);
  return op ? op->names : "collective";
}

const char *operator_names(const Operator *op) { return op->names; }
const char *operator_schema(const Operator *op) { return op->schema; }
bool operator_has(const Operator *op, OperatorTrait trait) { return op->traits & trait; }
