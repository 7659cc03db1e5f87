/* The code of the op fft: unscaled transforms of the rows of f32 [..., n, 2]. */
#ifndef LEHR_OPS_FFT_ROUTINE_H
#define LEHR_OPS_FFT_ROUTINE_H

#include "kernel/routine.h"

/* KISS FFT counts in ints, and Bluestein's algorithm needs up to four times the length. */
enum { LEHR_LONGEST_FFT = 1 << 28 };

typedef struct {
    int is_inverse;
} lehr_fft_attributes;

extern const lehr_routine lehr_fft_routine;

#endif
