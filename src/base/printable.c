#include "base/printable.h"

#include "base/utf8.h"

const char *lehr_printable(lehr_arena *arena, const char *string) {
    char *copy = string ? lehr_arena_string(arena, string) : NULL;
    if (!copy)
        return "";
    lehr_make_printable(copy);
    return copy;
}

int lehr_character_count(const char *utf8, size_t bytes) {
    int count = 0;
    for (size_t i = 0; i < bytes; i++)
        count += !lehr_utf8_continues(utf8[i]);
    return count;
}
