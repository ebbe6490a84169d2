#include "ops/lowering.h"

const Operator foreign_operators[] = {
    {0},
};
