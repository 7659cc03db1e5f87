/* Connectionist temporal classification, by the forward-backward algorithm on logarithms in f64.
 *
 * The routine sees only the scores that matter: for each sample and frame, the blank's and then each label's. Its
 * result is their gradient, and one more frame, whose first element is the loss. */
#include <inttypes.h>
#include <math.h>

#include <lehr/custom.h>
#include <lehr/sequence.h>

#include "base/integers.h"
#include "ops/index.h"
#include "ops/routines.h"

static const char op[] = "ctc_loss";

enum { SCORES, LABELS, FRAME_COUNTS, LABEL_COUNTS };

typedef struct {
    int zero_infinity;
} lehr_ctc_attributes;

/* One sample. A path's even states are blanks, and state 2 i + 1 is label i. */
typedef struct {
    const double *scores;
    const int64_t *labels;
    int64_t frames, states, width;
} sample;

static int64_t column_of(int64_t state) { return state % 2 ? state / 2 + 1 : 0; }
static double score_of(const sample *s, int64_t frame, int64_t state) {
    return s->scores[frame * s->width + column_of(state)];
}

/* Whether a path may come to the state from the label before it, with no blank between them. */
static bool may_skip_to(const sample *s, int64_t state) {
    return state % 2 && state > 1 && state < s->states && s->labels[state / 2] != s->labels[state / 2 - 1];
}

static double log_of_sum(double a, double b, double c) {
    const double largest = fmax(a, fmax(b, c)), peak = largest == -INFINITY ? 0 : largest;
    return peak + log(exp(a - peak) + exp(b - peak) + exp(c - peak));
}

/* Fills in the score of all paths up to each frame and state, and gives that of all whole paths. */
static double sweep_forward(const sample *s, double *alpha) {
    if (s->frames == 0)
        return s->states == 1 ? 0 : -INFINITY;
    for (int64_t state = 0; state < s->states; state++)
        alpha[state] = state < 2 ? score_of(s, 0, state) : -INFINITY;
    for (int64_t frame = 1; frame < s->frames; frame++, alpha += s->states)
        for (int64_t state = 0; state < s->states; state++)
            alpha[s->states + state] =
                score_of(s, frame, state) + log_of_sum(alpha[state], state > 0 ? alpha[state - 1] : -INFINITY,
                                                       may_skip_to(s, state) ? alpha[state - 2] : -INFINITY);
    return log_of_sum(alpha[s->states - 1], s->states > 1 ? alpha[s->states - 2] : -INFINITY, -INFINITY);
}

/* `beta` has the score of the ways from each state to the end, without the frame's own. */
static void sweep_backward(const sample *s, const double *alpha, double total, double *beta, double *gradient) {
    for (int64_t state = 0; state < s->states; state++)
        beta[state] = state >= s->states - 2 ? 0 : -INFINITY;
    for (int64_t frame = s->frames - 1; frame >= 0; frame--) {
        for (int64_t state = 0; state < s->states; state++) {
            gradient[frame * s->width + column_of(state)] -=
                exp(alpha[frame * s->states + state] + beta[state] - total);
            beta[state] += score_of(s, frame, state);
        }
        for (int64_t state = 0; state < s->states; state++)
            beta[state] = log_of_sum(beta[state], state + 1 < s->states ? beta[state + 1] : -INFINITY,
                                     may_skip_to(s, state + 2) ? beta[state + 2] : -INFINITY);
    }
}

static int64_t count_at(const lehr_routine_call *call, int operand, int64_t i, int64_t most) {
    return lehr_bound(((const int64_t *)call->operand[operand].data)[i], 0, most);
}

static void ctc_run(const lehr_routine_call *call, int64_t task, void *scratch) {
    const int64_t frames = call->operand[SCORES].size[1], width = call->operand[SCORES].size[2];
    const sample s = {(const double *)call->operand[SCORES].data + task * frames * width,
                      (const int64_t *)call->operand[LABELS].data + task * width + 1,
                      count_at(call, FRAME_COUNTS, task, frames), 2 * count_at(call, LABEL_COUNTS, task, width - 1) + 1,
                      width};
    double *gradient = (double *)call->result->data + task * (frames + 1) * width, *beta = scratch;
    for (int64_t i = 0; i < (frames + 1) * width; i++)
        gradient[i] = 0;
    const double total = sweep_forward(&s, beta + s.states);
    if (total == -INFINITY && ((const lehr_ctc_attributes *)call->attributes)->zero_infinity)
        return;
    gradient[frames * width] = -total;
    sweep_backward(&s, beta + s.states, total, beta, gradient);
}

static int64_t ctc_tasks(const lehr_routine_call *call) { return call->result->size[0]; }
static int64_t ctc_scratch_bytes(const lehr_routine_call *call) {
    return call->result->size[1] * 2 * call->result->size[2] * (int64_t)sizeof(double);
}

static const lehr_routine ctc_routine = {
    .tasks = ctc_tasks, .run = ctc_run, .scratch_bytes = ctc_scratch_bytes, .wants_dense = true};

static const lehr_op ctc_op = {.name = op,
                               .kind = LEHR_OP_ROUTINE,
                               .attribute_bytes = sizeof(lehr_ctc_attributes),
                               .routine = &ctc_routine,
                               .verify = lehr_has_operands,
                               .grad = lehr_lacks_second_gradient};

/* The public function */

static lehr_value checked_counts(lehr_graph *g, lehr_value counts, lehr_size samples, lehr_size most,
                                 const char *what) {
    const lehr_type wanted = {.dtype = LEHR_I64, .rank = 1, .size = {samples}};
    counts = lehr_checked_integers(g, op, "a vector of lengths", counts);
    if (!lehr_stopped(g) && !lehr_shapes_agree(g, op, lehr_type_of(g, counts), &wanted))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, op, "some lengths are %s; make them %s, one for each sample",
                           lehr_type_text(g, lehr_type_of(g, counts)), lehr_type_text(g, &wanted));
    lehr_require_for(g, op, lehr_is_within(g, counts, lehr_size_add(g, most, lehr_fixed(1))), counts, what,
                     "keep it between 0 and the size of its axis");
    return lehr_emit_assume(g, counts, &wanted);
}

/* [N, 1 + S]: the blank, and then the targets, with blanks past their lengths. */
static lehr_value checked_labels(lehr_graph *g, lehr_value targets, lehr_value counts, lehr_size classes,
                                 int64_t blank) {
    targets = lehr_checked_integers(g, op, "the array of targets", targets);
    const lehr_value position = lehr_arange(g, lehr_size_of(g, targets, 1), LEHR_I64);
    const lehr_value is_used = lehr_lt(g, position, lehr_unsqueeze(g, counts, 1));
    targets = lehr_where(g, is_used, targets, lehr_integer(g, blank));
    lehr_require_for(g, op, lehr_is_within(g, targets, classes), targets, "a target is out of range",
                     "keep it below the number of classes");
    const lehr_type renamed = lehr_with_size(lehr_type_of(g, targets), 0, lehr_size_of(g, counts, 0));
    return lehr_pad(g, lehr_emit_assume(g, targets, &renamed), 1, lehr_fixed(1), lehr_fixed(0), (double)blank);
}

/* [N, 1, 1] */
static lehr_value emit_losses(lehr_graph *g, const lehr_value *in, bool zero_infinity) {
    const lehr_type *scores = lehr_type_of(g, in[SCORES]);
    const lehr_size frames = scores->size[1], one = lehr_fixed(1);
    const lehr_type type = lehr_with_size(scores, 1, lehr_size_add(g, frames, one));
    const lehr_value table =
        lehr_emit(g, &ctc_op, (lehr_operands){LABEL_COUNTS + 1, in}, &type, &(lehr_ctc_attributes){zero_infinity});
    const lehr_value slopes = lehr_emit_slice(g, table, 1, lehr_fixed(0), frames);
    const lehr_value seed =
        lehr_detach(g, lehr_emit_slice(g, lehr_emit_slice(g, table, 1, frames, one), 2, lehr_fixed(0), one));
    return lehr_custom_gradient(g, seed, &in[SCORES], (lehr_value[]){lehr_mul(g, seed, slopes)}, 1);
}

lehr_value lehr_ctc_loss(lehr_graph *g, lehr_value log_probs, lehr_value targets, lehr_value input_lengths,
                         lehr_value target_lengths, const lehr_ctc_options *options) {
    const lehr_ctc_options o = options ? *options : (lehr_ctc_options){0};
    const lehr_type *type = lehr_type_of(g, log_probs), *of_targets = lehr_type_of(g, targets);
    if (!lehr_check_float(g, op, log_probs) || !lehr_check_reduction(g, op, o.reduction))
        return LEHR_NO_VALUE;
    if (type->rank != 3 || of_targets->rank != 2 || !lehr_sizes_agree(g, op, type->size[1], of_targets->size[0]))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, op,
                           "log_probs is %s and the targets are %s; give [T,N,classes] and [N,S]",
                           lehr_type_text(g, type), lehr_type_text(g, of_targets));
    const lehr_size frames = type->size[0], samples = type->size[1], classes = type->size[2];
    if (o.blank < 0 || o.blank > INT32_MAX || lehr_less_now(g, classes, lehr_fixed(o.blank + 1)))
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, op, "the blank is %" PRId64 "; use one of the %" PRId64 " classes",
                           o.blank, lehr_peek_size(g, classes));
    lehr_value in[LABEL_COUNTS + 1];
    in[FRAME_COUNTS] = checked_counts(g, input_lengths, samples, frames, "an input's length is out of range");
    in[LABEL_COUNTS] =
        checked_counts(g, target_lengths, samples, of_targets->size[1], "a target's length is out of range");
    in[LABELS] = checked_labels(g, targets, in[LABEL_COUNTS], classes, o.blank);
    const lehr_type picked = {.rank = 3, .size = {samples, frames, lehr_size_of(g, in[LABELS], 1)}};
    const lehr_value index = lehr_emit_broadcast(g, lehr_unsqueeze(g, in[LABELS], 1), &picked);
    in[SCORES] = lehr_cast(g, lehr_emit_gather(g, lehr_transpose(g, log_probs, 0, 1), 2, index), LEHR_F64);
    lehr_value losses = lehr_flatten(g, emit_losses(g, in, o.zero_infinity), 0, -1);
    if (o.reduction == LEHR_REDUCE_MEAN)
        losses = lehr_div(g, losses, lehr_maximum(g, in[LABEL_COUNTS], lehr_integer(g, 1)));
    if (o.reduction != LEHR_REDUCE_NONE)
        losses = (o.reduction == LEHR_REDUCE_MEAN ? lehr_mean : lehr_sum)(g, losses, LEHR_ALL_AXES, false);
    return lehr_cast(g, losses, type->dtype);
}
