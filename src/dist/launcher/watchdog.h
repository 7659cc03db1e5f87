/* A thread in each rank that detects a stall, and names the rank that causes it. */
#ifndef LEHR_DIST_LAUNCHER_WATCHDOG_H
#define LEHR_DIST_LAUNCHER_WATCHDOG_H

#include "dist/mpi_world.h"

typedef struct {
    double timeout; /* the seconds after which a stall is an error; 0 for never */
    /* Both are called on the watchdog's thread, by one of the ranks that wait. `fail` does not return. */
    void (*warn)(const char *message), (*fail)(const char *message);
} lehr_watchdog_options;

typedef struct lehr_watchdog lehr_watchdog;

/* For a context that has joined the world. Collective. NULL on failure, which leaves its error in the context. */
lehr_watchdog *lehr_start_watchdog(lehr_context *context, const lehr_mpi_world *world,
                                   const lehr_watchdog_options *options);
/* Accepts NULL. Call it before the context is destroyed. */
void lehr_stop_watchdog(lehr_watchdog *watchdog);

#endif
