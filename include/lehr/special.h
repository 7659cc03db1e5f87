/* Trigonometric, hyperbolic and special functions, element by element. Operands broadcast, and integers give f32. */
#ifndef LEHR_SPECIAL_H
#define LEHR_SPECIAL_H

#include "ops.h"

#ifdef __cplusplus
extern "C" {
#endif

lehr_value lehr_tan(lehr_graph *g, lehr_value x);
lehr_value lehr_asin(lehr_graph *g, lehr_value x);
lehr_value lehr_acos(lehr_graph *g, lehr_value x);
lehr_value lehr_atan(lehr_graph *g, lehr_value x);
/* Its gradient at (0, 0) is 0. */
lehr_value lehr_atan2(lehr_graph *g, lehr_value y, lehr_value x);
lehr_value lehr_sinh(lehr_graph *g, lehr_value x);
lehr_value lehr_cosh(lehr_graph *g, lehr_value x);
lehr_value lehr_asinh(lehr_graph *g, lehr_value x);
lehr_value lehr_acosh(lehr_graph *g, lehr_value x);
lehr_value lehr_atanh(lehr_graph *g, lehr_value x);

/* As in torch.special. The letters below name the operands; only x and y have gradients. */
typedef enum {
    LEHR_SPECIAL_ERFC,
    LEHR_SPECIAL_ERFCX,
    LEHR_SPECIAL_ERFINV,
    LEHR_SPECIAL_NDTRI,
    LEHR_SPECIAL_LGAMMA,
    LEHR_SPECIAL_DIGAMMA,
    /* Bessel functions. I0E and I1E are scaled by exp(-|x|), and K0E and K1E by exp(x). */
    LEHR_SPECIAL_J0,
    LEHR_SPECIAL_J1,
    LEHR_SPECIAL_Y0,
    LEHR_SPECIAL_Y1,
    LEHR_SPECIAL_I0E,
    LEHR_SPECIAL_I1E,
    LEHR_SPECIAL_K0E,
    LEHR_SPECIAL_K1E,
    /* Of (x, y). */
    LEHR_SPECIAL_FMOD,
    LEHR_SPECIAL_COPYSIGN,
    /* Of (a, x). */
    LEHR_SPECIAL_POLYGAMMA,
    LEHR_SPECIAL_ZETA,
    LEHR_SPECIAL_IGAMMA,
    LEHR_SPECIAL_IGAMMAC,
    /* Polynomials of (z, degree), which have no gradient. Their time grows with the degree. */
    LEHR_SPECIAL_CHEBYSHEV_T,
    LEHR_SPECIAL_CHEBYSHEV_U,
    LEHR_SPECIAL_CHEBYSHEV_V,
    LEHR_SPECIAL_CHEBYSHEV_W,
    LEHR_SPECIAL_HERMITE_H,
    LEHR_SPECIAL_HERMITE_HE,
    LEHR_SPECIAL_LAGUERRE_L,
    LEHR_SPECIAL_LEGENDRE_P,
} lehr_special_function;

/* `second` is LEHR_NO_VALUE for a function of one operand. It is computed in f64, in a kernel of its own. */
lehr_value lehr_special(lehr_graph *g, lehr_special_function function, lehr_value first, lehr_value second);

#ifdef __cplusplus
}
#endif
#endif
