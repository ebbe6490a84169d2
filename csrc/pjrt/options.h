#pragma once

#include "pjrt/plugin.h"

// Appends a serialised xla.CompileOptionsProto for a program that runs on any one device.
void compile_options_write(Platform platform, CompileSettings settings, Text *out);
