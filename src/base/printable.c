#include "base/printable.h"

static bool continues(char byte) { return ((unsigned char)byte & 0xC0) == 0x80; }

/* The bytes of the printable character that starts here, or 0. */
static int printable_bytes(const char *at) {
    static const uint32_t lowest[] = {[2] = 0xA0, [3] = 0x800, [4] = 0x10000};
    const unsigned char lead = (unsigned char)*at;
    if (lead < 0xC0 || lead >= 0xF8)
        return lead >= ' ' && lead <= '~';
    const int bytes = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    uint32_t code = lead & 0x7FU >> bytes;
    for (int i = 1; i < bytes; i++) {
        if (!continues(at[i]))
            return 0;
        code = code << 6 | ((unsigned char)at[i] & 0x3FU);
    }
    const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
    return code >= lowest[bytes] && code <= 0x10FFFF && !is_surrogate ? bytes : 0;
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
        count += !continues(utf8[i]);
    return count;
}
