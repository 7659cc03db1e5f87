/* Numbers and dates as people write them. */
#include <math.h>
#include <stdlib.h>

#include <lehr/random.h>

#include "data/table/cells.h"
#include "support/scratch.h"

typedef struct {
    const char *cell;
    double value[2];
    const char *unit;
} example;

static void expect_readings(bool (*read)(lehr_span, lehr_reading *), const example *examples, int count) {
    for (const example *e = examples; e < examples + count; e++) {
        lehr_reading r = {0};
        if (!read(lehr_span_of(e->cell), &r))
            r = (lehr_reading){{NAN, NAN}};
        for (int i = 0; i < 2; i++)
            if (isnan(e->value[i]) ? !isnan(r.value[i]) : r.value[i] != e->value[i])
                fail_msg("\"%s\" is %.17g in convention %d", e->cell, r.value[i], i);
        assert_true(lehr_span_is(r.unit, e->unit ? e->unit : ""));
    }
}

static void numbers_are_read_with_either_mark(void **state) {
    (void)state;
    static const example examples[] = {
        {"12", {12, 12}},
        {"-1.5", {-1.5, NAN}},
        {"+1,5", {NAN, 1.5}},
        {".5", {0.5, NAN}},
        {"-,5", {NAN, -0.5}},
        {"5.", {5, NAN}},
        {"1,234", {1234, 1.234}},
        {"1.234", {1.234, 1234}},
        {"0.125", {0.125, NAN}},
        {"1234,567", {NAN, 1234.567}},
        {"1,234,567", {1234567, NAN}},
        {"1.234,5", {NAN, 1234.5}},
        {"12,34,567.5", {1234567.5, NAN}},
        {"1'234.5", {1234.5, NAN}},
        {"1 234", {1234, 1234}},
        {"1\u202f234,5", {NAN, 1234.5}},
        {"1.5E+3", {1500, NAN}},
        {"2,5e-1", {NAN, 0.25}},
        {"\u22127", {-7, -7}},
        {"(1,234.5)", {-1234.5, NAN}},
        {"12.5%", {0.125, NAN}, "%"},
        {"-3 %", {-0.03, -0.03}, "%"},
        {"-$5", {-5, -5}, "$"},
        {"$-5", {-5, -5}, "$"},
        {"($5)", {-5, -5}, "$"},
        {"9,99\u00a0€", {NAN, 9.99}, "€"},
        {"36 months", {36, 36}, "months"},
        {"100000000000000000000000", {1e23, 1e23}},
    };
    static const char *const words[] = {"",   "-",    ".",     "$",        "()",         "(",
                                        "1e", "1e99", "1.2.3", "1,23,4",   "12 34",      "1..2",
                                        "3A", "5-7",  "0x10",  "10.0.0.1", "31.01.2024", "1 Main 2"};
    expect_readings(lehr_read_numeral, examples, LEHR_LENGTH(examples));
    for (int i = 0; i < LEHR_LENGTH(words); i++)
        expect_readings(lehr_read_numeral, &(example){words[i], {NAN, NAN}}, 1);
}

static void any_float_is_read_as_strtod_does(void **state) {
    scratch *s = *state;
    lehr_random random = {.seed = 1};
    for (int i = 0; i < 2000; i++) {
        const double number = lehr_random_normal(&random) * pow(10, i % 61 - 30);
        const char *text =
            i % 2 ? lehr_format(&s->arena, "%.*g", 1 + i % 19, number) : lehr_format(&s->arena, "%.*f", i % 25, number);
        lehr_reading r;
        assert_true(lehr_read_numeral(lehr_span_of(text), &r));
        assert_true(fabs(r.value[LEHR_DECIMAL_POINT] - strtod(text, NULL)) <= 5e-16 * fabs(strtod(text, NULL)));
    }
}

static void dates_are_read_in_either_order(void **state) {
    (void)state;
    enum { DAY = 86400, JANUARY_2 = 1704153600, FEBRUARY_1 = JANUARY_2 + 30 * DAY };
    static const example examples[] = {
        {"2024-01-02", {JANUARY_2, JANUARY_2}},
        {"2024/1/2", {JANUARY_2, JANUARY_2}},
        {"2.1.2024", {JANUARY_2, JANUARY_2}},
        {"02.01.24", {JANUARY_2, JANUARY_2}},
        {"01/02/2024", {JANUARY_2, FEBRUARY_1}},
        {"1/31/24", {FEBRUARY_1 - DAY, NAN}},
        {"31-01-2024", {NAN, FEBRUARY_1 - DAY}},
        {"2-Jan-24", {JANUARY_2, JANUARY_2}},
        {"January 2, 2024", {JANUARY_2, JANUARY_2}},
        {"2024-02", {FEBRUARY_1, FEBRUARY_1}},
        {"Feb 2024", {FEBRUARY_1, FEBRUARY_1}},
        {"1969-12-31", {-DAY, -DAY}},
        {"2024-01-02T01:00:01.5+02:00", {JANUARY_2 + 3601.5, JANUARY_2 + 3601.5}},
        {"2024-01-02 12:30 AM", {JANUARY_2 + 1800, JANUARY_2 + 1800}},
        {"1:00 pm", {13 * 3600, 13 * 3600}},
    };
    static const char *const words[] = {"",    "2023-02-29", "13/13/2024", "1.2.10",     "2024-01-02 soon",
                                        "May", "3:2",        "1-2",        "2024-01/02", "Marchetti"};
    expect_readings(lehr_read_date, examples, LEHR_LENGTH(examples));
    for (int i = 0; i < LEHR_LENGTH(words); i++)
        expect_readings(lehr_read_date, &(example){words[i], {NAN, NAN}}, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(numbers_are_read_with_either_mark),
        scratch_test(any_float_is_read_as_strtod_does),
        scratch_test(dates_are_read_in_either_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
