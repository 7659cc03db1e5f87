#include "base/error.h"

#include <stdio.h>
#include <string.h>

#include "base/secrets.h"
#include "base/utf8.h"

/* The bytes of the printable character that starts here, or 0. */
static int printable_bytes(const char *at) {
    uint32_t code = 0;
    const int bytes = lehr_utf8_decode(at, SIZE_MAX, &code); /* the final NUL continues no character */
    return (code >= ' ' && code <= '~') || code >= 0xA0 ? bytes : 0;
}

static void make_printable_but_for(char *text, const char *allowed) {
    while (*text) {
        const int bytes = strchr(allowed, *text) ? 1 : printable_bytes(text);
        if (bytes == 0)
            *text++ = '?';
        text += bytes;
    }
}

void lehr_make_printable(char *line) { make_printable_but_for(line, ""); }
void lehr_make_lines_printable(char *lines) { make_printable_but_for(lines, "\n\t"); }

static void keep_first(lehr_error *error, lehr_status status, const char *format, va_list arguments) {
    if (error->status != LEHR_OK)
        return;
    lehr_error first = {.status = status, .escape = error->escape}; /* an argument may be the previous message */
    (void)vsnprintf(first.message, sizeof first.message, format, arguments);
    lehr_hide_secrets(first.message);
    lehr_make_printable(first.message);
    *error = first;
}

static bool escape(const lehr_error *error) {
    if (error->escape)
        longjmp(*error->escape, 1);
    return false;
}

bool lehr_error_vset(lehr_error *error, lehr_status status, const char *format, va_list arguments) {
    keep_first(error, status, format, arguments);
    return escape(error);
}

bool lehr_error_set(lehr_error *error, lehr_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    keep_first(error, status, format, arguments);
    va_end(arguments);
    return escape(error);
}

bool lehr_error_no_memory(lehr_error *error, size_t bytes) {
    return lehr_error_set(error, LEHR_ERROR_MEMORY,
                          "out of memory: could not get %.1f MB; free some memory, or use a smaller batch or model",
                          (double)bytes / 1e6);
}

bool lehr_protect(lehr_error *error, void (*work)(void *), void *argument) {
    jmp_buf here;
    jmp_buf *const outer = error->escape;
    error->escape = &here;
    if (setjmp(here) == 0) {
        if (error->status == LEHR_OK)
            work(argument);
    }
    error->escape = outer;
    return error->status == LEHR_OK;
}
