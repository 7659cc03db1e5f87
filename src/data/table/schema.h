/* How a table's columns become a model's inputs and targets. A run keeps it as columns.json, which docs/tables.md
 * describes, and which every later release must read. */
#ifndef LEHR_DATA_TABLE_SCHEMA_H
#define LEHR_DATA_TABLE_SCHEMA_H

#include "data/table/cells.h"

#define LEHR_SCHEMA_FILE "columns.json"

typedef enum {
    LEHR_COLUMN_NUMBER,
    LEHR_COLUMN_BOOLEAN,
    LEHR_COLUMN_DATE,
    LEHR_COLUMN_CATEGORY,
    /* These are left out. */
    LEHR_COLUMN_IDENTIFIER,
    LEHR_COLUMN_TEXT,
    LEHR_COLUMN_CONSTANT,
    LEHR_COLUMN_EMPTY,
    LEHR_COLUMN_IGNORED,
} lehr_column_kind;

typedef enum { LEHR_TASK_AUTO, LEHR_TASK_CLASSIFICATION, LEHR_TASK_REGRESSION, LEHR_TASK_MULTILABEL } lehr_task;

/* By lehr_column_kind, and by lehr_task. */
extern const char *const lehr_column_kind_names[LEHR_COLUMN_IGNORED + 1],
    *const lehr_task_names[LEHR_TASK_MULTILABEL + 1];

typedef struct {
    const char *name; /* "" for cells that are missing */
    int64_t count;    /* of training rows */
} lehr_category;

typedef struct {
    const char *name;
    lehr_column_kind kind;
    const char *unit;           /* "" if its numbers have none */
    lehr_convention convention; /* of the training file */
    bool has_time;

    /* What the training rows have shown. A value x becomes (clamp(x, low, high) - mean) / std. */
    int64_t missing;
    double min, max, median;
    double low, high, mean, std;
    LEHR_LIST(lehr_category) categories; /* of a target, its classes */
} lehr_column;

typedef LEHR_LIST(lehr_column) lehr_schema_columns;

typedef struct {
    lehr_task task;
    lehr_schema_columns inputs, targets, left_out;
    char separator; /* of the training file */
    int64_t rows;   /* that it was fitted on; 0 until then */
    bool is_strict; /* an input that is missing is an error, as for data.name csv */
} lehr_schema;

/* How many of the model's inputs a column fills, once the schema is fitted. */
int64_t lehr_column_width(const lehr_column *column);
int64_t lehr_input_width(const lehr_schema *schema);
int64_t lehr_output_width(const lehr_schema *schema);
/* Writes a column's inputs, and gives their end. `value` is NaN if it is missing. For a category it is its place, and
 * NaN if it has none. */
float *lehr_encode_cell(const lehr_schema *schema, const lehr_column *column, double value, float *inputs);

/* The text of LEHR_SCHEMA_FILE, in the context's arena; NULL on failure. */
const char *lehr_schema_text(lehr_context *context, const lehr_schema *schema);
/* In the context's arena; NULL on failure. `path` is for messages. */
lehr_schema *lehr_parse_schema(lehr_context *context, const char *path, lehr_span text);

#endif
