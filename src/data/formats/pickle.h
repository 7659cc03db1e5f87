/* Python's pickles, read as data. A call is only recorded, with its name and arguments; nothing is executed. */
#ifndef LEHR_DATA_FORMATS_PICKLE_H
#define LEHR_DATA_FORMATS_PICKLE_H

#include "data/formats/array.h"

typedef enum { LEHR_PICKLED_NUMBER, LEHR_PICKLED_STRING, LEHR_PICKLED_ITEMS, LEHR_PICKLED_CALL } lehr_pickled_kind;

typedef struct lehr_pickled lehr_pickled;
struct lehr_pickled {
    lehr_pickled_kind kind;
    int64_t number;                        /* None is 0 */
    lehr_span string;                      /* or the name of what would be called */
    LEHR_LIST(const lehr_pickled *) items; /* of a list or a tuple; a dict's keys and values; a call's arguments */
    const lehr_pickled *state;             /* that a call's result would be given */
};

/* Takes protocols 2 to 5, as far as dicts, lists, integers, strings and NumPy's arrays need them. The result lies in
 * the arena, and points into the bytes. NULL on failure. */
const lehr_pickled *lehr_unpickle(lehr_arena *arena, const char *name, lehr_span bytes);

/* NULL if the dict lacks the key, or is none. */
const lehr_pickled *lehr_pickled_entry(const lehr_pickled *dict, const char *key);
/* Views a NumPy array or a list of integers as an array whose name and store are set. `value` may be NULL. */
bool lehr_pickled_array(lehr_arena *arena, const lehr_pickled *value, lehr_array *array);

#endif
