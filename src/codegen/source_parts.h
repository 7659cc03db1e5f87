/* Divides generated C among several runs of the C compiler. */
#ifndef LEHR_CODEGEN_SOURCE_PARTS_H
#define LEHR_CODEGEN_SOURCE_PARTS_H

#include "base/text.h"

/* In a source, each of these starts a section that needs nothing but the text before the first one. */
#define LEHR_SECTION_BREAK "\n/* ---- */\n"

enum { LEHR_MOST_SOURCE_PARTS = 16 };

typedef struct {
    int count;
    const char *text[LEHR_MOST_SOURCE_PARTS];
} lehr_source_parts;

/* Up to `most` sources of about equal length, which link to what the whole one would give. A short source, or one with
 * no sections, stays whole. */
lehr_source_parts lehr_split_source(const char *source, int most, lehr_arena *arena);

#endif
