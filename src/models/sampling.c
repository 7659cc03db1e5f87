/* Sorting a whole vocabulary takes longer than a small model's step. So the tokens form a heap, and only as many are
 * ranked as the draw needs. */
#include "models/sampling.h"

#include <math.h>

typedef struct {
    int64_t token;
    double weight; /* its probability, times a constant */
} candidate;

/* The heap is at the start of the array, and the ranked candidates at its end, the likeliest last. */
typedef struct {
    candidate *at;
    int64_t count, unranked;
} ranking;

static bool is_likelier(candidate a, candidate b) {
    return a.weight != b.weight ? a.weight > b.weight : a.token < b.token;
}

static void sift_down(ranking *r, int64_t place) {
    const candidate moved = r->at[place];
    for (int64_t child; (child = 2 * place + 1) < r->unranked; place = child) {
        child += child + 1 < r->unranked && is_likelier(r->at[child + 1], r->at[child]);
        if (!is_likelier(r->at[child], moved))
            break;
        r->at[place] = r->at[child];
    }
    r->at[place] = moved;
}

/* The likeliest has the rank 0. */
static candidate ranked(ranking *r, int64_t rank) {
    while (r->count - r->unranked <= rank) {
        const candidate likeliest = r->at[0];
        r->at[0] = r->at[--r->unranked];
        sift_down(r, 0);
        r->at[r->unranked] = likeliest;
    }
    return r->at[r->count - 1 - rank];
}

/* The likeliest candidates, and their weight. */
typedef struct {
    int64_t count;
    double weight;
} selection;

/* The fewest that have the `weight`, but at least 1 and at most `count`. */
static selection select_likeliest(ranking *r, int64_t count, double weight) {
    selection s = {0};
    do
        s.weight += ranked(r, s.count++).weight;
    while (s.count < count && s.weight < weight);
    return s;
}

static int64_t draw(ranking *r, double total, const lehr_generation_options *o, lehr_random *random) {
    for (int64_t place = r->count / 2 - 1; place >= 0; place--)
        sift_down(r, place);
    selection s = {r->count, total};
    if (o->top_k > 0 && o->top_k < s.count)
        s = select_likeliest(r, o->top_k, INFINITY);
    if (o->top_p > 0 && o->top_p < 1)
        s = select_likeliest(r, s.count, o->top_p * s.weight);
    return ranked(r, select_likeliest(r, s.count, lehr_random_uniform(random) * s.weight).count - 1).token;
}

int64_t lehr_choose_token(const float *logits, int64_t count, const lehr_generation_options *o, lehr_random *random,
                          lehr_arena *scratch) {
    int64_t best = 0;
    for (int64_t i = 1; i < count; i++)
        if (logits[i] > logits[best] || isnan(logits[i]))
            best = i;
    if (!isfinite(logits[best])) {
        lehr_error_set(scratch->error, LEHR_ERROR_VALUE, "the model gives the logit %g; check its weights",
                       (double)logits[best]);
        return -1;
    }
    if (o->temperature == 0 && o->top_p == 0)
        return best;
    ranking r = {LEHR_NEW(scratch, candidate, count), count, count};
    if (!r.at)
        return -1;
    const double temperature = o->temperature > 0 ? o->temperature : 1;
    double total = 0;
    for (int64_t i = 0; i < count; i++) {
        r.at[i] = (candidate){i, exp(((double)logits[i] - (double)logits[best]) / temperature)};
        total += r.at[i].weight;
    }
    return draw(&r, total, o, random);
}
