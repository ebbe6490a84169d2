#pragma once

#include "ir/builder.h"

// Adds up the gradients of the rows that were picked from a table. Negative rows are skipped.
Ref table_gradient(Graph *g, Ref incoming, Ref rows, int64_t row_count, bool scales_by_frequency);
