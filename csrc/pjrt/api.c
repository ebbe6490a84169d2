#include "pjrt/api.h"

Status api_status(const PJRT_Api *api, PJRT_Error *error) {
  if (!error) {
    return NULL;
  }
  ARGUMENTS(message, Error_Message, .error = error);
  ARGUMENTS(code, Error_GetCode, .error = error);
  ARGUMENTS(destroy, Error_Destroy, .error = error);
  api->PJRT_Error_Message(&message);
  api->PJRT_Error_GetCode(&code);
  // The CPU plugin reports a failed allocation under a general code.
  static const char phrase[] = "Out of memory";
  bool out_of_memory = code.code == PJRT_Error_Code_RESOURCE_EXHAUSTED ||
                       memmem(message.message, message.message_size, phrase, strlen(phrase));
  Status status = status_new(out_of_memory ? STATUS_OUT_OF_MEMORY : STATUS_FAILED, "%s%.*s",
                             out_of_memory ? "the tpu is out of memory. " : "",
                             (int)message.message_size, message.message);
  api->PJRT_Error_Destroy(&destroy);
  return status;
}
