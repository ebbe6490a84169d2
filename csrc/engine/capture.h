// Joins the calls that one thread makes on stand-in tensors into a single fragment, which is how a
// compiled graph becomes one entry on the tape. Nothing runs meanwhile.
#pragma once

#include "engine/tape.h"

// These ask about the calling thread.
bool capture_is_open(void);
// Refuses what needs real values, if a capture is open.
Status capture_forbid_transfer(void);
// Where the fault code so far is kept: the device's own storage, or the capture's stand-in.
Storage *capture_fault_storage(Device *device);

Status capture_begin(Device *device, const Call *inputs, Outcome *out_stand_ins);
// Takes a call in place of the tape.
Status capture_add(const Call *call, const Entry *entry, const Use *uses, const Number *scalars);
Status capture_end(Device *device, const Call *inputs, const Argument *results, int result_count,
                   bool is_exact);
// Tensors that were made meanwhile raise if they are used.
void capture_close(Device *device);
