/* A CSV file while it is read as a dataset. */
#ifndef LEHR_DATA_DATASETS_TABLE_H
#define LEHR_DATA_DATASETS_TABLE_H

#include "base/map.h"
#include "data/formats/csv.h"

typedef LEHR_LIST(int) lehr_columns;

typedef struct {
    lehr_context *context;
    lehr_csv_options options;
    const lehr_dataset *like;
    bool reads_as_0_1; /* see release_0_1.h */
    lehr_arena scratch;
    lehr_csv csv;

    const char **names; /* of all columns */
    lehr_columns inputs, targets;

    LEHR_LIST(const char *) class_names;                     /* none if the labels are the classes' numbers */
    lehr_map class_of_name, class_of_meaning, class_of_cell; /* to a place among class_names */
} lehr_table;

/* Reads the header, and sets the names, the inputs and the targets. */
bool lehr_choose_columns(lehr_table *t);

/* Sets the classes: those that were given, or else those of the rows that are still to be read. */
bool lehr_choose_classes(lehr_table *t);
/* The class of the current row. */
bool lehr_read_class(lehr_table *t, double *label);

#endif
