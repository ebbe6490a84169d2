#include "engine/sharing.h"

#include <pthread.h>

typedef struct {
  Text stablehlo;
  Executable *executable;
  int users;
} Shared;

static VECTOR(Shared) all;
static pthread_mutex_t all_lock = PTHREAD_MUTEX_INITIALIZER;
// Held through a compile, which a release must not wait for.
static pthread_mutex_t making = PTHREAD_MUTEX_INITIALIZER;

static Executable *find(const Text *stablehlo) {
  Executable *found = NULL;
  pthread_mutex_lock(&all_lock);
  for (size_t i = 0; !found && i < all.count; i++) {
    Shared *shared = &all.items[i];
    if (shared->stablehlo.bytes.count == stablehlo->bytes.count &&
        !memcmp(shared->stablehlo.bytes.items, stablehlo->bytes.items, stablehlo->bytes.count)) {
      shared->users++;
      found = shared->executable;
    }
  }
  pthread_mutex_unlock(&all_lock);
  return found;
}

static Status add(const BuildOrder *order, MakeExecutable make, Executable **out_executable) {
  Shared shared = {.users = 1};
  TRY(make(order, &shared.executable));
  text_add(&shared.stablehlo, order->stablehlo.bytes.items, order->stablehlo.bytes.count);
  pthread_mutex_lock(&all_lock);
  bool is_added = !shared.stablehlo.failed && VECTOR_PUSH(all, shared);
  pthread_mutex_unlock(&all_lock);
  if (!is_added) {
    text_free(&shared.stablehlo);
    plugin_free_executable(order->plugin, shared.executable);
    return STATUS_NO_HOST_MEMORY;
  }
  *out_executable = shared.executable;
  return NULL;
}

Status sharing_acquire(const BuildOrder *order, MakeExecutable make, Executable **out_executable) {
  pthread_mutex_lock(&making);
  *out_executable = find(&order->stablehlo);
  Status status = *out_executable ? NULL : add(order, make, out_executable);
  pthread_mutex_unlock(&making);
  return status;
}

void sharing_release(const Plugin *plugin, Executable *executable) {
  int users = 0;
  pthread_mutex_lock(&all_lock);
  for (size_t i = 0; i < all.count; i++) {
    if (all.items[i].executable == executable && !(users = --all.items[i].users)) {
      text_free(&all.items[i].stablehlo);
      all.items[i] = all.items[--all.count];
    }
  }
  pthread_mutex_unlock(&all_lock);
  if (!users) {
    plugin_free_executable(plugin, executable);
  }
}
