/* Reports how a new run encodes each column of its table. */
#ifndef LEHR_RECIPE_TABLE_SUMMARY_H
#define LEHR_RECIPE_TABLE_SUMMARY_H

#include "data/table/frame.h"

/* The frame's schema must be fitted. */
void lehr_say_schema(const lehr_frame *frame);

#endif
