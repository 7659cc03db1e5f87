/* The MPI plug-in and lehr_join_ranks, in a program of a user's own under mpirun. */
#include <dlfcn.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/machine.h"
#include "dist/mpi_world.h"
#include "runtime/context.h"
#include "support/command.h"
#include "support/mpirun.h"
#include "support/steps.h"

static lehr_collectives open_table(void) {
    lehr_mpi_world job;
    lehr_collectives table = {0};
    assert_true(lehr_enter_mpi_world(&job, &(lehr_error){0}) && job.mpi && job.mpi->open(&table));
    return table;
}

static lehr_context *joined_context(void) {
    lehr_context *context = open_context(LEHR_BACKEND_EAGER);
    assert_int_equal(lehr_join_ranks(context), LEHR_OK);
    return context;
}

static void check_gather(lehr_context *context) {
    int all[2] = {-1, -1};
    assert_int_equal(lehr_rank_count(context), 2);
    assert_int_equal(lehr_gather_bytes(context, &(int){10 + lehr_rank(context)}, all, sizeof(int)), LEHR_OK);
    assert_true(all[0] == 10 && all[1] == 11);
}

static uint8_t byte_of(int rank, int64_t index) { return (uint8_t)(index % 251 + 83 * (int64_t)rank); }

/* All of them are under way at once. */
static void move_shards(void) {
    static const struct {
        int64_t bytes, shard_bytes;
    } cuts[] = {{3000000, 1000000}, {20, 8}, {5, 4}, {7, 7}, {3, 64}, {0, 0}};
    const lehr_collectives c = open_table();
    lehr_arena arena = {.error = &(lehr_error){0}};
    uint8_t *shards[LEHR_LENGTH(cuts)], *gathered[LEHR_LENGTH(cuts)];
    for (int i = 0; i < LEHR_LENGTH(cuts); i++) {
        uint8_t *whole = LEHR_NEW(&arena, uint8_t, cuts[i].bytes);
        for (int64_t at = 0; at < cuts[i].bytes; at++)
            whole[at] = byte_of(c.rank, at);
        shards[i] = LEHR_NEW(&arena, uint8_t, c.rank_count * cuts[i].shard_bytes);
        gathered[i] = lehr_arena_copy(&arena, whole, (size_t)cuts[i].bytes);
        assert_true(c.start_all_to_all(c.user, whole, shards[i], cuts[i].bytes, cuts[i].shard_bytes));
        assert_true(c.start_all_gather(c.user, gathered[i], cuts[i].bytes, cuts[i].shard_bytes));
        c.progress(c.user);
    }
    for (int i = 0; i < LEHR_LENGTH(cuts); i++) {
        const int64_t start = c.rank * cuts[i].shard_bytes;
        const int64_t own = lehr_bound(cuts[i].bytes - start, 0, cuts[i].shard_bytes);
        assert_true(c.finish(c.user));
        for (int64_t at = 0; at < c.rank_count * cuts[i].shard_bytes; at++)
            assert_int_equal(shards[i][at], at < c.rank_count * own ? byte_of((int)(at / own), start + at % own) : 0);
        assert_true(c.finish(c.user));
        for (int64_t at = 0; at < cuts[i].bytes; at++)
            assert_int_equal(gathered[i][at], byte_of((int)(at / cuts[i].shard_bytes), at));
    }
    assert_false(c.finish(c.user));
    c.close(c.user);
    lehr_arena_release(&arena);
}

static void shards_may_be_short_or_empty(void **state) { expect_success(run_role(*state, 3, move_shards)); }

static void move_by_progress_alone(void) {
    enum { SHARD = 1 << 22 };
    const lehr_collectives c = open_table();
    static volatile uint8_t whole[2][SHARD];
    whole[c.rank][SHARD - 1] = 1;
    assert_true(c.start_all_gather(c.user, (void *)whole, sizeof whole, SHARD));
    while (!whole[1 - c.rank][SHARD - 1])
        c.progress(c.user);
    assert_true(c.finish(c.user));
    c.close(c.user);
}

static void progress_moves_a_transfer(void **state) { expect_success(run_role(*state, 2, move_by_progress_alone)); }

static void move_more_than_an_int_counts(void) {
    const int64_t bytes = INT64_C(1) << 31 | 12345, stride = 1000003;
    const lehr_collectives c = open_table();
    uint8_t *whole = calloc((size_t)bytes, 1);
    assert_non_null(whole);
    for (int64_t at = bytes - 1; at >= 0 && c.rank == 0; at -= stride)
        whole[at] = byte_of(0, at);
    assert_true(c.start_all_gather(c.user, whole, bytes, bytes) && c.finish(c.user));
    for (int64_t at = bytes - 1; at >= 0; at -= stride)
        assert_int_equal(whole[at], byte_of(0, at));
    c.close(c.user);
    free(whole);
}

static void a_shard_may_pass_2_gb(void **state) { expect_success(run_role(*state, 2, move_more_than_an_int_counts)); }

static void use_several_contexts(void) {
    const lehr_collectives tables[] = {open_table(), open_table()};
    const int rank = tables[0].rank;
    int pairs[2][2] = {{rank, rank}, {rank + 2, rank + 2}};
    for (int i = 0; i < 2; i++) /* the two ranks start them in opposite orders */
        assert_true(tables[i ^ rank].start_all_gather(tables[i ^ rank].user, pairs[i ^ rank], 8, 4));
    for (int i = 0; i < 2; i++) {
        assert_true(tables[i].finish(tables[i].user));
        assert_true(pairs[i][0] == 2 * i && pairs[i][1] == 2 * i + 1);
        tables[i].close(tables[i].user);
    }
    lehr_context *first = joined_context(), *second = joined_context();
    assert_int_equal(lehr_join_ranks(first), LEHR_ERROR_ARGUMENT);
    close_context(first);
    check_gather(second);
    close_context(second);
}

static void contexts_keep_their_transfers_apart(void **state) {
    expect_success(run_role(*state, 2, use_several_contexts));
}

static void print_threads(void) {
    lehr_context *context = joined_context();
    assert_true(context->local_rank == lehr_rank(context) && context->local_rank_count == 2);
    close_context(context);
    printf("threads %d\n", lehr_thread_count());
}

static void ranks_divide_the_cores_unless_told_otherwise(void **state) {
    scratch *s = *state;
    const int half = (int)lehr_max(1, lehr_min(omp_get_num_procs(), lehr_quota_cores()) / 2);
    scratch_setenv(s, "OMP_NUM_THREADS", NULL);
    assert_string_equal(expect_success(run_role(s, 2, print_threads)).out,
                        lehr_format(&s->arena, "threads %d\nthreads %d\n", half, half));
    scratch_setenv(s, "OMP_NUM_THREADS", "3");
    assert_string_equal(expect_success(run_role(s, 2, print_threads)).out, "threads 3\nthreads 3\n");
}

/* The two calls are looked up, so that the tests need not be linked against MPI. */
static void call_mpi_itself(void) {
    assert_non_null(lehr_load_mpi(&(lehr_error){0}));
    int (*init)(int *, char ***) = dlsym(RTLD_DEFAULT, "MPI_Init");
    int (*finalize)(void) = dlsym(RTLD_DEFAULT, "MPI_Finalize");
    assert_int_equal(init(NULL, NULL), 0);
    lehr_context *context = joined_context();
    check_gather(context);
    assert_int_equal(finalize(), 0);
    close_context(context);
}

static void a_program_may_start_and_end_mpi_itself(void **state) {
    scratch_setenv(*state, "ASAN_OPTIONS", "detect_leaks=0"); /* MPI_Init has its own */
    expect_success(run_role(*state, 2, call_mpi_itself));
}

static void leave_early(int exit_status) {
    lehr_context *context = joined_context();
    if (lehr_rank(context) == 1)
        exit(exit_status);
    check_gather(context);
}

static void fail_on_rank_1(void) { leave_early(3); }
static void return_on_rank_1(void) { leave_early(0); }

static void a_rank_that_leaves_early_ends_the_job(void **state) {
    const scratch_result failed = run_role(*state, 2, fail_on_rank_1), returned = run_role(*state, 2, return_on_rank_1);
    assert_int_equal(failed.status, 3);
    assert_contains(failed.err, "lehr: error: rank 1 ended with exit status 3 before the others");
    assert_int_equal(returned.status, 1);
    assert_contains(returned.err, "lehr: error: rank 1 ended with exit status 0 before the others");
}

static void the_example_learns_on_two_ranks(void **state) {
    const char *out = expect_success(mpirun(*state, "-n", "2", LEHR_BUILD_DIR "/examples/spirals")).out;
    assert_int_equal(count_lines(out), 7);
    assert_true(strtod(strrchr(out, ' '), NULL) >= 0.95);
}

static void one_process_loads_no_mpi(void **state) {
    (void)state;
    lehr_context *context = joined_context();
    assert_true(lehr_rank(context) == 0 && lehr_rank_count(context) == 1);
    assert_null(dlsym(RTLD_DEFAULT, "MPI_Init"));
    close_context(context);
}

int main(int argc, char **argv) {
    const role roles[] = {ROLE(move_shards),          ROLE(move_by_progress_alone), ROLE(move_more_than_an_int_counts),
                          ROLE(use_several_contexts), ROLE(print_threads),          ROLE(call_mpi_itself),
                          ROLE(fail_on_rank_1),       ROLE(return_on_rank_1)};
    if (argc > 1)
        return play_role(roles, LEHR_LENGTH(roles), argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_process_loads_no_mpi), /* first, as starting mpirun loads it */
        scratch_test(shards_may_be_short_or_empty),
        scratch_test(progress_moves_a_transfer),
        scratch_test(a_shard_may_pass_2_gb),
        scratch_test(contexts_keep_their_transfers_apart),
        scratch_test(ranks_divide_the_cores_unless_told_otherwise),
        scratch_test(a_program_may_start_and_end_mpi_itself),
        scratch_test(a_rank_that_leaves_early_ends_the_job),
        scratch_test(the_example_learns_on_two_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
