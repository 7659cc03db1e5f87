/* Which samples are held out. */
#include "data/split.h"
#include "support/steps.h"

/* Sample i has the input numbers(i), and the class 0. */
static lehr_sides sides_of(lehr_context *context, int count, double fraction, int (*number)(int)) {
    lehr_tensor *inputs = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(count, 1));
    for (int i = 0; i < count; i++)
        lehr_tensor_set(inputs, i, number(i));
    lehr_tensor *targets = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(count));
    lehr_sides sides;
    assert_true(lehr_open_sides(&sides, context, lehr_tensor_dataset(context, "numbers", inputs, targets), fraction));
    return sides;
}

static int counting(int i) { return i; }
static int counting_down(int i) { return 1999 - i; }
static int twice_over(int i) { return i % 500; }
static int four_kinds(int i) { return i % 4; }
static int constant(int i) { return i * 0; }

static int count_held(const lehr_sides *sides, int first, int step) {
    int held = 0;
    for (int i = first; i < sides->data->count; i += step)
        held += sides->is_held[i];
    return held;
}

/* Stored runs depend on the figures. */
static void a_side_follows_from_the_sample(void **state) {
    lehr_sides few = sides_of(*state, 1000, 0.1, counting), more = sides_of(*state, 2000, 0.1, counting_down);
    lehr_hold_out_by_hash(&few);
    lehr_hold_out_by_hash(&more);
    for (int i = 0; i < 1000; i++)
        assert_int_equal(few.is_held[i], more.is_held[1999 - i]);
    assert_int_equal(count_held(&few, 0, 1), 102);
    assert_int_equal(few.digest, 0x36CA3E97BED3E1BEU);
    lehr_release_sides(&few);
    lehr_release_sides(&more);
}

static void copies_stay_together_unless_they_are_common(void **state) {
    lehr_sides copies = sides_of(*state, 1000, 0.2, twice_over), common = sides_of(*state, 1000, 0.2, four_kinds);
    lehr_hold_out_by_hash(&copies);
    lehr_hold_out_by_hash(&common);
    assert_memory_equal(copies.is_held, copies.is_held + 500, 500);
    for (int kind = 0; kind < 4; kind++)
        assert_in_range(count_held(&common, kind, 4), 30, 70);
    lehr_release_sides(&copies);
    lehr_release_sides(&common);
}

static void each_side_of_a_small_set_gets_a_sample(void **state) {
    for (int count = 1; count <= 20; count++) {
        for (int i = 0; i < 4; i++) {
            lehr_sides sides = sides_of(*state, count, i % 2 ? 0.9 : 0.1, i < 2 ? counting : constant);
            lehr_hold_out_by_hash(&sides);
            const bool comes_to_one = lehr_held_count(sides.fraction, count) > 0;
            assert_in_range(count_held(&sides, 0, 1), comes_to_one, comes_to_one ? count - 1 : 0);
            lehr_release_sides(&sides);
        }
    }
}

/* The first sides go against the hashes, as those of a migrated run do. */
static void a_split_outlasts_other_samples(void **state) {
    lehr_sides first = sides_of(*state, 1000, 0.1, counting), later = sides_of(*state, 1500, 0.1, counting_down);
    lehr_data_split split = {.is_by_hash = true};
    lehr_hold_out_end(&first);
    assert_true(lehr_note_sides(&first, &split));
    assert_int_equal(lehr_recall_sides(&later, &split, false), 0);
    assert_int_equal(count_held(&later, 0, 1), 100);
    lehr_recall_sides(&later, &split, true);
    assert_in_range(count_held(&later, 0, 1), 170, 230);
    for (int i = 500; i < 1000; i++)
        assert_int_equal(later.is_held[1999 - i], first.is_held[i]);
    assert_true(is_close(lehr_surviving_share(&later, &split), 0.5, 0.1));
    lehr_release_sides(&first);
    lehr_release_sides(&later);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(a_side_follows_from_the_sample),
        context_test(copies_stay_together_unless_they_are_common),
        context_test(each_side_of_a_small_set_gets_a_sample),
        context_test(a_split_outlasts_other_samples),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
