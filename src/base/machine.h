/* What this process may take of its machine, where a container or a job has less than the whole. */
#ifndef LEHR_BASE_MACHINE_H
#define LEHR_BASE_MACHINE_H

/* Its memory. What others use of it is not taken off, so that a run that resumes gets the same answer. */
double lehr_machine_bytes(void);
/* What the whole machine could hand out now without swapping; 0 if that is unknown. */
double lehr_available_bytes(void);
/* Its quota of processor time, in whole cores; INT_MAX if it has none. */
int lehr_quota_cores(void);
/* No more threads than cores, unless OMP_NUM_THREADS has chosen them. */
int lehr_threads_within(int threads, int cores);
/* How many threads a parallel region is to have: OpenMP's own number, within the quota. It changes no setting of
 * OpenMP's, as a host such as PyTorch shares those. */
int lehr_team_size(void);

/* The limits of the process's control group, or infinity, by the files in /proc and /sys below `root`. */
double lehr_control_group_bytes(const char *root);
double lehr_control_group_cores(const char *root);

#endif
