/* Catches the host where it touches what it must not: device memory, or the pinned target of a download that it has
 * not waited for. Such pages are protected, and a handler of SIGSEGV names the fault. */
#ifndef GPU_SIM_HOST_GUARD_H
#define GPU_SIM_HOST_GUARD_H

#include "base.h"

/* Call it often: a test's harness may have put its own handler in. That one still gets all other faults. */
void sim_install_guard(void);

void sim_guard(uint8_t *memory, size_t size);
void sim_unguard(const uint8_t *memory); /* only while the guards are lifted */
bool sim_is_guarded(const uint8_t *memory, size_t size);

/* The simulator's own accesses stand between these. */
void sim_lift_guards(void);
void sim_restore_guards(void);

#endif
