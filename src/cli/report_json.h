/* A report as one JSON object. */
#ifndef LEHR_CLI_REPORT_JSON_H
#define LEHR_CLI_REPORT_JSON_H

#include <lehr/explain.h>

#include "data/formats/json_file.h"

/* For the caller to free. NULL when memory is short. */
char *lehr_report_json(const lehr_report *report);

#endif
