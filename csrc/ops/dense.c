#include "ops/lowering.h"

const Operator dense_operators[] = {
    {0},
};
