#include <string.h>

#include <lehr/lehr.h>

#include "data/loader.h"
#include "support/workspace.h"

enum { COUNT = 22 };

typedef struct {
    int64_t at[COUNT];
} order;

/* Sample i is i, with the target i. */
static lehr_loader counting_loader(const workspace *w, int64_t batch_size, bool shuffle, uint64_t seed) {
    lehr_tensor *counts = lehr_tensor_create(w->context, LEHR_I64, LEHR_INTS(COUNT));
    for (int i = 0; i < COUNT; i++)
        lehr_tensor_set(counts, i, i);
    lehr_loader loader = {.context = w->context,
                          .data = lehr_tensor_dataset(w->context, "counts", counts, counts),
                          .batch_size = batch_size,
                          .shuffle = shuffle,
                          .seed = seed};
    assert_true(lehr_loader_start(&loader));
    return loader;
}

/* Checks that the epoch has each sample once. */
static order order_of(lehr_loader *loader, int64_t epoch) {
    order seen;
    int count = 0, times[COUNT] = {0};
    for (int64_t start = 0; start < COUNT; start += loader->batch_size) {
        assert_true(lehr_loader_load(loader, epoch, start, 0));
        const int64_t *inputs = lehr_tensor_data(loader->batch.inputs), size = lehr_tensor_count(loader->batch.inputs);
        assert_memory_equal(inputs, lehr_tensor_data(loader->batch.targets), (size_t)size * sizeof *inputs);
        for (int i = 0; i < size; i++) {
            assert_int_equal(++times[inputs[i]], 1);
            seen.at[count++] = inputs[i];
        }
    }
    assert_int_equal(count, COUNT);
    return seen;
}

static bool same(order a, order b) { return memcmp(&a, &b, sizeof a) == 0; }

static void without_shuffling_the_order_is_the_dataset_s(void **state) {
    lehr_loader loader = counting_loader(*state, 8, false, 5);
    const order seen = order_of(&loader, 1);
    for (int i = 0; i < COUNT; i++)
        assert_int_equal(seen.at[i], i);
    assert_int_equal(lehr_tensor_count(loader.batch.inputs), 6);
}

static void the_order_depends_on_seed_and_epoch_alone(void **state) {
    lehr_loader loader = counting_loader(*state, 8, true, 5), one_batch = counting_loader(*state, 100, true, 5);
    lehr_loader other_seed = counting_loader(*state, 8, true, 6);
    const order first = order_of(&loader, 0), second = order_of(&loader, 1);
    assert_false(same(first, second));
    assert_true(same(second, order_of(&one_batch, 1)));
    assert_true(same(first, order_of(&one_batch, 0)));
    assert_false(same(second, order_of(&other_seed, 0)));
    assert_false(same(first, order_of(&other_seed, 0)));
}

static void the_microbatches_of_all_ranks_make_up_the_batch(void **state) {
    lehr_loader loader = counting_loader(*state, 10, false, 0);
    for (loader.rank_count = 1; loader.rank_count <= 4; loader.rank_count++) {
        for (loader.microbatch_size = 0; loader.microbatch_size <= 4; loader.microbatch_size++) {
            int64_t next = 0;
            for (int64_t start = 0; start < COUNT; start += loader.batch_size) {
                for (loader.rank = 0; loader.rank < loader.rank_count; loader.rank++) {
                    for (int64_t microbatch = 0; microbatch < lehr_microbatch_count(&loader, start); microbatch++) {
                        assert_true(lehr_loader_load(&loader, 0, start, microbatch));
                        const int64_t rows = lehr_tensor_count(loader.batch.inputs);
                        assert_in_range(rows, 0, loader.microbatch_size ? loader.microbatch_size : 10);
                        for (int64_t row = 0; row < rows; row++)
                            assert_int_equal(lehr_tensor_get(loader.batch.inputs, row), next++);
                    }
                }
            }
            assert_int_equal(next, COUNT);
        }
    }
}

static lehr_status load_nothing(void *user, const int64_t *indices, int64_t count, lehr_batch batch) {
    (void)user, (void)indices, (void)count, (void)batch;
    return LEHR_OK;
}

static void a_wrong_dataset_is_refused(void **state) {
    const workspace *w = *state;
    lehr_dataset own = {.name = "mine", .load = load_nothing};
    lehr_loader loader = {.context = w->context, .data = &own, .batch_size = 2};
    assert_false(lehr_loader_start(&loader));
    assert_pending(w->context, LEHR_ERROR_SHAPE, "mine has no samples");
    own.count = 3;
    assert_true(lehr_loader_start(&loader));
    assert_false(lehr_loader_load(&loader, 0, 0, 0));
    assert_pending(w->context, LEHR_ERROR_SHAPE, "mine loaded inputs of [0] for 2 samples");

    lehr_tensor *three = lehr_tensor_create(w->context, LEHR_F32, LEHR_INTS(3));
    lehr_tensor_dataset(w->context, "pairs", three, loader.batch.targets);
    assert_pending(w->context, LEHR_ERROR_SHAPE, "the inputs are [3] but the targets are [0]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(without_shuffling_the_order_is_the_dataset_s),
        workspace_test(the_order_depends_on_seed_and_epoch_alone),
        workspace_test(the_microbatches_of_all_ranks_make_up_the_batch),
        workspace_test(a_wrong_dataset_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
