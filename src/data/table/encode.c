/* From the values of a row to the model's inputs. Stored runs depend on this, so it must never change. */
#include <math.h>

#include "data/table/schema.h"

#define DAY 86400.0
#define YEAR (365.2425 * DAY)

enum { DATE_INPUTS = 5, TIME_INPUTS = 2, DAYS_FROM_MONDAY_TO_1970 = 3, SATURDAY = 5 };

int64_t lehr_column_width(const lehr_column *column) {
    if (column->kind == LEHR_COLUMN_CATEGORY)
        return column->categories.count;
    return 1 + (column->missing > 0) +
           (column->kind == LEHR_COLUMN_DATE ? DATE_INPUTS + column->has_time * TIME_INPUTS : 0);
}

int64_t lehr_input_width(const lehr_schema *schema) {
    int64_t width = 0;
    LEHR_EACH (column, schema->inputs)
        width += lehr_column_width(column);
    return width;
}

int64_t lehr_output_width(const lehr_schema *schema) {
    return schema->task == LEHR_TASK_CLASSIFICATION ? schema->targets.at[0].categories.count : schema->targets.count;
}

/* One-hot, less its mean. So a category that is not known is all zeros, which is the average row. */
static float *encode_category(const lehr_schema *schema, const lehr_column *column, double place, float *inputs) {
    const double share_of_row = 1 / (double)schema->rows;
    for (int i = 0; i < column->categories.count; i++)
        *inputs++ = isnan(place) ? 0 : (float)((i == place) - (double)column->categories.at[i].count * share_of_row);
    return inputs;
}

static float *encode_phase(double turns, float *inputs) {
    *inputs++ = isnan(turns) ? 0 : (float)sin(2 * M_PI * turns);
    *inputs++ = isnan(turns) ? 0 : (float)cos(2 * M_PI * turns);
    return inputs;
}

static float *encode_calendar(const lehr_column *column, double seconds, float *inputs) {
    const double days = floor(seconds / DAY) + DAYS_FROM_MONDAY_TO_1970, weekday = days - 7 * floor(days / 7);
    inputs = encode_phase(weekday / 7, encode_phase(seconds / YEAR, inputs));
    *inputs++ = weekday >= SATURDAY ? 1 : 0;
    return column->has_time ? encode_phase(seconds / DAY, inputs) : inputs;
}

float *lehr_encode_cell(const lehr_schema *schema, const lehr_column *column, double value, float *inputs) {
    if (column->kind == LEHR_COLUMN_CATEGORY)
        return encode_category(schema, column, value, inputs);
    const double x = isnan(value)           ? column->median
                     : value < column->low  ? column->low
                     : value > column->high ? column->high
                                            : value;
    *inputs++ = (float)((x - column->mean) / column->std);
    if (column->missing > 0)
        *inputs++ = isnan(value) ? 1 : 0;
    return column->kind == LEHR_COLUMN_DATE ? encode_calendar(column, value, inputs) : inputs;
}
