/* A run's logs and its report. */
#include <math.h>
#include <string.h>

#include "support/scratch.h"
#include "train/logs/logs.h"
#include "train/logs/report.h"

#define VALUES(...) (const lehr_result[]){__VA_ARGS__}, LEHR_COUNT_OF(lehr_result, __VA_ARGS__)

static void open_logs(scratch *s, lehr_run_logs *logs, int64_t last_step) {
    assert_true(lehr_run_logs_open(logs, s->path, last_step, &s->error));
}

static void write_values(lehr_run_logs *logs, int64_t step, const lehr_result *values, int count) {
    assert_true(lehr_run_logs_write(logs, &(lehr_record){step, values, count}));
}

static uint32_t masked_crc32c(const uint8_t *bytes, size_t size) {
    uint32_t crc = UINT32_MAX;
    for (size_t bit = 0; bit < 8 * size; bit++)
        crc = (crc ^ bytes[bit / 8] >> bit % 8) & 1 ? crc >> 1 ^ 0x82F63B78 : crc >> 1;
    crc = ~crc;
    return (crc >> 15 | crc << 17) + 0xA282EAD8;
}

/* Checks each frame of each event file, and gives the events without their times, in hexadecimal, one to a line. */
static const char *events_of(scratch *s) {
    enum { HEAD = 12, TAIL = 4, TIME = 9 };
    const char **paths;
    scratch_find(s, "tensorboard/events.out.tfevents.*", &paths);
    lehr_text text = {.arena = &s->arena};
    for (; *paths; paths++) {
        size_t size;
        const uint8_t *at = (const uint8_t *)scratch_read(s, *paths, &size), *end = at + size;
        for (uint64_t length; at < end; at += HEAD + length + TAIL) {
            memcpy(&length, at, sizeof length);
            assert_memory_equal(at + sizeof length, &(uint32_t){masked_crc32c(at, sizeof length)}, TAIL);
            assert_memory_equal(at + HEAD + length, &(uint32_t){masked_crc32c(at + HEAD, length)}, TAIL);
            for (size_t i = TIME; i < length; i++)
                lehr_append(&text, "%02x%s", at[HEAD + i], i + 1 == length ? "\n" : "");
        }
    }
    return lehr_string(&text);
}

#define VERSION_EVENT "10001a0d627261696e2e4576656e743a32\n"
#define HALF_LOSS_EVENT(step) "10" step "2a0d0a0b0a046c6f7373150000003f\n"

static void events_have_tensorboards_bytes_and_each_step_once(void **state) {
    scratch *s = *state;
    assert_int_equal(masked_crc32c((const uint8_t *)"\x1a\x11"
                                                    "CRC test, one two",
                                   19),
                     0x5794D08A);
    lehr_run_logs logs;
    open_logs(s, &logs, 0);
    for (int step = 1; step <= 301; step += 150)
        write_values(&logs, step, VALUES({"loss", 0.5}));
    lehr_run_logs_close(&logs);
    open_logs(s, &logs, 151);
    write_values(&logs, 301, VALUES({"loss", 0.5}));
    lehr_run_logs_close(&logs);
    const char *session_start = "1098013a020801\n";
    assert_string_equal(events_of(s), lehr_format(&s->arena,
                                                  VERSION_EVENT HALF_LOSS_EVENT("01") HALF_LOSS_EVENT("9701")
                                                      VERSION_EVENT "%s" HALF_LOSS_EVENT("ad02"),
                                                  session_start));
}

static void the_table_widens_and_keeps_names_as_text(void **state) {
    scratch *s = *state;
    lehr_run_logs logs;
    open_logs(s, &logs, 0);
    write_values(&logs, 1, VALUES({"loss", 0.25}));
    write_values(&logs, 2, VALUES({"loss", INFINITY}));
    write_values(&logs, 2, VALUES({"=1+1", -3}, {"a,\"b\"; @c\r", 1e-20}, {"loss", 9}));
    write_values(&logs, 3, VALUES({"loss", 0.125}));
    lehr_run_logs_close(&logs);
    assert_string_equal(scratch_read(s, "metrics.csv", NULL),
                        "step,loss,'=1+1,\"a,\"\"b\"\"; '@c?\"\n1,0.25,,\n2,nan,,\n2,,-3,1e-20\n3,0.125,,\n");
    assert_contains(scratch_read(s, "metrics.jsonl", NULL),
                    "{\"step\": 2, \"loss\": null}\n{\"step\": 2, \"=1+1\": -3.0,");
}

static void a_resume_drops_later_steps_and_a_line_that_is_cut_off(void **state) {
    static const char kept[] = "{\"step\": 1, \"loss\": 0.5}\r\n\n{\"step\": 2, \"loss\": 0.25}\n";
    static const char *const tails[] = {"{\"step\": 3, \"new\": 1}\n{\"step\": 4", "{\"step\": 2, \"lo", ""};
    scratch *s = *state;
    for (int c = 0; c < LEHR_LENGTH(tails); c++) {
        scratch_write_text(s, "metrics.jsonl", lehr_format(&s->arena, "%s%s", kept, tails[c]));
        lehr_run_logs logs;
        open_logs(s, &logs, 2);
        write_values(&logs, 2, VALUES({"loss", 7}));
        lehr_run_logs_close(&logs);
        assert_string_equal(scratch_read(s, "metrics.jsonl", NULL), kept);
        assert_string_equal(scratch_read(s, "metrics.csv", NULL), "step,loss\n1,0.5\n2,0.25\n");
    }
}

static const char *report_of(scratch *s, const lehr_curves *curves) {
    const lehr_run_report report = {"<title>", "Running", "path: <a>\nseed: 1\n", curves};
    assert_true(lehr_write_run_report(&report, scratch_path(s, "report.html"), &s->error));
    return scratch_read(s, "report.html", NULL);
}

static void a_long_curve_keeps_its_extremes_in_a_small_page(void **state) {
    enum { STEPS = 100001 };
    scratch *s = *state;
    lehr_curves curves = {0};
    for (int step = 1; step <= STEPS; step++)
        assert_true(
            lehr_extend_curve(&s->arena, &curves, "loss/train", (lehr_point){step, step == 777 ? 9 : 1.0 / step}));
    int64_t count = 0;
    for (int i = 0; i < curves.at[0]->bin_count; i++)
        count += curves.at[0]->bins[i].count;
    assert_int_equal(count, STEPS);
    const char *page = report_of(s, &curves);
    assert_contains(page, "<td>9 <small>at 777</small></td>");
    assert_in_range(strlen(page), 1, 20000);
}

static void any_names_and_values_make_a_sound_page(void **state) {
    static const double values[][2] = {{0, 0}, {5, 5}, {NAN, INFINITY}, {-1e308, 1e308}, {1e-320, 2e-320}};
    scratch *s = *state;
    lehr_curves curves = {0};
    for (int c = 0; c < LEHR_LENGTH(values); c++)
        for (int i = 0; i < 2; i++)
            lehr_extend_curve(&s->arena, &curves, lehr_format(&s->arena, "<script>\"%d", c),
                              (lehr_point){i + 1, values[c][i]});
    const char *page = report_of(s, &curves);
    assert_null(strstr(page, "<script"));
    assert_true(!strstr(page, ",-") && !strstr(page, "y=\"-"));
    assert_contains(page, "<h1>&#60;title&#62;</h1>");
    assert_contains(page, "path: &#60;a&#62;\nseed: 1\n</pre>");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(events_have_tensorboards_bytes_and_each_step_once),
        scratch_test(the_table_widens_and_keeps_names_as_text),
        scratch_test(a_resume_drops_later_steps_and_a_line_that_is_cut_off),
        scratch_test(a_long_curve_keeps_its_extremes_in_a_small_page),
        scratch_test(any_names_and_values_make_a_sound_page),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
