#pragma once

#include "ops/call.h"

// Calls one of ir/module.h's modules. The arguments are its number, a list of its inputs, and a
// list with an integer for each result: the input whose buffer it should take, or -1.
const Operator *operator_for_modules(void);
