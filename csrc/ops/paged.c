#include "ops/lowering.h"

const Operator paged_operators[] = {
    {0},
};
