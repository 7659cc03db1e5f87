/* Finding a word among a column's categories. */
#ifndef LEHR_DATA_TABLE_VOCABULARY_H
#define LEHR_DATA_TABLE_VOCABULARY_H

#include "base/map.h"
#include "data/table/schema.h"

typedef struct {
    const lehr_column *column;
    lehr_map by_name, by_likeness;
} lehr_vocabulary;

lehr_vocabulary lehr_vocabulary_of(lehr_arena *arena, const lehr_column *column);
/* The index of the category with that name, or else of the first with a similar spelling. If the two categories mean
 * true and false, any word for those matches. NaN if there is none. */
double lehr_look_up(const lehr_vocabulary *vocabulary, const char *word);

#endif
