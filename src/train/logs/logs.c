#include "train/logs/logs.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <jansson.h>

#include "base/printable.h"
#include "base/text.h"
#include "data/formats/csv.h"
#include "train/logs/tensorboard.h"

enum { FLOAT_DIGITS = 9 };

static bool is_well(const lehr_run_logs *logs) { return logs->arena.error->status == LEHR_OK; }

static bool append_text(lehr_run_logs *logs, lehr_log_file *file, const lehr_text *text) {
    return is_well(logs) && lehr_log_file_append(file, lehr_string(text), text->length);
}

/* JSON lines. */

/* JSON has no NaN or infinity, so these become null. */
static bool write_line(lehr_run_logs *logs, const lehr_record *record) {
    json_t *object = json_pack("{s:I}", "step", (json_int_t)record->step);
    bool whole = object != NULL;
    for (const lehr_result *each = record->values; whole && each < record->values + record->count; each++)
        whole =
            json_object_set_new(object, each->name, isfinite(each->value) ? json_real(each->value) : json_null()) == 0;
    char *dumped = whole ? json_dumps(object, JSON_REAL_PRECISION(FLOAT_DIGITS)) : NULL;
    lehr_text line = {.arena = &logs->scratch};
    if (dumped)
        lehr_append(&line, "%s\n", dumped);
    else
        lehr_file_error(logs->arena.error, "write", logs->jsonl.path, ENOMEM);
    free(dumped);
    json_decref(object);
    return append_text(logs, &logs->jsonl, &line);
}

typedef bool record_visitor(lehr_run_logs *logs, const lehr_record *record);

static bool visit_object(lehr_run_logs *logs, json_t *object, int64_t step, record_visitor *visit) {
    lehr_result *values = LEHR_NEW(&logs->scratch, lehr_result, json_object_size(object));
    lehr_record record = {.step = step, .values = values};
    for (void *at = json_object_iter(object); values && at; at = json_object_iter_next(object, at)) {
        const json_t *value = json_object_iter_value(at);
        if (strcmp(json_object_iter_key(at), "step") != 0)
            values[record.count++] =
                (lehr_result){json_object_iter_key(at), json_is_number(value) ? json_number_value(value) : NAN};
    }
    const bool ok = values && visit(logs, &record);
    lehr_arena_reset(&logs->scratch);
    return ok;
}

/* Visits the records up to `last_step`, and gives the bytes that they take. A line without its end was cut off by a
 * crash. Any other that is no record was put there by hand, and is passed over. */
static off_t replay(lehr_run_logs *logs, int64_t last_step, record_visitor *visit) {
    FILE *stream = fopen(logs->jsonl.path, "re");
    if (!stream)
        return lehr_file_error(logs->arena.error, "read", logs->jsonl.path, errno);
    char *line = NULL;
    size_t capacity = 0;
    off_t kept = 0;
    bool goes_on = true;
    for (ssize_t length; goes_on && (length = getline(&line, &capacity, stream)) > 0 && line[length - 1] == '\n';) {
        json_t *object = json_loadb(line, (size_t)length, 0, NULL);
        const json_t *step = json_object_get(object, "step");
        if (json_is_integer(step))
            goes_on =
                json_integer_value(step) <= last_step && visit_object(logs, object, json_integer_value(step), visit);
        kept += goes_on ? length : 0;
        json_decref(object);
    }
    if (goes_on && !feof(stream)) /* ferror knows nothing of a line that memory cannot hold */
        lehr_file_error(logs->arena.error, "read", logs->jsonl.path, errno);
    free(line);
    (void)fclose(stream);
    return kept;
}

/* The table. */

static bool write_row(lehr_run_logs *logs, const lehr_record *record) {
    lehr_text row = {.arena = &logs->scratch};
    lehr_append(&row, "%" PRId64, record->step);
    LEHR_EACH (curve, logs->curves) {
        char number[LEHR_NUMBER_BYTES] = "";
        for (int i = 0; i < record->count; i++)
            if (strcmp(record->values[i].name, (*curve)->name) == 0)
                lehr_decimal_text(number, record->values[i].value, FLOAT_DIGITS);
        lehr_append(&row, ",%s", number);
    }
    lehr_append(&row, "\n");
    return append_text(logs, &logs->csv, &row);
}

static bool rewrite_table(lehr_run_logs *logs) {
    lehr_log_file_close(&logs->csv);
    lehr_text header = {.arena = &logs->scratch};
    lehr_append(&header, "step");
    LEHR_EACH (curve, logs->curves)
        lehr_append(&header, ",%s",
                    lehr_csv_cell(header.arena, lehr_printable(header.arena, (*curve)->name), ',', true));
    lehr_append(&header, "\n");
    if (lehr_log_file_open(&logs->csv, logs->csv.path, "we", logs->arena.error) &&
        append_text(logs, &logs->csv, &header))
        replay(logs, INT64_MAX, write_row);
    return is_well(logs);
}

/* All together. */

static bool extend_curves(lehr_run_logs *logs, const lehr_record *record) {
    for (const lehr_result *each = record->values; each < record->values + record->count; each++)
        lehr_extend_curve(&logs->arena, &logs->curves, each->name, (lehr_point){record->step, each->value});
    return is_well(logs);
}

bool lehr_run_logs_open(lehr_run_logs *logs, const char *folder, int64_t last_step, lehr_error *error) {
    *logs = (lehr_run_logs){.arena = {.error = error}, .scratch = {.error = error}};
    lehr_arena *arena = &logs->arena;
    logs->csv.path = lehr_format(arena, "%s/" LEHR_CSV_FILE, folder);
    if (!lehr_log_file_open(&logs->jsonl, lehr_format(arena, "%s/" LEHR_JSONL_FILE, folder), "ae", error))
        return false;
    const off_t kept = replay(logs, last_step, extend_curves);
    if (is_well(logs) && ftruncate(fileno(logs->jsonl.stream), kept) != 0)
        lehr_file_error(error, "write", logs->jsonl.path, errno);
    return is_well(logs) && rewrite_table(logs) &&
           lehr_tensorboard_open(&logs->events, arena, lehr_format(arena, "%s/" LEHR_TENSORBOARD_FOLDER, folder),
                                 last_step);
}

static lehr_record without_repeats(lehr_run_logs *logs, const lehr_record *record) {
    lehr_result *values = LEHR_NEW(&logs->scratch, lehr_result, record->count);
    lehr_record news = {.step = record->step, .values = values};
    for (int i = 0; values && i < record->count; i++) {
        const lehr_curve *curve = lehr_find_curve(&logs->curves, record->values[i].name);
        if (!curve || curve->last.step != record->step)
            values[news.count++] = record->values[i];
    }
    return news;
}

bool lehr_run_logs_write(lehr_run_logs *logs, const lehr_record *record) {
    const lehr_record news = without_repeats(logs, record);
    const int columns = logs->curves.count;
    const bool ok = news.count == 0 || (write_line(logs, &news) && extend_curves(logs, &news) &&
                                        lehr_tensorboard_write(&logs->events, &logs->scratch, &news) &&
                                        (logs->curves.count == columns ? write_row(logs, &news) : rewrite_table(logs)));
    lehr_arena_reset(&logs->scratch);
    return ok;
}

bool lehr_run_logs_sync(lehr_run_logs *logs) {
    return lehr_log_file_sync(&logs->jsonl) && lehr_log_file_sync(&logs->events);
}

void lehr_run_logs_close(lehr_run_logs *logs) {
    lehr_log_file_close(&logs->jsonl);
    lehr_log_file_close(&logs->csv);
    lehr_log_file_close(&logs->events);
    lehr_arena_release(&logs->arena);
    lehr_arena_release(&logs->scratch);
    *logs = (lehr_run_logs){0};
}
