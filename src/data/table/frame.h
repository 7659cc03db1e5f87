/* A table of any columns, as a dataset. It is read in two passes: a survey of what each column holds, and then its
 * values. Those stay as the file has them, and are encoded batch by batch, so the rows can be divided into a training
 * and a held-out set before the schema is fitted. */
#ifndef LEHR_DATA_TABLE_FRAME_H
#define LEHR_DATA_TABLE_FRAME_H

#include "base/map.h"
#include "data/formats/csv.h"
#include "data/table/schema.h"

/* Each list ends with NULL, or is NULL. */
typedef struct {
    /* For a new schema. */
    const char *const *targets;                     /* default the last column */
    const char *const *inputs, *const *ignore;      /* default all that can be features */
    const char *const *categories, *const *numbers; /* columns that are of this kind, whatever they hold */
    const char *const *classes;                     /* default those in the file */
    lehr_task task;

    /* For any file. */
    const char *const *missing;          /* further spellings */
    lehr_convention decimal, date_order; /* for a column whose own cells are ambiguous */
    bool no_header;
    bool is_for_prediction; /* it needs no targets, and its text stays open to be read again */
} lehr_frame_options;

/* One spelling in a column of categories or booleans. */
typedef struct {
    const char *text;    /* "" if it is missing */
    float identity;      /* the same for all spellings of it */
    double value;        /* what lehr_encode_cell takes for it */
    int64_t count, line; /* how many rows have it, and the first that does */
} lehr_word;

/* A column of the schema, as one file has it. */
typedef struct {
    lehr_column *column;
    int place; /* among the file's */
    lehr_convention convention;
    LEHR_LIST(lehr_word) words;
} lehr_frame_column;

typedef struct {
    lehr_context *context;
    const char *name;
    lehr_frame_options options;
    lehr_schema *schema;
    bool is_origin; /* the schema was made from this file */

    lehr_csv csv;            /* it has read the header */
    const char **names;      /* of the file's columns */
    lehr_convention decimal; /* of its numbers, for writing more */

    LEHR_LIST(lehr_frame_column) columns; /* the inputs, and then any targets */
    /* A row has an f64 for each of those columns, and then its line number. A word is stored as its index in
     * `words`. */
    lehr_store *values;
    int64_t count;
    int64_t unlabelled;           /* the rows that were passed over for a missing target */
    const char *first_unlabelled; /* its cell and its line, for a message */
    double *target_means, *target_stds;
} lehr_frame;

static inline const double *lehr_frame_row(const lehr_frame *frame, int64_t row) {
    return (const double *)frame->values->span.bytes + row * (frame->columns.count + 1);
}

static inline int64_t lehr_line_of_row(const lehr_frame *frame, int64_t row) {
    return (int64_t)lehr_frame_row(frame, row)[frame->columns.count];
}

static inline bool lehr_has_words(const lehr_column *column) {
    return column->kind == LEHR_COLUMN_CATEGORY || column->kind == LEHR_COLUMN_BOOLEAN;
}

/* What lehr_encode_cell takes for a cell of a row. */
static inline double lehr_value_of(const lehr_frame_column *column, double cell) {
    return lehr_has_words(column->column) ? column->words.at[(int)cell].value : cell;
}

/* Reads a file by a schema. With NULL it makes one, which is yet to be fitted. All of it is in the context's arena.
 * NULL on failure. */
lehr_frame *lehr_read_frame(lehr_context *context, const char *path, lehr_schema *schema,
                            const lehr_frame_options *options);
/* Likewise for the text in a store. */
lehr_frame *lehr_read_frame_from(lehr_store *text, lehr_schema *schema, const lehr_frame_options *options);
/* Moves to the next data record. It skips repeats of the header and, in training, a last row of totals. */
bool lehr_next_row(const lehr_frame *frame, lehr_csv *rows);
/* Whether the cell is missing, by the usual spellings or the options'. */
bool lehr_is_missing_in(const lehr_frame *frame, lehr_span cell);

/* Until the frame is bound, the dataset can be divided, but not loaded. */
lehr_dataset *lehr_frame_dataset(lehr_frame *frame);
/* The frame that a dataset is of, or a subset of; else NULL. */
const lehr_frame *lehr_frame_of(const lehr_dataset *data);

/* Fits the frame's new schema on the rows of `train`, which is its dataset or a subset of that. */
bool lehr_fit_schema(lehr_frame *frame, const lehr_dataset *train, int64_t max_categories);
/* Looks up the frame's words in its fitted schema. */
bool lehr_bind_frame(lehr_frame *frame);
/* Warns of the categories and numbers of a bound frame that are unlike any in training. */
void lehr_warn_of_unseen_values(const lehr_frame *frame);

#endif
