#include "pjrt/cluster.h"

#include <stdlib.h>
#include <string.h>

static PJRT_Error *refuse(PJRT_CallbackError *make_error, PJRT_Error_Code code) {
  static const char message[] = "the c10d store did not serve the key";
  return (*make_error)(code, message, strlen(message));
}

static void free_value(char *value) { free(value); }

static PJRT_Error *put(PJRT_KeyValuePutCallback_Args *a) {
  const Cluster *cluster = a->user_arg;
  return cluster->put(a->key, a->key_size, a->value, a->value_size)
             ? NULL
             : refuse(a->callback_error, PJRT_Error_Code_UNAVAILABLE);
}

static PJRT_Error *get(PJRT_KeyValueGetCallback_Args *a) {
  const Cluster *cluster = a->user_arg;
  a->value_deleter_callback = free_value;
  return cluster->get(a->key, a->key_size, a->timeout_in_ms, &a->value, &a->value_size)
             ? NULL
             : refuse(a->callback_error, PJRT_Error_Code_DEADLINE_EXCEEDED);
}

static PJRT_Error *try_get(PJRT_KeyValueTryGetCallback_Args *a) {
  const Cluster *cluster = a->user_arg;
  a->value_deleter_callback = free_value;
  return cluster->get(a->key, a->key_size, 0, &a->value, &a->value_size)
             ? NULL
             : refuse(a->callback_error, PJRT_Error_Code_NOT_FOUND);
}

void cluster_lend_store(Cluster *cluster, PJRT_Client_Create_Args *create) {
  create->kv_put_callback = put;
  create->kv_get_callback = get;
  create->kv_try_get_callback = try_get;
  create->kv_put_user_arg = create->kv_get_user_arg = create->kv_try_get_user_arg = cluster;
}

static bool is_named(const PJRT_NamedValue *value, const char *name, PJRT_NamedValue_Type type) {
  return value->type == type && value->name_size == strlen(name) &&
         memcmp(value->name, name, value->name_size) == 0;
}

Status plugin_device_place(const Plugin *plugin, int device, DevicePlace *out_place) {
  enum { CHIP_AXES = 3 };
  ARGUMENTS(describe, Device_GetDescription, .device = plugin->devices[device]);
  TRY(CALL(plugin, Device_GetDescription, describe));
  ARGUMENTS(identify, DeviceDescription_Id, .device_description = describe.device_description);
  TRY(CALL(plugin, DeviceDescription_Id, identify));
  ARGUMENTS(list, DeviceDescription_Attributes, .device_description = describe.device_description);
  TRY(CALL(plugin, DeviceDescription_Attributes, list));
  *out_place = (DevicePlace){identify.id};
  for (size_t i = 0; plugin->platform == PLATFORM_TPU && i < list.num_attributes; i++) {
    const PJRT_NamedValue *value = &list.attributes[i];
    if (is_named(value, "core_on_chip", PJRT_NamedValue_kInt64)) {
      out_place->coordinates[CHIP_AXES] = (int)value->int64_value;
    } else if (is_named(value, "coords", PJRT_NamedValue_kInt64List)) {
      for (size_t axis = 0; axis < value->value_size && axis < CHIP_AXES; axis++) {
        out_place->coordinates[axis] = (int)value->int64_array_value[axis];
      }
    }
  }
  return NULL;
}
