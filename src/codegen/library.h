/* Turns generated C into callable code: from the disk cache if it is there, else through the C compiler. */
#ifndef LEHR_CODEGEN_LIBRARY_H
#define LEHR_CODEGEN_LIBRARY_H

#include "base/error.h"
#include "base/log.h"

typedef struct lehr_library lehr_library;

/* `source` includes no header and calls nothing beyond memcpy and memset. `flags` ends with NULL and names the
 * instruction set; the flags that make a shared object are added.
 *
 * NULL on failure, with a message that gives the cause and the remedy. Its status is LEHR_ERROR_FILE whenever the
 * step could go on without a compiler. Never call it within lehr_protect. */
lehr_library *lehr_library_load(const char *source, const char *const *flags, const lehr_logger *logger,
                                lehr_error *error);
/* NULL if the library has no such symbol. */
const void *lehr_library_symbol(const lehr_library *library, const char *name);
void lehr_library_close(lehr_library *library);

#endif
