/* What the readers and the trainer share. */
#ifndef LEHR_DATA_SUPPORT_H
#define LEHR_DATA_SUPPORT_H

#include <lehr/tensor.h>

#include "base/text.h"

/* Makes an error that a call has handed over pending again. Whether all is well. */
bool lehr_check(lehr_context *context, lehr_status status);

/* As in "[128,1,28,28]". */
const char *lehr_ints_text(lehr_arena *arena, lehr_ints ints);

size_t lehr_tensor_bytes(const lehr_tensor *tensor);

#endif
