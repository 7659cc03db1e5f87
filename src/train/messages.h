/* Informational messages. */
#ifndef LEHR_TRAIN_MESSAGES_H
#define LEHR_TRAIN_MESSAGES_H

#include <stdio.h>

#include "base/log.h"

/* Logs one line, prefixed with "lehr: ", on rank 0 only. */
void lehr_say(lehr_context *context, const char *format, ...) LEHR_PRINTF(2);

#endif
