/* What becomes of a table's columns: their kinds, their encoding, and the cells that are refused. */
#include <math.h>
#include <string.h>

#include "data/table/frame.h"
#include "runtime/context.h"
#include "support/datasets.h"
#include "support/messages.h"

enum { ROWS = 40 };

#define OPTIONS(...)                                                                                                   \
    ((lehr_frame_options){.decimal = LEHR_NO_CONVENTION, .date_order = LEHR_NO_CONVENTION, __VA_ARGS__})
#define PLAIN OPTIONS(.task = LEHR_TASK_AUTO)

static lehr_frame *read_text(const workspace *w, const char *text, lehr_schema *schema, lehr_frame_options options) {
    lehr_frame *f = lehr_read_frame(w->context, scratch_write_text(w->files, "t.csv", text), schema, &options);
    const lehr_dataset *data = f ? lehr_frame_dataset(f) : NULL;
    return data && (schema || lehr_fit_schema(f, data, 1000)) && lehr_bind_frame(f) ? f : NULL;
}

/* The column `name` has the format's text of first + step * (row % period), beside a column of fractions and a class.
 */
static const char *table_of(const workspace *w, const char *name, const char *format, int first, int step, int period) {
    lehr_text text = {.arena = &w->files->arena};
    lehr_append(&text, "%s,x,y\n", name);
    for (int row = 0; row < ROWS; row++) {
        const int before = (int)strcspn(format, "#");
        lehr_append(&text, "%.*s", before, format);
        if (format[before])
            lehr_append(&text, "%d%s", first + step * (row * 7 % ROWS % period), format + before + 1);
        lehr_append(&text, ",%d.5,%s\n", row % 9, row % 2 ? "a" : "b");
    }
    return lehr_string(&text);
}

static void each_column_gets_its_kind(void **state) {
    static const struct {
        const char *name, *format;
        int first, step, period;
        lehr_column_kind kind;
    } cases[] = {
        {"age", "#", 20, 3, 13, LEHR_COLUMN_NUMBER},
        {"area", "#", 20, 37, ROWS, LEHR_COLUMN_NUMBER},
        {"year", "#", 1980, 1, ROWS, LEHR_COLUMN_NUMBER},
        {"price", "\"$#,000.50\"", 1, 1, ROWS, LEHR_COLUMN_NUMBER},
        {"idle", "#", 1000, 977, ROWS, LEHR_COLUMN_NUMBER},
        {"day", "2024-03-#", 10, 1, 20, LEHR_COLUMN_DATE},
        {"born", "#-03-01", 1950, 1, ROWS, LEHR_COLUMN_DATE},
        {"town", "town #", 0, 1, 5, LEHR_COLUMN_CATEGORY},
        {"office", "00#", 1, 1, 5, LEHR_COLUMN_CATEGORY},
        {"store_id", "#", 100, 7, 5, LEHR_COLUMN_CATEGORY},
        {"", "#", 0, 1, 7, LEHR_COLUMN_IDENTIFIER},
        {"n", "#", 892, 1, ROWS, LEHR_COLUMN_IDENTIFIER},
        {"customerID", "#", 1000, 977, ROWS, LEHR_COLUMN_IDENTIFIER},
        {"name", "Ann # Lee", 0, 1, ROWS, LEHR_COLUMN_IDENTIFIER},
        {"note", "it was # times too late", 0, 1, ROWS, LEHR_COLUMN_TEXT},
        {"same", "7", 0, 0, 1, LEHR_COLUMN_CONSTANT},
        {"void", "N/A", 0, 0, 1, LEHR_COLUMN_EMPTY},
    };
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const lehr_frame *f =
            read_text(w, table_of(w, cases[c].name, cases[c].format, cases[c].first, cases[c].step, cases[c].period),
                      NULL, PLAIN);
        expect_ok(w, lehr_take_status(w->context));
        const lehr_column *column = f->schema->left_out.count > 0 ? f->schema->left_out.at : f->schema->inputs.at;
        if (column->kind != cases[c].kind)
            fail_msg("%s is %s", cases[c].name, lehr_column_kind_names[column->kind]);
    }
    const char *counter = table_of(w, "n", "#", 0, 1, ROWS);
    assert_int_equal(read_text(w, counter, NULL, OPTIONS(.inputs = NAMES("n")))->schema->inputs.at[0].kind,
                     LEHR_COLUMN_NUMBER);
    assert_int_equal(read_text(w, counter, NULL, OPTIONS(.categories = NAMES("x")))->schema->inputs.at[0].kind,
                     LEHR_COLUMN_CATEGORY);
}

static void the_target_tells_the_task(void **state) {
    static const struct {
        const char *name, *format;
        int first, step, period;
        int64_t classes;
    } cases[] = {
        {"t", "#", -1, 2, 2, 2},  {"t", "#.0", 3, 1, 5, 5},      {"t", "#.5", 0, 1, 3, 0},
        {"t", "#", 50, 3, 20, 0}, {"label", "#", 0, 1, 20, 20},  {"visit_count", "#", 0, 1, 5, 0},
        {"t", "#%", 1, 1, 4, 0},  {"t", "kind #", 0, 1, 12, 12},
    };
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const char *text = table_of(w, cases[c].name, cases[c].format, cases[c].first, cases[c].step, cases[c].period);
        lehr_frame *f = read_text(w, text, NULL, OPTIONS(.targets = NAMES(cases[c].name)));
        expect_ok(w, lehr_take_status(w->context));
        assert_int_equal(lehr_frame_dataset(f)->classes, cases[c].classes);
    }
    lehr_text counts = {.arena = &w->files->arena};
    lehr_append(&counts, "x,visits\n");
    for (int row = 0; row < 127; row++)
        lehr_append(&counts, "%d.5,%d\n", row, __builtin_ctz((unsigned)row + 1));
    assert_int_equal(read_text(w, lehr_string(&counts), NULL, PLAIN)->schema->task, LEHR_TASK_REGRESSION);
    assert_int_equal(
        read_text(w, "x,a,b\n1.5,0,yes\n2.5,1,no\n", NULL, OPTIONS(.targets = NAMES("a", "b")))->schema->task,
        LEHR_TASK_MULTILABEL);

    const lehr_frame *f = read_text(w, "x,y\n.5,10\n.6,9.0\n.7,\n.8,9\n.9,NA\n", NULL, PLAIN);
    assert_int_equal(f->unlabelled, 2);
    assert_string_equal(f->schema->targets.at[0].categories.at[0].name, "9");
    assert_int_equal(f->schema->targets.at[0].categories.at[0].count, 2);
    assert_int_equal(read_text(w, "x,y\n.5,None\n.6,Mild\n", NULL, PLAIN)->count, 2);
    assert_int_equal(read_text(w, "x,y\n.5,NA\n.6,EU\n", NULL, OPTIONS(.classes = NAMES("NA", "EU")))->count, 2);
}

static void expect_numbers(const lehr_tensor *tensor, const double *expected, int count) {
    assert_int_equal(lehr_tensor_count(tensor), count);
    for (int i = 0; i < count; i++)
        assert_float_equal(lehr_tensor_get(tensor, i), expected[i], 1e-6);
}

static lehr_batch samples_of(const workspace *w, lehr_frame *f) {
    expect_ok(w, lehr_take_status(w->context));
    const lehr_dataset *data = lehr_frame_dataset(f);
    lehr_bind_frame(f);
    return all_samples(w, data);
}

static void only_the_training_rows_are_learned_from(void **state) {
    const workspace *w = *state;
    const char *text = "size,colour,y\n1,red,10.5\n3,red,20.5\n,blue,10.5\n?,blue,20.5\n8,green,1015.5\n5,RED,15.5\n";
    lehr_frame *f = lehr_read_frame(w->context, scratch_write_text(w->files, "t.csv", text), NULL, &PLAIN);
    assert_true(lehr_fit_schema(f, lehr_subset(w->context, lehr_frame_dataset(f), 0, 4), 1000));
    const lehr_batch batch = samples_of(w, f);
    static const double inputs[] = {-1, 0, -.5, .5,  1, 0, -.5, .5, 0, 1, .5,  -.5,
                                    0,  1, .5,  -.5, 6, 0, 0,   0,  3, 0, -.5, .5};
    expect_numbers(batch.inputs, inputs, LEHR_LENGTH(inputs));
    expect_numbers(batch.targets, (double[]){-1, 1, -1, 1, 200, 0}, 6);
}

static void an_outlier_does_not_crush_its_column(void **state) {
    const workspace *w = *state;
    const char *text = lehr_format(&w->files->arena, "%s1e9,1,a\n", table_of(w, "age", "#", 20, 1, 30));
    const lehr_column *age = read_text(w, text, NULL, PLAIN)->schema->inputs.at;
    assert_true(age->max == 1e9 && age->high < 200 && age->std < 30);
}

#define CLEAN                                                                                                          \
    "a,when,ok,city,a,y\n1234.5,2024-01-31 "                                                                           \
    "08:30,True,K\u00f6ln,0.125,no\n-2,2024-02-03,False,K\u00f6ln,0.5,yes\n,,,,,no\n7,1999-12-01,True,,1,yes\n"

static void other_spellings_give_the_same_samples(void **state) {
    static const char *const forms[] = {
        "\ufeffSales;;;;;\r\n\r\na;when;ok;city;a;y\r\n1.234,50 €;31.01.2024 08:30;WAHR;K\u00f6ln;12,5%;no\r\n-2,00 "
        "€;03.02.2024;FALSCH;K\u00f6ln;50%;yes\r\n#NV;-;;;n/a;no\r\n7,00 €;01.12.1999;WAHR;NULL;100%;yes\r\n;;;;;\r\n",
        "Y,City,a,OK,when,extra,a\nNo,KO\u0308LN,\"$1,234.50\",yes,1/31/2024 8:30 "
        "AM,z,0.125\nTRUE,K\u00f6ln,($2),no,2/3/"
        "2024,z,.5\nY,City,a,OK,when,extra,a\n0,NA,NaN,?,NaT,z,None\nyes,,$7,1,12/1/99,z,1\n",
    };
    const workspace *w = *state;
    lehr_frame *clean = read_text(w, CLEAN, NULL, PLAIN);
    const lehr_batch expected = samples_of(w, clean);
    const char *stored = lehr_schema_text(w->context, clean->schema);
    for (int i = 0; i <= LEHR_LENGTH(forms); i++) {
        lehr_schema *schema =
            i < LEHR_LENGTH(forms) ? lehr_parse_schema(w->context, "stored", lehr_span_of(stored)) : NULL;
        const lehr_batch batch = samples_of(w, read_text(w, forms[i % LEHR_LENGTH(forms)], schema, PLAIN));
        assert_true(same_tensors(batch.inputs, expected.inputs) && same_tensors(batch.targets, expected.targets));
    }
    for (size_t size = 0; size < strlen(stored) - 2; size += 97) {
        assert_null(lehr_parse_schema(w->context, "stored", (lehr_span){stored, size}));
        assert_pending(w->context, LEHR_ERROR_FILE, "stored is damaged");
    }
}

static void the_file_settles_a_doubtful_mark(void **state) {
    static const struct {
        const char *text;
        double max;
    } cases[] = {
        {"a,y\n\"1,234\",p\n5,q\n", 1234},     {"a,y\n1.234,p\n1,q\n", 1.234},         {"a;y\n1,234;p\n1;q\n", 1.234},
        {"a;b;y\n1.234;0,5;p\n5;1;q\n", 1234}, {"a;b;y\n1.234;0.5;p\n1;1;q\n", 1.234},
    };
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++)
        assert_true(read_text(w, cases[c].text, NULL, PLAIN)->schema->inputs.at[0].max == cases[c].max);
    lehr_frame_options told = PLAIN;
    told.decimal = LEHR_DECIMAL_COMMA;
    lehr_schema *schema = read_text(w, "a;y\n1.234;p\n5;q\n", NULL, told)->schema;
    assert_true(*lehr_frame_row(read_text(w, "y;a\np;2.000\n", schema, PLAIN), 0) == 2000);
    assert_true(*lehr_frame_row(read_text(w, "y,a\np,2.000\n", schema, PLAIN), 0) == 2);
    assert_true(*lehr_frame_row(read_text(w, "a\n2,5\n", schema, OPTIONS(.is_for_prediction = true)), 0) == 2.5);
    assert_true(*lehr_frame_row(read_text(w, ",a\n0,7\n", schema, OPTIONS(.is_for_prediction = true)), 0) == 7);
}

static void a_last_row_of_totals_is_no_sample(void **state) {
    const workspace *w = *state;
    lehr_text warnings = {.arena = &w->files->arena};
    const lehr_logger logger = w->context->logger;
    lehr_set_log_writer(w->context, collect_message, &warnings);
    assert_int_equal(read_text(w, "shop,x,y\nTotal,1,.5\nb,2,1.5\nTotal,3,2\n", NULL, PLAIN)->count, 3);
    assert_int_equal(read_text(w, "shop,x,y\na,1.5,.5\nb,2,1.5\n\nTotal,3.5,2\n,,\n", NULL, PLAIN)->count, 2);
    w->context->logger = logger;
    assert_int_equal(count_lines(lehr_string(&warnings)), 1);
    assert_contains(lehr_string(&warnings), "t.csv:5: this row holds totals");
}

static void what_cannot_be_read_is_named(void **state) {
    static const struct {
        const char *text, *message;
    } cases[] = {
        {"a;y\n5;p\n1.234;q\n", "t.csv:3: column a has \"1.234\", whose mark may be that of thousands"},
        {"a,y\n01/02/2024,p\n03/04/2024,q\n", "t.csv:2: column a has \"01/02/2024\", which may start with the day"},
        {"a,y\n13/02/2024,p\n14/02/2024,p\n02/15/2024,q\n", "t.csv:4: column a has \"02/15/2024\", but other dates"},
        {"a;y\n1,5;p\n2,5;p\n3.5;q\n", "t.csv:4: column a has \"3.5\", but other numbers have the other decimal mark"},
        {"a,y\n1.5,p\n2.5,p\n3.5,q\n4..5,q\n", "t.csv:5: column a has \"4..5\", which is no number"},
        {"a,y\n$1,p\n€2,q\n", "t.csv:3: column a has \"€2\", where other numbers are in $"},
        {"a,y\n5%,p\n12,q\n", "t.csv:3: column a has \"12\", where other numbers are percentages"},
        {"a,y\n1.5,p\n2.5,p\n2 million,q\n", "t.csv:4: column a has \"2 million\", where other numbers have no unit"},
        {"a,y\n1.5,dog\n2.5,Dog\n", "has both \"Dog\" and \"dog\""},
        {"a,y\n1.5,p\n2.5,p\n", "has only \"p\", so there is nothing to learn"},
        {"a,y\n1.5,\n2.5,\n", "column y of"},
        {"a,b,y\n7,x,p\n7,z,q\n", "has no column to predict from"},
        {"a,y\n", "has no rows of data"},
        {"a,y\n1.5,p\n2.5\n3.5,q\n", "t.csv:3: this row has 1 cell"},
    };
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        assert_null(read_text(w, cases[c].text, NULL, PLAIN));
        assert_pending(w->context, LEHR_ERROR_FILE, cases[c].message);
    }
    assert_null(read_text(w, "y,a,y\np,1.5,p\nq,2.5,q\n", NULL, OPTIONS(.targets = NAMES("y"))));
    assert_pending(w->context, LEHR_ERROR_FILE, "more than one column \"y\"");
    lehr_schema *schema = read_text(w, CLEAN, NULL, PLAIN)->schema;
    assert_null(read_text(w, "a,when,ok,city,a,y\n1,,,K\xf6ln,1,no\n", schema, PLAIN));
    assert_pending(w->context, LEHR_ERROR_FILE, "t.csv:2: column city is not UTF-8");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(each_column_gets_its_kind),
        workspace_test(the_target_tells_the_task),
        workspace_test(only_the_training_rows_are_learned_from),
        workspace_test(an_outlier_does_not_crush_its_column),
        workspace_test(other_spellings_give_the_same_samples),
        workspace_test(the_file_settles_a_doubtful_mark),
        workspace_test(a_last_row_of_totals_is_no_sample),
        workspace_test(what_cannot_be_read_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
