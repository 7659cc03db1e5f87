#include "ops/special_values.h"

#include <float.h>
#include <math.h>

#include "base/arena.h"

enum { MOST_NEWTON_STEPS = 20, MOST_TERMS = 1 << 15 };

static bool is_negligible(double term, double sum) { return !(fabs(term) > DBL_EPSILON / 2 * fabs(sum)); }
static double log_gamma(double x) { return lgamma_r(x, &(int){0}); }

/* The error function's kin */

static double erfcx(double x) {
    if (!(x > 25))
        return exp(x * x) * erfc(x);
    double sum = 1, term = 1;
    for (int k = 1; !is_negligible(term, sum); k++)
        sum += term *= (0.5 - k) / (x * x);
    return sum * M_2_SQRTPI / 2 / x;
}

/* For q in [0, 1/2]. log erfc is concave, so Newton's steps come down to the root from above. */
static double inverse_erfc(double q) {
    double y = sqrt(-log(q)), step = 1;
    for (int i = 0; q > 0 && i < MOST_NEWTON_STEPS && !is_negligible(step / 4, y); i++) {
        const double scaled = erfcx(y);
        step = (log(scaled) - y * y - log(q)) * scaled / M_2_SQRTPI;
        y += step;
    }
    return y;
}

static double erfinv(double x) {
    if (!(fabs(x) <= 0.5))
        return copysign(inverse_erfc(1 - fabs(x)), x);
    double y = x / M_2_SQRTPI, step = 1;
    for (int i = 0; x != 0 && i < MOST_NEWTON_STEPS && !is_negligible(step / 4, y); i++) {
        step = (x - erf(y)) * exp(y * y) / M_2_SQRTPI;
        y += step;
    }
    return y;
}

static double ndtri(double p) { return M_SQRT2 * (p < 0.25 ? -inverse_erfc(2 * p) : erfinv(2 * p - 1)); }

/* The gamma function's kin. Each steps up to where its asymptotic series is short. */

enum { ASYMPTOTIC_FROM = 12 };
/* B(2), B(4) and so on. */
static const double bernoulli[] = {1.0 / 6,       -1.0 / 30, 1.0 / 42,      -1.0 / 30,     5.0 / 66,
                                   -691.0 / 2730, 7.0 / 6,   -3617.0 / 510, 43867.0 / 798, -174611.0 / 330};

static double digamma(double x) {
    if (x == 0)
        return copysign(INFINITY, -x);
    if (x < 0)
        return x == floor(x) ? NAN : digamma(1 - x) - M_PI / tan(M_PI * (x - round(x)));
    double sum = 0;
    while (x < ASYMPTOTIC_FROM)
        sum -= 1 / x++;
    double power = 1;
    for (int k = 1; k <= LEHR_LENGTH(bernoulli); k++) {
        power /= x * x;
        sum -= bernoulli[k - 1] * power / (2 * k);
    }
    return sum + log(x) - 0.5 / x;
}

/* For s > 1 and q > 0, by Euler and Maclaurin. */
static double zeta_of_positive(double s, double q) {
    double sum = 0;
    for (int k = 0; k < ASYMPTOTIC_FROM; k++)
        sum += pow(q++, -s);
    const double next = pow(q, -s);
    if (next == 0 && isfinite(q))
        return sum;
    sum += pow(q, 1 - s) / (s - 1) + next / 2;
    double term = next * s / (2 * q);
    for (int k = 1; k <= LEHR_LENGTH(bernoulli) && term != 0; k++) {
        sum += bernoulli[k - 1] * term;
        term *= (s + 2 * k - 1) * (s + 2 * k) / (q * q * (2 * k + 1) * (2 * k + 2));
    }
    return sum;
}

static double zeta(double s, double q) {
    if (s <= 1)
        return s == 1 ? INFINITY : NAN;
    if (!(q <= 0))
        return zeta_of_positive(s, q);
    if (q == floor(q) || s != floor(s))
        return q == floor(q) ? INFINITY : NAN;
    const double below = ceil(q) - q, above = q - floor(q); /* the distances from 0 of the two nearest terms */
    const double sign = pow(-1, s), both_sides = zeta_of_positive(s, above) + sign * zeta_of_positive(s, below);
    return both_sides - sign * zeta_of_positive(s, 1 - q); /* last, as the sides may cancel */
}

static double polygamma(double n, double x) {
    if (n == 0)
        return digamma(x);
    if (n == 1 && x < 0.5)
        return pow(M_PI / sin(M_PI * x), 2) - zeta(2, 1 - x);
    return pow(-1, n + 1) * tgamma(n + 1) * zeta(n + 1, x);
}

/* The regularised incomplete gamma function, on one side of x. The other side is 1 less that. */
typedef struct {
    double share;
    bool is_upper;
} gamma_side;

/* The first two terms of Temme's uniform expansion, which leave an error of the order of a^(-3/2). */
static gamma_side gamma_side_of_large(double a, double x) {
    const double excess = (x - a) / a;
    const bool is_near = fabs(excess) < 1e-4;
    const double eta = is_near ? excess * (1 - excess / 3) : copysign(sqrt(2 * (excess - log1p(excess))), excess);
    const double correction = is_near ? eta / 12 - 1.0 / 3 : 1 / excess - 1 / eta;
    const double rest = exp(-a * eta * eta / 2) / sqrt(2 * M_PI * a) * correction;
    return (gamma_side){erfc(fabs(eta) * sqrt(a / 2)) / 2 + (x < a ? -rest : rest), !(x < a)};
}

static gamma_side gamma_side_by_series(double a, double x) {
    double sum = 1, term = 1;
    for (int k = 1; k < MOST_TERMS && !is_negligible(term, sum); k++)
        sum += term *= x / (a + k);
    return (gamma_side){sum * exp(a * log(x) - x - log_gamma(a + 1)), false};
}

/* For a small a the lower side is so near to 1 that the upper one needs a series of its own, as in PyTorch. */
static gamma_side gamma_side_of_small(double a, double x) {
    const double log_of_lead = a * log(x) - log_gamma(a + 1);
    double sum = 0, term = 1;
    for (int k = 1; fabs(term) > DBL_EPSILON; k++) {
        term *= -x / k;
        sum += term / (a + k);
    }
    return (gamma_side){-expm1(log_of_lead) - exp(log_of_lead) * a * sum, true};
}

/* Legendre's continued fraction, by Lentz's method. */
static gamma_side gamma_side_by_fraction(double a, double x) {
    double denominator = x + 1 - a, c = INFINITY, d = 1 / denominator, fraction = d, change = 0;
    for (int k = 1; k < MOST_TERMS && fabs(change - 1) > DBL_EPSILON; k++) {
        denominator += 2;
        d = 1 / (denominator + k * (a - k) * d);
        c = denominator + k * (a - k) / c;
        change = c * d;
        fraction *= change;
    }
    return (gamma_side){fraction * exp(a * log(x) - x - log_gamma(a)), true};
}

static double incomplete_gamma(double a, double x, bool of_upper) {
    if (a < 0 || x < 0 || (a == 0 && !(x > 0)) || (isinf(a) && isinf(x)))
        return NAN;
    const gamma_side side = a == 0 || isinf(x)     ? (gamma_side){0, true}
                            : x == 0 || isinf(a)   ? (gamma_side){0, false}
                            : a > 1e6              ? gamma_side_of_large(a, x)
                            : a < 1e-4 && x <= 1.1 ? gamma_side_of_small(a, x)
                            : x > a + 1            ? gamma_side_by_fraction(a, x)
                                                   : gamma_side_by_series(a, x);
    return side.is_upper == of_upper ? side.share : 1 - side.share;
}

/* Modified Bessel functions of the order 0 or 1 */

static double scaled_bessel_i(int order, double x) {
    const double size = fabs(x);
    double sum = 1, term = 1;
    if (size > 20) {
        for (int k = 1; !is_negligible(term, sum); k++)
            sum += term *= ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k * size);
        return (order ? copysign(sum, x) : sum) / sqrt(2 * M_PI * size);
    }
    for (int k = 1; !is_negligible(term, sum); k++)
        sum += term *= x * x / (4 * k * (k + order));
    return sum * exp(-size) * (order ? x / 2 : 1);
}

/* The integral of exp(-x (cosh t - 1)) cosh(order t) from 0 on. It falls so fast that the trapezoid rule is exact. */
static double scaled_bessel_k(int order, double x) {
    if (!(x > 0) || isinf(x))
        return x == 0 ? INFINITY : x > 0 ? 0 : NAN;
    const double step = 0.2 / sqrt(fmax(1, x / 4));
    double sum = 0.5, term = 1;
    for (int k = 1; !is_negligible(term, sum); k++) {
        term = exp(-2 * pow(sqrt(x) * sinh(k * step / 2), 2)) * cosh(order * k * step);
        sum += term;
    }
    return sum * step;
}

/* Orthogonal polynomials, by their recurrences */

static double first_degree(lehr_special_function family, double z) {
    switch (family) {
    case LEHR_SPECIAL_CHEBYSHEV_U:
    case LEHR_SPECIAL_HERMITE_H:
        return 2 * z;
    case LEHR_SPECIAL_CHEBYSHEV_V:
        return 2 * z - 1;
    case LEHR_SPECIAL_CHEBYSHEV_W:
        return 2 * z + 1;
    case LEHR_SPECIAL_LAGUERRE_L:
        return 1 - z;
    default:
        return z;
    }
}

/* From the values of the degrees k - 1 and k. */
static double next_degree(lehr_special_function family, double z, double k, double before, double last) {
    switch (family) {
    case LEHR_SPECIAL_HERMITE_H:
        return 2 * z * last - 2 * k * before;
    case LEHR_SPECIAL_HERMITE_HE:
        return z * last - k * before;
    case LEHR_SPECIAL_LAGUERRE_L:
        return ((2 * k + 1 - z) * last - k * before) / (k + 1);
    case LEHR_SPECIAL_LEGENDRE_P:
        return ((2 * k + 1) * z * last - k * before) / (k + 1);
    default:
        return 2 * z * last - before;
    }
}

/* A degree is truncated. One that is negative, or that no i64 holds, gives 0. */
static double polynomial(lehr_special_function family, double z, double degree) {
    if (!(degree > -1 && degree < 0x1p63))
        return 0;
    double before = 1, last = degree < 1 ? 1 : first_degree(family, z);
    for (int64_t k = 1; k < (int64_t)degree && !isnan(last); k++) {
        const double next = next_degree(family, z, (double)k, before, last);
        before = last;
        last = next;
    }
    return last;
}

double lehr_special_value(lehr_special_function function, double a, double b) {
    const double finite = isinf(a) ? NAN : a; /* for the functions that oscillate */
    switch (function) {
    case LEHR_SPECIAL_ERFC:
        return erfc(a);
    case LEHR_SPECIAL_ERFCX:
        return erfcx(a);
    case LEHR_SPECIAL_ERFINV:
        return erfinv(a);
    case LEHR_SPECIAL_NDTRI:
        return ndtri(a);
    case LEHR_SPECIAL_LGAMMA:
        return log_gamma(a);
    case LEHR_SPECIAL_DIGAMMA:
        return digamma(a);
    case LEHR_SPECIAL_J0:
        return j0(finite);
    case LEHR_SPECIAL_J1:
        return j1(finite);
    case LEHR_SPECIAL_Y0:
        return y0(finite);
    case LEHR_SPECIAL_Y1:
        return y1(finite);
    case LEHR_SPECIAL_I0E:
    case LEHR_SPECIAL_I1E:
        return scaled_bessel_i(function == LEHR_SPECIAL_I1E, a);
    case LEHR_SPECIAL_K0E:
    case LEHR_SPECIAL_K1E:
        return scaled_bessel_k(function == LEHR_SPECIAL_K1E, a);
    case LEHR_SPECIAL_FMOD:
        return fmod(a, b);
    case LEHR_SPECIAL_COPYSIGN:
        return copysign(a, b);
    case LEHR_SPECIAL_POLYGAMMA:
        return polygamma(a, b);
    case LEHR_SPECIAL_ZETA:
        return zeta(a, b);
    case LEHR_SPECIAL_IGAMMA:
    case LEHR_SPECIAL_IGAMMAC:
        return incomplete_gamma(a, b, function == LEHR_SPECIAL_IGAMMAC);
    default:
        return polynomial(function, a, b);
    }
}
