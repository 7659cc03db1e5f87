#include <lehr/context.h>

const char *lehr_version(void) { return LEHR_VERSION; }
