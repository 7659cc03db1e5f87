/* Lines that are neither warnings nor detail. */
#ifndef LEHR_TRAIN_MESSAGES_H
#define LEHR_TRAIN_MESSAGES_H

#include <stdio.h>

#include "base/log.h"

/* Writes "lehr: " and the line, once for all ranks. */
void lehr_say(lehr_context *context, const char *format, ...) LEHR_PRINTF(2);

#endif
