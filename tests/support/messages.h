/* Collects what lehr would write to standard error. */
#ifndef LEHR_TESTS_MESSAGES_H
#define LEHR_TESTS_MESSAGES_H

#include "base/text.h"

/* A lehr_log_writer whose `user` is a lehr_text. Each message gets a final newline. */
static inline void collect_message(void *text, const char *message) { lehr_append(text, "%s\n", message); }

#endif
