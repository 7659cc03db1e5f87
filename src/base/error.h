/* An error: a status and a one-line message. Only the first error of a piece of work is kept. */
#ifndef LEHR_BASE_ERROR_H
#define LEHR_BASE_ERROR_H

#include <setjmp.h>
#include <stdarg.h>

#include <lehr/context.h>

enum { LEHR_MESSAGE_BYTES = 1024 };

typedef struct {
    lehr_status status;
    char message[LEHR_MESSAGE_BYTES];
    jmp_buf *escape; /* set only within lehr_protect */
} lehr_error;

/* Keeps the first error and ignores later ones. The message is made printable, so a user's text cannot break the line.
 * Always returns false. Within lehr_protect it does not return. */
bool lehr_error_set(lehr_error *error, lehr_status status, const char *format, ...) LEHR_PRINTF(3);
bool lehr_error_vset(lehr_error *error, lehr_status status, const char *format, va_list arguments);
bool lehr_error_no_memory(lehr_error *error, size_t bytes);

/* Calls `work`, and leaves it by longjmp at its first error. Returns true if there was none. This spares the compiler's
 * passes a check after every allocation. It is safe only if all memory of `work` belongs to arenas. */
bool lehr_protect(lehr_error *error, void (*work)(void *), void *argument);

/* Replaces each byte of a control character or of invalid UTF-8 with '?'. */
void lehr_make_printable(char *line);
/* Likewise, but keeps line feeds and tabs. */
void lehr_make_lines_printable(char *lines);

#endif
