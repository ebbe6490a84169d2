#include "engine/options.h"

#include <pthread.h>

#include "base/table.h"

static Status try_out(const Plugin *plugin, const Text *options) {
  Text program = {0};
  text_print(&program,
             "func.func @main(%%x: tensor<f32>) -> tensor<f32> { return %%x : tensor<f32> }");
  Executable *executable;
  Status status = program.failed || options->failed
                      ? STATUS_NO_HOST_MEMORY
                      : plugin_compile(plugin, &program, (CompileSettings){options}, &executable);
  if (!status) {
    plugin_free_executable(plugin, executable);
  }
  text_free(&program);
  return status;
}

static Status add(Table *table, const Key *key, const Plugin *plugin, Text options,
                  const Text **out_options) {
  Status status = plugin ? try_out(plugin, &options) : NULL;
  *out_options =
      status || options.failed ? NULL : table_insert(table, key, &options, sizeof options);
  if (!*out_options) {
    text_free(&options);
  }
  return status || *out_options ? status : STATUS_NO_HOST_MEMORY;
}

Status options_intern(const Plugin *plugin, const char *bytes, size_t size,
                      const Text **out_options) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static Table known;
  *out_options = NULL;
  if (!size) {
    return NULL;
  }
  Key key = {0};
  key_add(&key, size);
  key_add_bytes(&key, bytes, size);
  pthread_mutex_lock(&lock);
  *out_options = table_find(&known, &key);
  Status status = NULL;
  if (!*out_options) {
    Text options = {0};
    text_add(&options, bytes, size);
    status = add(&known, &key, plugin, options, out_options);
  }
  pthread_mutex_unlock(&lock);
  free(key.words.items);
  return status;
}
