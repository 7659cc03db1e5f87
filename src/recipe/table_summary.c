#include "recipe/table_summary.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <time.h>

#include "base/integers.h"
#include "base/printable.h"
#include "runtime/context.h"
#include "train/logs/log_file.h"
#include "train/messages.h"

enum { MAX_LINES = 60, MAX_PLAIN_LINES = 20, MAX_NAME_WIDTH = 28, SHOWN_CATEGORIES = 4, SHOWN_DIGITS = 4 };

typedef struct {
    const lehr_frame *frame;
    lehr_arena scratch;
    int name_width, lines, plain_lines, unsaid;
} summary;

static void append_value(lehr_text *line, const lehr_column *column, double value) {
    char text[LEHR_NUMBER_BYTES] = "";
    struct tm date;
    const bool is_percentage = *column->unit == '%';
    if (column->kind != LEHR_COLUMN_DATE)
        lehr_decimal_text(text, is_percentage ? 100 * value : value, lehr_digits_for(value, value, SHOWN_DIGITS));
    else if (gmtime_r(&(time_t){(time_t)value}, &date))
        (void)(column->has_time && column->min >= 0 && column->max < 86400 ? strftime(text, sizeof text, "%H:%M", &date)
                                                                           : strftime(text, sizeof text, "%F", &date));
    lehr_append(line, "%s%s%s", text, *column->unit && !is_percentage ? " " : "", column->unit);
}

static void append_categories(lehr_text *line, const lehr_column *column) {
    const int count = column->categories.count;
    for (int i = 0; i < count && i < SHOWN_CATEGORIES; i++)
        lehr_append(line, "%s%.24s", i == 0 ? " (" : ", ",
                    *column->categories.at[i].name ? column->categories.at[i].name : "missing");
    lehr_append(line, "%s", count > SHOWN_CATEGORIES ? ", ...)" : count > 0 ? ")" : "");
}

static void describe_categories(const summary *s, const lehr_column *column, lehr_text *line) {
    int64_t rare = s->frame->schema->rows;
    LEHR_EACH (category, column->categories)
        rare -= category->count;
    lehr_append(line, "%d categor%s", column->categories.count, column->categories.count == 1 ? "y" : "ies");
    append_categories(line, column);
    if (rare > 0)
        lehr_append(line, "; %" PRId64 " row%s too rare a one", rare, rare == 1 ? " has" : "s have");
}

/* Whether there is more to say of it than its range. */
static bool describe_numbers(const lehr_column *column, lehr_text *line) {
    const bool has_outliers = column->min < column->low || column->max > column->high;
    if (column->kind == LEHR_COLUMN_BOOLEAN) {
        lehr_append(line, "true or false");
    } else {
        lehr_append(line, "%s from ", column->kind == LEHR_COLUMN_DATE ? "dates" : "numbers");
        append_value(line, column, column->min);
        lehr_append(line, " to ");
        append_value(line, column, column->max);
    }
    if (has_outliers) {
        lehr_append(line, "; outliers are clipped at ");
        append_value(line, column, column->max > column->high ? column->high : column->low);
    }
    if (column->missing > 0)
        lehr_append(line, "; %" PRId64 " missing", column->missing);
    return has_outliers || column->missing > 0 || column->kind != LEHR_COLUMN_NUMBER;
}

static int width_of(const char *name) { return lehr_character_count(name, strlen(name)); }

/* For a wide table, the plain numeric columns are the first to be left out. */
static void say(summary *s, const lehr_column *column, const lehr_text *line, bool is_notable) {
    const lehr_schema *schema = s->frame->schema;
    const bool is_wide = schema->inputs.count + schema->left_out.count + schema->targets.count > MAX_LINES;
    if (s->lines >= MAX_LINES || (is_wide && !is_notable && s->plain_lines++ >= MAX_PLAIN_LINES)) {
        s->unsaid++;
        return;
    }
    s->lines++;
    lehr_say(s->frame->context, "  %.80s%*s  %s", column->name,
             (int)lehr_max(s->name_width - width_of(column->name), 0), "", lehr_string(line));
}

static void say_target(summary *s, const lehr_column *column) {
    const bool was_chosen = s->frame->options.task == LEHR_TASK_AUTO;
    lehr_text line = {.arena = &s->scratch};
    lehr_append(&line, "target: ");
    if (column->kind == LEHR_COLUMN_CATEGORY) {
        lehr_append(&line, "%d classes", column->categories.count);
        append_categories(&line, column);
        if (was_chosen && column->categories.count > 2 &&
            lehr_read_numeral(lehr_span_of(column->categories.at[0].name), &(lehr_reading){0}))
            lehr_append(&line, "; if they are amounts, set data.task=regression");
    } else {
        describe_numbers(column, &line);
        if (was_chosen && column->kind == LEHR_COLUMN_NUMBER && column->min == floor(column->min) &&
            column->max == floor(column->max) && column->max - column->min < 100)
            lehr_append(&line, "; if they are classes, set data.task=classification");
    }
    say(s, column, &line, true);
}

static void say_left_out(summary *s, const lehr_column *column) {
    static const char *const reasons[] = {[LEHR_COLUMN_IDENTIFIER] = "an identifier",
                                          [LEHR_COLUMN_TEXT] = "free text",
                                          [LEHR_COLUMN_CONSTANT] = "the same in all rows",
                                          [LEHR_COLUMN_EMPTY] = "empty",
                                          [LEHR_COLUMN_IGNORED] = "as asked"};
    lehr_text line = {.arena = &s->scratch};
    lehr_append(&line, "left out: %s", reasons[column->kind]);
    say(s, column, &line, column->kind <= LEHR_COLUMN_TEXT);
}

static void say_input(summary *s, const lehr_column *column) {
    lehr_text line = {.arena = &s->scratch};
    bool is_notable = true;
    if (column->kind == LEHR_COLUMN_CATEGORY)
        describe_categories(s, column, &line);
    else
        is_notable = describe_numbers(column, &line);
    say(s, column, &line, is_notable);
}

void lehr_say_schema(const lehr_frame *f) {
    const lehr_schema *schema = f->schema;
    summary s = {f, {.error = &f->context->error}};
    for (int i = 0; i < f->csv.width; i++)
        s.name_width = (int)lehr_bound(width_of(f->names[i]), s.name_width, MAX_NAME_WIDTH);
    lehr_say(f->context, "%s on %" PRId64 " of the %" PRId64 " rows of %s, as %" PRId64 " inputs:",
             schema->task == LEHR_TASK_MULTILABEL ? "multilabel classification" : lehr_task_names[schema->task],
             schema->rows, f->count, f->name, lehr_input_width(schema));
    LEHR_EACH (column, schema->targets)
        say_target(&s, column);
    LEHR_EACH (column, schema->inputs)
        say_input(&s, column);
    s.lines = (int)lehr_min(s.lines, MAX_LINES - MAX_PLAIN_LINES / 2);
    LEHR_EACH (column, schema->left_out)
        say_left_out(&s, column);
    if (s.unsaid > 0)
        lehr_say(f->context, "  and %d more columns, which the run's " LEHR_SCHEMA_FILE " lists", s.unsaid);
    lehr_arena_release(&s.scratch);
}
