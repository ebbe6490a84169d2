// Calling into PJRT's C API. Private to this folder.
#pragma once

#include <pjrt_c_api.h>

#include "pjrt/plugin.h"

struct Plugin {
  const PJRT_Api *api;
  Platform platform;
  PJRT_Client *client;
  Cluster cluster;  // Zeroed for a process on its own.
  Text device_kind;
  Text fingerprint;
  PJRT_Device *devices[];
};

// Consumes the error, which may be NULL.
Status api_status(const PJRT_Api *api, PJRT_Error *error);

// Declares the argument struct of PJRT_<function>.
#define ARGUMENTS(name, function, ...) \
  PJRT_##function##_Args name = {.struct_size = PJRT_##function##_Args_STRUCT_SIZE, __VA_ARGS__}

// An older plugin's table ends before the newer slots.
#define HAS_SLOT(api, function) \
  (offsetof(PJRT_Api, PJRT_##function) < (api)->struct_size && (api)->PJRT_##function)

#define CALL(plugin, function, arguments)                                        \
  (HAS_SLOT((plugin)->api, function)                                             \
       ? api_status((plugin)->api, (plugin)->api->PJRT_##function(&(arguments))) \
       : status_new(STATUS_FAILED, "the PJRT plugin is too old: it lacks PJRT_" #function))
