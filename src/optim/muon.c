/* Muon, as torch.optim defines it: a matrix moves along its momentum, whose singular values a Newton-Schulz iteration
 * has brought near 1. The iteration runs in bf16 whatever the weight's dtype, and rounds where PyTorch's does.
 *
 * The iteration needs the whole matrix. Where ranks hold pieces, each keeps the momentum of its own, all gather the
 * direction and run the iteration, and each takes its piece of the result. */
#include <math.h>

#include "ops/checks.h"
#include "ops/transfer.h"
#include "optim/rule.h"

/* A smaller norm may have lost its terms to underflow. */
static const double lowest_eps = 0x1p-50;
/* A singular value that passes this is on its way to overflow. */
static const double runaway = 1e6;

static lehr_value widened(lehr_graph *g, lehr_value x) { return lehr_cast(g, x, LEHR_F32); }
static lehr_value rounded(lehr_graph *g, lehr_value x) { return lehr_cast(g, x, LEHR_BF16); }

/* The iteration. */

/* Each step maps a singular value s, which starts at 1 or below, to a s + b s^3 + c s^5. */
static bool diverges(const lehr_settings *settings) {
    enum { SAMPLES = 64 };
    const double a = settings->at[LEHR_NS_A], b = settings->at[LEHR_NS_B], c = settings->at[LEHR_NS_C];
    for (int i = 1; i <= SAMPLES; i++) {
        double s = (double)i / SAMPLES;
        for (int step = 0; step < (int)settings->at[LEHR_NS_STEPS]; step++)
            s *= a + s * s * (b + c * s * s);
        if (!(fabs(s) < runaway))
            return true;
    }
    return false;
}

/* beta * x + alpha * (left @ right), rounded once. */
static lehr_value addmm(lehr_graph *g, double beta, lehr_value x, double alpha, lehr_value left, lehr_value right) {
    const lehr_value product = lehr_times(g, widened(g, lehr_matmul(g, left, right)), alpha);
    return rounded(g, lehr_add(g, product, lehr_times(g, widened(g, x), beta)));
}

static lehr_value normalized(lehr_graph *g, lehr_value x, lehr_value eps) {
    x = widened(g, x);
    const lehr_value norm = lehr_sqrt(g, lehr_sum(g, lehr_mul(g, x, x), LEHR_ALL_AXES, false));
    eps = widened(g, eps);
    const lehr_value divisor = lehr_maximum(g, norm, lehr_maximum(g, eps, lehr_constant(g, lowest_eps)));
    return rounded(g, lehr_div(g, x, widened(g, rounded(g, divisor))));
}

/* The Gram matrix is taken over the longer side, so it is the smaller of the two. */
static lehr_value orthogonalized(lehr_graph *g, const lehr_update *u, lehr_value x) {
    const double *s = u->settings.at;
    const bool is_tall = u->shape.at[0] > u->shape.at[1];
    x = normalized(g, x, u->numbers[LEHR_EPS]);
    for (int step = 0; step < (int)s[LEHR_NS_STEPS]; step++) {
        const lehr_value flipped = lehr_transpose(g, x, 0, 1);
        const lehr_value gram = is_tall ? lehr_matmul(g, flipped, x) : lehr_matmul(g, x, flipped);
        const lehr_value polynomial = addmm(g, s[LEHR_NS_B], gram, s[LEHR_NS_C], gram, gram);
        x = is_tall ? addmm(g, s[LEHR_NS_A], x, 1, x, polynomial) : addmm(g, s[LEHR_NS_A], x, 1, polynomial, x);
    }
    return x;
}

/* Pieces. */

static lehr_transfer_attributes transfer_of(const lehr_graph *g, const lehr_update *u) {
    return (lehr_transfer_attributes){u->shape.at[0] * u->shape.at[1], u->shard, g->rank, g->rank_count,
                                      LEHR_WITHIN_UPDATE};
}

static void join_transfers(lehr_graph *g, const lehr_update *u) {
    const lehr_transfer_attributes transfer = transfer_of(g, u);
    lehr_emit_transfer(g, &lehr_op_all_gather, LEHR_BF16, (lehr_operands){0}, &transfer);
}

static lehr_value orthogonalized_piece(lehr_graph *g, const lehr_update *u, lehr_value piece) {
    const lehr_transfer_attributes transfer = transfer_of(g, u);
    const lehr_range own = lehr_own_shard(&transfer);
    lehr_value whole = lehr_emit_transfer(g, &lehr_op_all_gather, LEHR_BF16, LEHR_OPERANDS(piece), &transfer);
    whole = lehr_reshape(g, whole, LEHR_SHAPE(lehr_fixed(u->shape.at[0]), lehr_fixed(u->shape.at[1])));
    whole = lehr_flatten(g, orthogonalized(g, u, whole), 0, 1);
    return lehr_narrow(g, whole, 0, lehr_fixed(own.start), lehr_fixed(own.count));
}

/* The rule. */

static double rate_adjustment(const lehr_update *u) {
    const double rows = (double)u->shape.at[0], columns = (double)u->shape.at[1];
    switch ((lehr_adjust_lr_fn)u->settings.at[LEHR_ADJUST_LR_FN]) {
    case LEHR_ADJUST_MATCH_RMS_ADAMW:
        return 0.2 * sqrt(fmax(rows, columns));
    case LEHR_ADJUST_SPECTRAL_UNCLAMPED:
        return sqrt(rows / columns);
    case LEHR_ADJUST_ORIGINAL:
        break;
    }
    return sqrt(fmax(1, rows / columns));
}

static void update(lehr_graph *g, lehr_update *u) {
    const double *s = u->settings.at;
    if (diverges(&u->settings))
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, "muon",
                    "%g steps with the ns_coefficients %g, %g and %g diverge; use the default coefficients",
                    s[LEHR_NS_STEPS], s[LEHR_NS_A], s[LEHR_NS_B], s[LEHR_NS_C]);
    const lehr_dtype dtype = lehr_dtype_of(g, u->weight);
    lehr_value *momentum = &u->state[LEHR_FIRST_MOMENT];
    lehr_value direction = *momentum = lehr_moving_average(g, *momentum, u->grad, u->numbers[LEHR_MOMENTUM]);
    if (lehr_is_on(&u->settings, LEHR_NESTEROV))
        direction = lehr_moving_average(g, *momentum, u->grad, u->numbers[LEHR_MOMENTUM]);
    direction = (u->shard > 0 ? orthogonalized_piece : orthogonalized)(g, u, rounded(g, direction));
    const lehr_value rate = lehr_cast(g, lehr_times(g, u->numbers[LEHR_LR], rate_adjustment(u)), dtype);
    lehr_decay_by_rate(g, u);
    u->weight = lehr_sub(g, u->weight, lehr_mul(g, lehr_cast(g, direction, dtype), rate));
}

const lehr_update_rule lehr_muon_rule = {
    .name = "muon",
    .has = LEHR_HAS(LEHR_LR) | LEHR_HAS(LEHR_WEIGHT_DECAY) | LEHR_HAS(LEHR_MOMENTUM) | LEHR_HAS(LEHR_EPS) |
           LEHR_HAS(LEHR_NS_A) | LEHR_HAS(LEHR_NS_B) | LEHR_HAS(LEHR_NS_C) | LEHR_HAS(LEHR_NS_STEPS) |
           LEHR_HAS(LEHR_ADJUST_LR_FN) | LEHR_HAS(LEHR_NESTEROV),
    .state_names = {[LEHR_FIRST_MOMENT] = "momentum_buffer"},
    .update = update,
    .join_transfers = join_transfers,
};
