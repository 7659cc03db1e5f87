/* The first error of some piece of work, as a status and one line. */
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

/* Keeps the first error and ignores later ones. It is made printable, so a user's text cannot break the line.
 * Always false. Within lehr_protect it does not return. */
bool lehr_error_set(lehr_error *error, lehr_status status, const char *format, ...) LEHR_PRINTF(3);
bool lehr_error_vset(lehr_error *error, lehr_status status, const char *format, va_list arguments);
bool lehr_error_no_memory(lehr_error *error, size_t bytes);

/* Calls `work`, and leaves it at its first error; returns whether there was none. This spares the compiler's passes a
 * check after every allocation. It is sound only for work whose memory all belongs to arenas. */
bool lehr_protect(lehr_error *error, void (*work)(void *), void *argument);

/* Puts '?' for each byte of a control character or of broken UTF-8. */
void lehr_make_printable(char *line);
/* Likewise, but keeps line feeds and tabs. */
void lehr_make_lines_printable(char *lines);

#endif
