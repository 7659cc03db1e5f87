/* Variables of the environment. */
#ifndef LEHR_BASE_ENVIRONMENT_H
#define LEHR_BASE_ENVIRONMENT_H

#include <stdlib.h>

/* NULL if it is unset or empty. */
static inline const char *lehr_variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* The folder for temporary files: TMPDIR, or else `fallback`. */
static inline const char *lehr_temporary_parent(const char *fallback) {
    const char *chosen = lehr_variable("TMPDIR");
    return chosen ? chosen : fallback;
}

#endif
