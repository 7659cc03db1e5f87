/* A report as one JSON object. */
#ifndef LEHR_CLI_REPORT_JSON_H
#define LEHR_CLI_REPORT_JSON_H

#include <jansson.h>
#include <lehr/explain.h>

/* For the caller to free. NULL when memory is short. */
char *lehr_report_json(const lehr_report *report);

/* Takes both, and gives the list back; NULL if either is NULL, or if memory is short. */
json_t *lehr_json_appended(json_t *list, json_t *item);

#endif
