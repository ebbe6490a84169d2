// The executables of teams. XLA matches the devices of one process in a collective only if they run
// the very same executable, so equal programs share one.
#pragma once

#include "engine/build.h"

typedef Status (*MakeExecutable)(const BuildOrder *order, Executable **out_executable);

// Finds the executable of an equal order, or else makes it.
Status sharing_acquire(const BuildOrder *order, MakeExecutable make, Executable **out_executable);
// Frees any executable, unless another device still uses it.
void sharing_release(const Plugin *plugin, Executable *executable);
