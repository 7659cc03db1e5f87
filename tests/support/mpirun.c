#include "support/mpirun.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "dist/mpi_world.h"

scratch_child start_mpirun(scratch *s, const char *const *words) {
    lehr_error error = {0};
    const lehr_mpi_plugin *mpi = lehr_load_mpi(&error);
    if (!mpi)
        fail_msg("%s", error.message);
    LEHR_LIST(const char *) line = {0};
    /* Jobs that share Open MPI's folder may fail as they start. */
    const char *own_folder = lehr_format(&s->arena, "OMPI_MCA_orte_tmpdir_base=%s", s->path);
    const char *const *const parts[] = {(const char *[]){"env", own_folder, NULL}, mpi->launcher_environment,
                                        (const char *[]){mpi->launcher, NULL}, mpi->launcher_options, words};
    for (int i = 0; i < LEHR_LENGTH(parts); i++)
        for (const char *const *word = parts[i]; *word; word++)
            LEHR_PUSH(&s->arena, line, *word);
    assert_true(LEHR_PUSH(&s->arena, line, NULL));
    return scratch_start(s, line.at);
}

scratch_result run_named_role(scratch *s, int rank_count, const char *name) {
    char program[PATH_MAX];
    assert_non_null(realpath(THIS_PROGRAM, program));
    return mpirun(s, "-n", lehr_format(&s->arena, "%d", rank_count), program, name);
}

int play_role(const role *roles, int count, const char *name) {
    assert_int_equal(setenv("CMOCKA_TEST_ABORT", "1", 1), 0); /* outside a test, cmocka would fail without a word */
    for (int i = 0; i < count; i++) {
        if (strcmp(roles[i].name, name) == 0) {
            roles[i].play();
            return EXIT_SUCCESS;
        }
    }
    return EXIT_FAILURE;
}
