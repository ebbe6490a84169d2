// Changes what one loaded library calls, and nothing else in the process.
#pragma once

#include <stdint.h>

// `library` came from dlopen with RTLD_NOW. Does nothing if it calls no function of that name.
void imports_redirect(void *library, const char *name, uintptr_t replacement);
