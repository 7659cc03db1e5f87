/* Users' text, made safe for a terminal and for formats that demand UTF-8. */
#ifndef LEHR_BASE_PRINTABLE_H
#define LEHR_BASE_PRINTABLE_H

#include "base/arena.h"

/* A copy that has been through lehr_make_printable. NULL, and a failure, give "". */
const char *lehr_printable(lehr_arena *arena, const char *string);
/* How many characters the first `bytes` of some UTF-8 hold. */
int lehr_character_count(const char *utf8, size_t bytes);

#endif
