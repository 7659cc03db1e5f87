/* Fourier transforms. A complex array has a last axis of pairs, as in ops.h, which `axis` does not count. Any length
 * takes O(n log n) time in f32. In f64 a transform is a matrix product, of at most 2048 points. */
#ifndef LEHR_FFT_H
#define LEHR_FFT_H

#include "ops.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Which direction divides by the length n. With ORTHO, both divide by sqrt(n). */
typedef enum { LEHR_FFT_BACKWARD, LEHR_FFT_ORTHO, LEHR_FFT_FORWARD } lehr_fft_norm;

lehr_value lehr_fft(lehr_graph *g, lehr_value z, int axis, lehr_fft_norm norm);
lehr_value lehr_ifft(lehr_graph *g, lehr_value z, int axis, lehr_fft_norm norm);
/* Of n real numbers, it gives the first n / 2 + 1 frequencies. */
lehr_value lehr_rfft(lehr_graph *g, lehr_value x, int axis, lehr_fft_norm norm);
/* Gives `length` real numbers. Frequencies that z lacks count as 0, and those past length / 2 are left out. */
lehr_value lehr_irfft(lehr_graph *g, lehr_value z, lehr_size length, int axis, lehr_fft_norm norm);

typedef struct {
    int64_t n_fft;      /* required */
    int64_t hop_length; /* default n_fft / 4 */
    lehr_value window;  /* a vector of at most n_fft floats, which is centred in the frame; default ones */
    bool no_center;     /* frame t starts at sample t * hop_length; otherwise it is centred there, by reflection */
    bool normalized;
} lehr_stft_options;

/* x is [..., samples], and the result [..., n_fft / 2 + 1, frames, 2]. */
lehr_value lehr_stft(lehr_graph *g, lehr_value x, const lehr_stft_options *options);
/* The inverse of lehr_stft, with `length` samples. The step fails if the windows leave a gap between frames. */
lehr_value lehr_istft(lehr_graph *g, lehr_value z, lehr_size length, const lehr_stft_options *options);

#ifdef __cplusplus
}
#endif
#endif
