#include "pjrt/profiler.h"

#include "pjrt/api.h"

static const ProfilerApi *profiler_of(const Plugin *plugin) {
  const PJRT_Extension_Base *extension = plugin->api->extension_start;
  while (extension && extension->type != PJRT_Extension_Type_Profiler) {
    extension = extension->next;
  }
  return extension ? ((const ProfilerExtension *)extension)->api : NULL;
}

static Status status_of(const ProfilerApi *api, void *error) {
  if (!error) {
    return NULL;
  }
  ProfilerError described = {.size = sizeof described, .error = error};
  api->error_message(&described);
  Status status = status_new(STATUS_FAILED, "the plugin's profiler failed: %.*s",
                             (int)described.message_size, described.message);
  api->error_destroy(&(ProfilerError){.size = offsetof(ProfilerError, message), .error = error});
  return status;
}

static Status act(const ProfilerApi *api, void *(*action)(ProfilerSession *), void *session) {
  ProfilerSession arguments = {.size = offsetof(ProfilerSession, trace), .session = session};
  return status_of(api, action(&arguments));
}

Status plugin_start_profiler(const Plugin *plugin, const char *options, size_t options_size,
                             void **out_session) {
  const ProfilerApi *api = profiler_of(plugin);
  *out_session = NULL;
  if (!api) {
    return NULL;
  }
  ProfilerCreation creation = {sizeof creation, options, options_size};
  TRY(status_of(api, api->create(&creation)));
  Status status = act(api, api->start, creation.session);
  if (status) {
    status_free(act(api, api->destroy, creation.session));
  } else {
    *out_session = creation.session;
  }
  return status;
}

Status plugin_stop_profiler(const Plugin *plugin, void *session, Text *out_trace) {
  const ProfilerApi *api = profiler_of(plugin);
  ProfilerSession collected = {.size = sizeof collected, .session = session};
  Status status = act(api, api->stop, session);
  status = status ? status : status_of(api, api->collect(&collected));
  // XLA counts a spare byte after the message, which no parser would accept.
  if (!status && collected.trace_size > 1) {
    text_add(out_trace, collected.trace, collected.trace_size - 1);
  }
  status_keep_first(&status, act(api, api->destroy, session));
  return status || !out_trace->failed ? status : STATUS_NO_HOST_MEMORY;
}
