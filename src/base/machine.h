/* The resources that this process may use. A container or a batch job may limit them to part of the machine. */
#ifndef LEHR_BASE_MACHINE_H
#define LEHR_BASE_MACHINE_H

/* Total memory. What other processes use is not subtracted, so that a resumed run gets the same answer. */
double lehr_machine_bytes(void);
/* What the whole machine could hand out now without swapping; 0 if that is unknown. */
double lehr_available_bytes(void);
/* The CPU quota, in whole cores; INT_MAX if there is none. */
int lehr_quota_cores(void);
/* Caps `threads` at `cores`, unless OMP_NUM_THREADS is set. */
int lehr_threads_within(int threads, int cores);
/* The thread count for a parallel region: OpenMP's default, capped by the CPU quota. It changes no OpenMP setting,
 * since a host program such as PyTorch shares those. */
int lehr_team_size(void);

/* The limits of the process's cgroup, or infinity. They are read from /proc and /sys below `root`. */
double lehr_control_group_bytes(const char *root);
double lehr_control_group_cores(const char *root);

#endif
