/* Jobs under the MPI launcher that lehr was built for, as a user would start them. */
#ifndef LEHR_TESTS_MPIRUN_H
#define LEHR_TESTS_MPIRUN_H

#include "support/scratch.h"

/* Starts it with the options that one host needs, and then `words`, such as "-n", "2" and a program. */
scratch_child start_mpirun(scratch *s, const char *const *words);
#define mpirun(s, ...) scratch_wait(s, start_mpirun(s, (const char *const[]){__VA_ARGS__, NULL}))

/* A part that a test's own program plays as a rank. A failed assertion in it ends the job. */
typedef struct {
    const char *name;
    void (*play)(void);
} role;

#define ROLE(function) ((role){#function, function})
#define run_role(s, rank_count, function) run_named_role(s, rank_count, #function)
scratch_result run_named_role(scratch *s, int rank_count, const char *name);
/* What main returns when it is given a role's name. */
int play_role(const role *roles, int count, const char *name);

#endif
