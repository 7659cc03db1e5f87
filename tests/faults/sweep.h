/* Runs some work again and again, and fails another of its allocations or file operations each time:
 *
 *     for (sweep s = {.kind = ALLOCATION}; next_trial(&s);) {
 *         start_faults(&s);
 *         const lehr_status status = work();
 *         stop_faults();
 *     }
 *
 * The first trial is a rehearsal, which fails nothing and fills any cache. The second notes where the work could fail.
 * Each of those places then fails alone, and once more together with all that follows it, as when memory or the disk
 * stays full. A place is a call with its nearest callers, and is tried the first time that it is reached.
 * LEHR_EVERY_FAULT=1 tries it each time, which takes minutes.
 *
 * allocations.h and file_operations.h replace the functions that fail. They are headers, as those must be the test
 * program's own, and no other test's. */
#ifndef LEHR_TESTS_FAULTS_SWEEP_H
#define LEHR_TESTS_FAULTS_SWEEP_H

#include <dlfcn.h>
#include <execinfo.h>
#include <stdlib.h>

#include "base/map.h"
#include "support/process.h"
#include "support/scratch.h"

typedef enum { ALLOCATION, FILE_OPERATION } fault_kind;

enum { REHEARSAL = 1, SURVEY, FIRST_FAULT };

typedef struct {
    fault_kind kind;
    int trial;
    int open_files;
    int64_t calls; /* in this trial */
    lehr_error error;
    lehr_arena arena;
    lehr_map places;
    LEHR_LIST(int64_t) chosen; /* the numbers of the calls to fail */
} sweep;

static _Thread_local sweep *active_sweep;

static void start_faults(sweep *s) { active_sweep = s; }
static void stop_faults(void) { active_sweep = NULL; }
static inline bool is_rehearsal(const sweep *s) { return s->trial == REHEARSAL; }

/* Also checks that the trial before has closed its files. LeakSanitizer sees to its memory. */
static bool next_trial(sweep *s) {
    if (s->trial == 0) {
        s->arena.error = &s->error;
        s->places.arena = &s->arena;
        s->open_files = count_open_files();
    }
    assert_int_equal(count_open_files(), s->open_files);
    s->calls = 0;
    if (++s->trial < FIRST_FAULT + 2 * s->chosen.count)
        return true;
    print_message("failed %d calls in turn\n", s->chosen.count);
    assert_true(s->chosen.count > 0);
    lehr_arena_release(&s->arena);
    return false;
}

/* Within lehr_protect every failure leaves by the same jump, so there the callers make little difference. */
static void note_place(sweep *s, void *caller, bool is_protected) {
    enum { MOST_OWN_FRAMES = 8, CALLS = 4, PROTECTED_CALLS = 1 };
    void *frames[MOST_OWN_FRAMES + CALLS] = {0}, **place = frames;
    (void)backtrace(frames, LEHR_LENGTH(frames));
    while (*place != caller && place < frames + MOST_OWN_FRAMES)
        place++;
    void **seen =
        lehr_map_slot(&s->places, (const void *)place, (is_protected ? PROTECTED_CALLS : CALLS) * sizeof *place);
    if (!*seen || getenv("LEHR_EVERY_FAULT"))
        LEHR_PUSH(&s->arena, s->chosen, s->calls);
    *seen = s;
}

static bool is_chosen(const sweep *s) {
    const int64_t call = s->chosen.at[(s->trial - FIRST_FAULT) / 2];
    return (s->trial - FIRST_FAULT) % 2 ? s->calls >= call : s->calls == call;
}

#define CALLER __builtin_return_address(0)
/* The function that a replacement stands in for. */
#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

/* Whether the call at hand is to fail. */
static bool fails(fault_kind kind, void *caller, bool is_protected) {
    sweep *s = active_sweep;
    if (!s || s->kind != kind)
        return false;
    s->calls++;
    if (s->trial == SURVEY) {
        stop_faults();
        note_place(s, caller, is_protected);
        start_faults(s);
    }
    return s->trial >= FIRST_FAULT && is_chosen(s);
}

#endif
