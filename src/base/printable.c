#include "base/printable.h"

#include "base/utf8.h"

/* The bytes of the printable character that starts here, or 0. */
static int printable_bytes(const char *at) {
    uint32_t code = 0;
    const int bytes = lehr_utf8_decode(at, SIZE_MAX, &code); /* the final NUL continues no character */
    return (code >= ' ' && code <= '~') || code >= 0xA0 ? bytes : 0;
}

const char *lehr_printable(lehr_arena *arena, const char *string) {
    char *copy = string ? lehr_arena_string(arena, string) : NULL;
    if (!copy)
        return "";
    for (char *at = copy; *at;) {
        const int bytes = printable_bytes(at);
        if (bytes == 0)
            *at++ = '?';
        at += bytes;
    }
    return copy;
}

int lehr_character_count(const char *utf8, size_t bytes) {
    int count = 0;
    for (size_t i = 0; i < bytes; i++)
        count += !lehr_utf8_continues(utf8[i]);
    return count;
}
