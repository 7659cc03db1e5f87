/* Telling the user what a new run has made of each column of its table. */
#ifndef LEHR_RECIPE_TABLE_SUMMARY_H
#define LEHR_RECIPE_TABLE_SUMMARY_H

#include "data/table/frame.h"

/* The frame's schema is fitted. */
void lehr_say_schema(const lehr_frame *frame);

#endif
