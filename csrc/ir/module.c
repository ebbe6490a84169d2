#include "ir/module.h"

#include <pthread.h>

#include "base/vector.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static VECTOR(const Module *) modules;

// In one allocation.
static Module *copy_of(const Module *module) {
  size_t results_size = module->result_count * sizeof(ArrayType);
  size_t entry_size = strlen(module->entry) + 1;
  size_t text_size = strlen(module->text) + 1;
  Module *copy = malloc(sizeof *copy + results_size + entry_size + text_size);
  if (copy) {
    char *rest = (char *)(copy + 1);
    *copy = (Module){.results = memcpy(rest, module->results, results_size),
                     .result_count = module->result_count,
                     .entry = memcpy(rest + results_size, module->entry, entry_size),
                     .text = memcpy(rest + results_size + entry_size, module->text, text_size)};
  }
  return copy;
}

static Status find_or_add(const Module *module, int *out_number) {
  for (*out_number = 0; *out_number < (int)modules.count; ++*out_number) {
    if (strcmp(modules.items[*out_number]->text, module->text) == 0) {
      return NULL;
    }
  }
  Module *copy = copy_of(module);
  if (!copy || !VECTOR_PUSH(modules, copy)) {
    free(copy);
    return STATUS_NO_HOST_MEMORY;
  }
  return NULL;
}

Status module_define(const Module *module, int *out_number) {
  pthread_mutex_lock(&lock);
  Status status = find_or_add(module, out_number);
  pthread_mutex_unlock(&lock);
  return status;
}

const Module *module_numbered(int64_t number) {
  pthread_mutex_lock(&lock);
  const Module *module =
      number >= 0 && number < (int64_t)modules.count ? modules.items[number] : NULL;
  pthread_mutex_unlock(&lock);
  return module;
}
