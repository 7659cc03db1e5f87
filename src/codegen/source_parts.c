#include "codegen/source_parts.h"

#include <string.h>

#include "base/integers.h"

/* This much takes the compiler several times as long as its own start. */
enum { SHORTEST_PART_BYTES = 8 << 10 };

static const char *next_section(const char *text) {
    const char *found = *text ? strstr(text + 1, LEHR_SECTION_BREAK) : NULL;
    return found ? found : text + strlen(text);
}

lehr_source_parts lehr_split_source(const char *source, int most, lehr_arena *arena) {
    const char *first = next_section(source);
    const int64_t worthwhile = lehr_min((int64_t)strlen(first) / SHORTEST_PART_BYTES, LEHR_MOST_SOURCE_PARTS);
    const int count = (int)lehr_min(most, worthwhile);
    if (count <= 1)
        return (lehr_source_parts){1, {source}};
    lehr_text texts[LEHR_MOST_SOURCE_PARTS];
    for (int i = 0; i < count; i++)
        texts[i] = (lehr_text){.arena = arena};
    for (const char *section = first, *end; *section; section = end) {
        lehr_text *shortest = texts;
        for (int i = 1; i < count; i++)
            shortest = texts[i].length < shortest->length ? &texts[i] : shortest;
        end = next_section(section);
        lehr_append(shortest, "%.*s", (int)(end - section), section);
    }
    lehr_source_parts parts = {0};
    for (int i = 0; i < count && texts[i].length > 0; i++)
        parts.text[parts.count++] = lehr_format(arena, "%.*s%s", (int)(first - source), source, lehr_string(&texts[i]));
    return parts;
}
