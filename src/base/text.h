/* A growing string in an arena. */
#ifndef LEHR_BASE_TEXT_H
#define LEHR_BASE_TEXT_H

#include "base/arena.h"

/* Initialise as (lehr_text){.arena = ...}. A failure sets the arena's error and leaves the text as it was. */
typedef struct {
    lehr_arena *arena;
    char *chars;
    size_t length, capacity;
} lehr_text;

void lehr_append(lehr_text *text, const char *format, ...) LEHR_PRINTF(2);
void lehr_vappend(lehr_text *text, const char *format, va_list arguments);
/* The bytes may include NUL. */
void lehr_append_bytes(lehr_text *text, const void *bytes, size_t size);
/* Never NULL. */
const char *lehr_string(const lehr_text *text);

/* A formatted string in the arena; "" on failure. */
const char *lehr_format(lehr_arena *arena, const char *format, ...) LEHR_PRINTF(2);

#endif
