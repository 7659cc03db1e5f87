/* A schema as JSON. Each builder gives NULL when memory is short, and Jansson passes that on. */
#include "data/table/schema.h"

#include <stdlib.h>
#include <string.h>

#include "data/formats/json_file.h"
#include "runtime/context.h"

/* Raise the version only for a change that an older release would misread. */
enum { SCHEMA_VERSION = 1 };

const char *const lehr_column_kind_names[] = {"number", "boolean",  "date",  "category", "identifier",
                                              "text",   "constant", "empty", "ignored"};
const char *const lehr_task_names[] = {"auto", "classification", "regression", "multilabel"};

/* Writing. */

static json_t *categories_json(const lehr_column *column) {
    json_t *list = json_array();
    LEHR_EACH (category, column->categories)
        list =
            lehr_json_appended(list, json_pack("[o, I]", lehr_name_json(category->name), (json_int_t)category->count));
    return list;
}

static json_t *column_json(const lehr_column *c) {
    json_t *name = lehr_name_json(c->name);
    const char *kind = lehr_column_kind_names[c->kind];
    if (c->kind > LEHR_COLUMN_CATEGORY)
        return json_pack("{s:o, s:s}", "name", name, "kind", kind);
    if (c->kind == LEHR_COLUMN_CATEGORY)
        return json_pack("{s:o, s:s, s:o}", "name", name, "kind", kind, "categories", categories_json(c));
    return json_pack("{s:o, s:s, s:o, s:i, s:b, s:I, s:f, s:f, s:f, s:f, s:f, s:f, s:f}", "name", name, "kind", kind,
                     "unit", lehr_name_json(c->unit), "convention", c->convention, "has_time", c->has_time, "missing",
                     (json_int_t)c->missing, "min", c->min, "max", c->max, "median", c->median, "low", c->low, "high",
                     c->high, "mean", c->mean, "std", c->std);
}

static json_t *columns_json(lehr_schema_columns columns) {
    json_t *list = json_array();
    LEHR_EACH (column, columns)
        list = lehr_json_appended(list, column_json(column));
    return list;
}

const char *lehr_schema_text(lehr_context *context, const lehr_schema *schema) {
    json_t *root = json_pack("{s:i, s:s, s:s, s:I, s:o, s:o, s:o}", "version", SCHEMA_VERSION, "task",
                             lehr_task_names[schema->task], "separator", (char[]){schema->separator, '\0'}, "rows",
                             (json_int_t)schema->rows, "targets", columns_json(schema->targets), "inputs",
                             columns_json(schema->inputs), "left_out", columns_json(schema->left_out));
    return lehr_dump_json(context, root, JSON_INDENT(1));
}

/* Reading. Each gives false if the JSON is damaged. */

/* -1 if it is none of them. */
static int place_among(const json_t *string, const char *const *names, int count) {
    while (--count >= 0 && !(json_is_string(string) && strcmp(json_string_value(string), names[count]) == 0))
        continue;
    return count;
}

static bool read_categories(lehr_arena *arena, const json_t *list, lehr_column *column) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *pair = json_array_get(list, i), *count = json_array_get(pair, 1);
        const char *name = lehr_json_name(arena, json_array_get(pair, 0));
        if (!name || !json_is_integer(count) ||
            !LEHR_PUSH(arena, column->categories, {name, json_integer_value(count)}))
            return false;
    }
    return json_is_array(list);
}

static bool read_statistics(lehr_arena *arena, json_t *object, lehr_column *c) {
    int convention, has_time;
    json_int_t missing;
    if (json_unpack(object, "{s:i, s:b, s:I, s:F, s:F, s:F, s:F, s:F, s:F, s:F}", "convention", &convention, "has_time",
                    &has_time, "missing", &missing, "min", &c->min, "max", &c->max, "median", &c->median, "low",
                    &c->low, "high", &c->high, "mean", &c->mean, "std", &c->std) != 0 ||
        convention < LEHR_NO_CONVENTION || convention > LEHR_DECIMAL_COMMA)
        return false;
    c->convention = (lehr_convention)convention;
    c->has_time = has_time;
    c->missing = missing;
    c->unit = lehr_json_name(arena, json_object_get(object, "unit"));
    return c->unit && c->std > 0;
}

static bool read_columns(lehr_arena *arena, const json_t *list, bool are_used, lehr_schema_columns *columns) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *object = json_array_get(list, i);
        const int kind =
            place_among(json_object_get(object, "kind"), lehr_column_kind_names, LEHR_LENGTH(lehr_column_kind_names));
        lehr_column c = {lehr_json_name(arena, json_object_get(object, "name")), (lehr_column_kind)kind, "",
                         LEHR_NO_CONVENTION};
        if (!c.name || kind < 0 || are_used != (kind <= LEHR_COLUMN_CATEGORY) ||
            (kind == LEHR_COLUMN_CATEGORY && !read_categories(arena, json_object_get(object, "categories"), &c)) ||
            (kind < LEHR_COLUMN_CATEGORY && !read_statistics(arena, object, &c)) || !LEHR_PUSH(arena, *columns, c))
            return false;
    }
    return json_is_array(list);
}

static bool has_fitting_targets(const lehr_schema *schema) {
    const bool has_classes = schema->task == LEHR_TASK_CLASSIFICATION;
    LEHR_EACH (target, schema->targets) {
        if (has_classes != (target->kind == LEHR_COLUMN_CATEGORY))
            return false;
    }
    return has_classes ? schema->targets.count == 1 && lehr_output_width(schema) > 1 : schema->targets.count > 0;
}

static bool read_schema(lehr_arena *arena, const json_t *root, lehr_schema *schema) {
    const int task = place_among(json_object_get(root, "task"), lehr_task_names, LEHR_LENGTH(lehr_task_names));
    const char *separator = json_string_value(json_object_get(root, "separator"));
    if (task <= LEHR_TASK_AUTO || !separator)
        return false;
    schema->task = (lehr_task)task;
    schema->separator = *separator;
    schema->rows = json_integer_value(json_object_get(root, "rows"));
    return schema->rows > 0 && read_columns(arena, json_object_get(root, "inputs"), true, &schema->inputs) &&
           read_columns(arena, json_object_get(root, "targets"), true, &schema->targets) &&
           read_columns(arena, json_object_get(root, "left_out"), false, &schema->left_out) &&
           lehr_input_width(schema) > 0 && has_fitting_targets(schema);
}

lehr_schema *lehr_parse_schema(lehr_context *context, const char *path, lehr_span text) {
    json_error_t fault;
    json_t *root = lehr_parse_json(context, text, 0, &fault);
    const json_int_t version = json_integer_value(json_object_get(root, "version"));
    lehr_schema *schema = LEHR_NEW(&context->arena, lehr_schema, 1);
    if (version > SCHEMA_VERSION)
        lehr_fail(context, LEHR_ERROR_FILE,
                  "%s is of version %lld, and lehr " LEHR_VERSION " reads those up to %d; use a newer lehr", path,
                  (long long)version, SCHEMA_VERSION);
    else if (schema && (version < 1 || !read_schema(&context->arena, root, schema)))
        lehr_fail(context, LEHR_ERROR_FILE, "%s is damaged; name a checkpoint in place of the run's folder", path);
    json_decref(root);
    return lehr_failed(context) ? NULL : schema;
}
