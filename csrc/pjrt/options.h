#pragma once

#include "pjrt/plugin.h"

// Appends a serialised xla.CompileOptionsProto.
void compile_options_write(Platform platform, CompileSettings settings, Text *out);
