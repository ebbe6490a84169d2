// The modules that a graph can call. They last as long as the process, and equal texts share a
// number, so that number stands for the text in the key of a program.
#pragma once

#include "base/dtype.h"
#include "base/shape.h"
#include "base/status.h"

typedef struct {
  DType dtype;
  Shape shape;
} ArrayType;

typedef struct {
  // Private functions, whose names no other module and no program has.
  const char *text;
  const char *entry;  // The one to call.
  const ArrayType *results;
  int result_count;
} Module;

// Stands for XLA's optimisation barrier. Result i is argument i, so these alone may be padded.
enum { BARRIER_MODULE = -1 };

// Copies the module. Both calls are thread-safe.
Status module_define(const Module *module, int *out_number);
// NULL if there is none.
const Module *module_numbered(int64_t number);
