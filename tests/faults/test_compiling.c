/* Memory or the disk runs out on the way from generated C to code that can be called. */
#include "codegen/library.h"
#include "faults/allocations.h"
#include "faults/file_operations.h"
#include "support/compiler.h"

static const char source[] = "int answer(void) { return 42; }";

static void count_warnings(void *count, const char *message) { *(int *)count += strstr(message, "warning") != NULL; }

static lehr_library *load(lehr_error *error, int *warnings) {
    return lehr_library_load(source, (const char *[]){NULL}, &(lehr_logger){count_warnings, warnings}, error);
}

static void assert_answers(lehr_library *library) {
    assert_non_null(library);
    assert_int_equal(((int (*)(void))lehr_library_symbol(library, "answer"))(), 42);
    lehr_library_close(library);
}

/* A copy is made sooner than a library. The output's path is the last argument but one. */
static void use_copying_compiler(scratch *s) {
    assert_answers(load(&s->error, NULL));
    const char **built;
    assert_int_equal(scratch_find(s, CACHE_ENTRIES, &built), 1);
    const char *script = lehr_format(&s->arena, "shift $(($# - 2)) && exec cp '%s' \"$1\"", *built);
    scratch_setenv(s, "LEHR_CC", scratch_write_script(s, "copying-cc", script));
}

/* Without its cache, a load goes on after a warning. Whatever it leaves there is sound. */
static void sweep_over_loading(scratch *s, fault_kind kind) {
    use_copying_compiler(s);
    for (sweep w = {.kind = kind}; next_trial(&w);) {
        const char *cache = lehr_format(&s->arena, "%s/cache-%d", s->path, w.trial);
        scratch_setenv(s, "LEHR_CACHE_DIR", cache);
        lehr_error error = {0};
        int warnings = 0;
        start_faults(&w);
        lehr_library *library = load(&error, &warnings);
        stop_faults();
        const int entries = scratch_find(s, lehr_format(&s->arena, "%s/kernels/*", cache), NULL);
        assert_int_equal(scratch_find(s, lehr_format(&s->arena, "%s/kernels/*.so", cache), NULL), entries);
        if (library) {
            assert_answers(library);
            assert_int_equal(warnings, 1 - entries);
        }
        assert_int_equal(error.status == LEHR_OK, library != NULL);
        if (!library && kind == ALLOCATION)
            assert_contains(error.message, "memory");
        if (!library && kind == FILE_OPERATION) /* so that the step goes on, on the eager backend */
            assert_int_equal(error.status, LEHR_ERROR_FILE);
        if (kind == FILE_OPERATION) /* to remove a folder takes memory */
            assert_int_equal(scratch_find(s, "tmp/*", NULL), 0);
        warnings = 0;
        assert_answers(load(&s->error, &warnings));
        assert_int_equal(warnings, 0);
    }
}

static void loading_without_memory(void **state) { sweep_over_loading(*state, ALLOCATION); }
static void loading_without_a_disk(void **state) { sweep_over_loading(*state, FILE_OPERATION); }

int main(void) {
    const struct CMUnitTest tests[] = {cache_test(loading_without_memory), cache_test(loading_without_a_disk)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
