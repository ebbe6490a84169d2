// The binary interface of PJRT's profiler extension, for which no package has a header.
#pragma once

#include <pjrt_c_api.h>

typedef struct {
  size_t size;
  void *reserved, *error;
  const char *message;  // With its size, only for error_message.
  size_t message_size;
} ProfilerError;

typedef struct {
  size_t size;
  const char *options;
  size_t options_size;
  void *session;
} ProfilerCreation;

typedef struct {
  size_t size;
  void *session;
  const char *trace;  // With its size, only for collect. The session owns it.
  size_t trace_size;
} ProfilerSession;

// Those that return something return an error, or NULL.
typedef struct {
  size_t size;
  void *reserved;
  void (*error_destroy)(ProfilerError *);
  void (*error_message)(ProfilerError *);
  void *error_code;
  void *(*create)(ProfilerCreation *);
  void *(*destroy)(ProfilerSession *);
  void *(*start)(ProfilerSession *);
  void *(*stop)(ProfilerSession *);
  void *(*collect)(ProfilerSession *);
} ProfilerApi;

typedef struct {
  PJRT_Extension_Base base;
  const ProfilerApi *api;
  int64_t context;
} ProfilerExtension;
