#pragma once

#include "pjrt/plugin.h"

// One copy of each set of compile options, which is never freed, so that its address can stand for
// it. The empty set is NULL. A new one is tried on a trivial program, unless `plugin` is NULL.
Status options_intern(const Plugin *plugin, const char *bytes, size_t size,
                      const Text **out_options);
