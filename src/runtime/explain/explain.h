/* What the files of lehr_explain share. */
#ifndef LEHR_RUNTIME_EXPLAIN_EXPLAIN_H
#define LEHR_RUNTIME_EXPLAIN_EXPLAIN_H

#include "runtime/context.h"

/* Times the program on the context's closed recording, and fills in the report's profile. `kernels` are its own. */
bool lehr_profile(lehr_program *program, lehr_report *report, lehr_kernel_report *kernels);

/* The strings below are allocated in the arena. Call these functions within lehr_protect. */

/* "conv2, bn (net.c:7,8); backward fc (net.c:9); updates fc" */
const char *lehr_origins_text(lehr_arena *arena, const lehr_origin *first, int count);
/* Three digits and a prefix: "1.25 MB", "830 us", "17.0 k". */
const char *lehr_amount_text(lehr_arena *arena, double amount, const char *unit);
const char *lehr_seconds_text(lehr_arena *arena, double seconds);
/* Breaks the line at spaces into lines of `columns`, where it can, and joins them with `between`. */
const char *lehr_wrap(lehr_arena *arena, const char *line, int columns, const char *between);

/* Has `write` fill a text in the report's arena, within lehr_protect. NULL on failure. */
typedef void lehr_report_writer(lehr_text *text, const lehr_report *report, int columns);
const char *lehr_write_report(lehr_report_writer *write, const lehr_report *report, int columns);

#endif
