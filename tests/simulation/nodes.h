// As XLA's CUDA plugin does, each of two nodes publishes some bytes and waits for the other's.
#pragma once

static PJRT_Error *callback_error(PJRT_Error_Code code, const char *message, size_t size) {
  (void)message;
  (void)size;
  return (PJRT_Error *)add_note(NULL, code, "a key-value callback failed");
}

static PJRT_Error *meet_other_node(const PJRT_Client_Create_Args *args, FILE *log) {
  PJRT_CallbackError make_error = callback_error;
  char node = (char)setting("RANK");
  ARGUMENTS(put, KeyValuePutCallback, .key = (char[]){'\xff', node}, .key_size = 2,
            .value = (char[]){0, '\x80', node}, .value_size = 3, .callback_error = &make_error,
            .user_arg = args->kv_put_user_arg);
  ARGUMENTS(get, KeyValueGetCallback, .key = (char[]){'\xff', (char)!node}, .key_size = 2,
            .timeout_in_ms = 100000, .callback_error = &make_error,
            .user_arg = args->kv_get_user_arg);
  ARGUMENTS(try, KeyValueTryGetCallback, .key = "absent", .key_size = 6,
            .callback_error = &make_error, .user_arg = args->kv_try_get_user_arg);
  PJRT_Error *error = args->kv_put_callback(&put);
  if (error || (error = args->kv_get_callback(&get))) {
    return error;
  }
  fputs("received=", log);
  for (size_t i = 0; i < get.value_size; i++) {
    fprintf(log, "%02x", (unsigned char)get.value[i]);
  }
  get.value_deleter_callback(get.value);
  bool is_absent =
      find_note(args->kv_try_get_callback(&try), true).number == PJRT_Error_Code_NOT_FOUND;
  fputs("\n", log);
  return is_absent ? NULL : refuse("an absent key must give NOT_FOUND");
}
