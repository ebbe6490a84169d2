// Lets a plugin reach the store of a job's processes, through which NCCL's ranks find each other.
#pragma once

#include "pjrt/api.h"

// The cluster must outlive the client.
void cluster_lend_store(Cluster *cluster, PJRT_Client_Create_Args *create);
