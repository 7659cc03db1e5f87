/* Lines that are neither warnings nor detail. */
#ifndef LEHR_TRAIN_MESSAGES_H
#define LEHR_TRAIN_MESSAGES_H

#include <stdio.h>

#include "base/log.h"

/* Hands a finished message to the logger's writer. */
static inline void lehr_pass_message(const lehr_logger *logger, const char *message) {
    if (logger->writer)
        logger->writer(logger->user, message);
    else
        (void)fprintf(stderr, "%s\n", message);
}

/* Writes "lehr: " and the line, once for all ranks. */
void lehr_say(lehr_context *context, const char *format, ...) LEHR_PRINTF(2);

#endif
