/* The first pass over a table: what kinds of cells each column holds. */
#ifndef LEHR_DATA_TABLE_SURVEY_H
#define LEHR_DATA_TABLE_SURVEY_H

#include "data/table/frame.h"

typedef enum {
    LEHR_CELL_MISSING,
    LEHR_CELL_PLACEHOLDER,
    LEHR_CELL_NUMBER,
    LEHR_CELL_DATE,
    LEHR_CELL_BOOLEAN,
    LEHR_CELL_WORD,
    LEHR_CELL_KINDS
} lehr_cell_kind;

/* The evidence that a column's numbers or dates give about their convention. */
typedef struct {
    int64_t needs[2];   /* the cells that only that convention allows */
    lehr_span doubtful; /* the first that both allow, with different values */
    int64_t doubtful_line;
} lehr_evidence;

typedef struct {
    lehr_span cell;
    lehr_cell_kind kind;
    int64_t count;
} lehr_spelling;

typedef struct {
    bool is_surveyed, is_target;
    int64_t cells[LEHR_CELL_KINDS];
    lehr_evidence numbers, dates;

    lehr_span unit; /* the first; a number with another counts as a word, unless both are currencies */
    int64_t with_unit;
    bool has_fractions[2]; /* by convention */
    bool has_leading_zeros, has_time;
    double lowest, highest;

    /* The distinct cells among the first `listed` that are not missing. Listing stops once more would change no
     * decision. */
    LEHR_LIST(lehr_spelling *) spellings;
    lehr_map spelling_of_cell;
    int64_t listed;
    bool has_more_spellings;
} lehr_column_survey;

typedef struct {
    lehr_frame *frame;
    lehr_arena *arena;
    lehr_column_survey *columns;               /* one for each of the file's */
    lehr_map place_of_name, place_of_likeness; /* to a place among the frame's names */
    int64_t rows;
} lehr_survey;

/* Counts the cells of the columns that are marked as surveyed. */
bool lehr_survey_rows(lehr_survey *survey);
/* How a column's numbers or dates are to be read. Fails if the two conventions differ and nothing decides between
 * them. */
lehr_convention lehr_settle_convention(const lehr_survey *survey, int place, const lehr_column *column);
/* Of all the file's numbers; LEHR_NO_CONVENTION unless they agree. */
lehr_convention lehr_decimal_mark_of_file(const lehr_survey *survey);

/* The place of the file's column of that name, or else of the one that is spelled like it. -1, and an error, if there
 * is none. */
int lehr_find_column(const lehr_survey *survey, const char *name);
/* Surveys all columns, and decides what each is. */
lehr_schema *lehr_infer_schema(lehr_survey *survey);
/* Its part for the targets, which are at `places`. */
bool lehr_infer_targets(const lehr_survey *survey, const int *places, int count, lehr_schema *schema);
/* The kind that a column's cells suggest, where it is to be used. */
lehr_column lehr_column_of_cells(const lehr_survey *survey, int place);
/* Whether nearly all of the column's cells are distinct. */
bool lehr_is_unique(const lehr_survey *survey, const lehr_column_survey *census);
/* Whether the name has one of the words, as a word of its own: "id" is in "userID" and "id_2", and not in "idle". */
bool lehr_name_has(const char *name, const char *const *words);

/* The second pass, which fills the frame's values. */
bool lehr_read_values(lehr_frame *frame, lehr_arena *scratch);

#endif
