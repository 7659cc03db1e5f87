#include "support/scratch.h"

#include <math.h>

#include <lehr/random.h>

#include "base/philox.h"

enum { DRAWS = 100000 };

/* The known answers that Random123 publishes in its kat_vectors. */
static const struct {
    lehr_philox_block counter;
    uint64_t key;
    lehr_philox_block want;
} known[] = {
    {{{0, 0, 0, 0}}, 0, {{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}}},
    {{{~0U, ~0U, ~0U, ~0U}}, UINT64_MAX, {{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}}},
    {{{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}},
     0x299f31d0a4093822,
     {{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}}},
};

static uint64_t join(const uint32_t *words) { return (uint64_t)words[1] << 32 | words[0]; }

static void philox_gives_the_known_answers(void **state) {
    (void)state;
    for (int i = 0; i < LEHR_LENGTH(known); i++) {
        const lehr_philox_block got = lehr_philox(known[i].counter, known[i].key);
        assert_memory_equal(&got, &known[i].want, sizeof got);
        const uint32_t *counter = known[i].counter.word;
        lehr_random random = {.seed = known[i].key, .stream = join(counter + 2), .position = join(counter)};
        assert_int_equal(lehr_random_bits(&random), join(known[i].want.word));
        assert_int_equal(random.position, join(counter) + 1);
    }
}

/* Five standard errors: a sound generator fails one such check in 1.7 million. */
static void assert_mean(const char *name, double sum, double mean, double variance) {
    if (!(fabs(sum / DRAWS - mean) <= 5 * sqrt(variance / DRAWS)))
        fail_msg("%s: the mean is %.6g, want %.6g", name, sum / DRAWS, mean);
}

typedef struct distribution {
    const char *name;
    double (*draw)(lehr_random *, const struct distribution *);
    double (*moment)(int, const struct distribution *); /* the mean of x^k */
    double a, b;
} distribution;

static double draw_uniform(lehr_random *r, const distribution *d) { return (void)d, lehr_random_uniform(r); }
static double draw_normal(lehr_random *r, const distribution *d) { return (void)d, lehr_random_normal(r); }
static double draw_beta(lehr_random *r, const distribution *d) { return lehr_random_beta(r, d->a, d->b); }
static double draw_below(lehr_random *r, const distribution *d) {
    return (double)lehr_random_below(r, (int64_t)d->a) / d->a;
}

static double uniform_moment(int k, const distribution *d) { return (void)d, 1.0 / (k + 1); }
static double normal_moment(int k, const distribution *d) { return k < 2 ? !k : (k - 1) * normal_moment(k - 2, d); }
static double beta_moment(int k, const distribution *d) {
    return k ? (d->a + (k - 1)) / (d->a + d->b + (k - 1)) * beta_moment(k - 1, d) : 1;
}

static void draws_have_the_right_moments(void **state) {
    (void)state;
    static const distribution cases[] = {
        {"uniform", draw_uniform, uniform_moment, 0, 0},
        {"below a bound that a plain remainder would bias", draw_below, uniform_moment, 0x1.8p62, 0},
        {"normal", draw_normal, normal_moment, 0, 0},
        {"flat beta", draw_beta, beta_moment, 1, 1},
        {"U-shaped beta", draw_beta, beta_moment, 0.2, 0.2},
        {"skewed beta", draw_beta, beta_moment, 0.5, 7},
        {"peaked beta", draw_beta, beta_moment, 300, 100},
        {"beta whose gammas underflow", draw_beta, beta_moment, 1e-4, 3e-4},
        {"beta whose logarithms overflow", draw_beta, beta_moment, 1e-320, 3e-320},
    };
    for (const distribution *d = cases; d < cases + LEHR_LENGTH(cases); d++) {
        lehr_random random = {.seed = 1, .stream = (uint64_t)(d - cases)};
        double sums[5] = {0};
        for (int i = 0; i < DRAWS; i++) {
            const double x = d->draw(&random, d);
            for (int k = 1; k < LEHR_LENGTH(sums); k++)
                sums[k] += pow(x, k);
        }
        for (int k = 1; k < LEHR_LENGTH(sums); k++)
            assert_mean(d->name, sums[k], d->moment(k, d), d->moment(2 * k, d) - pow(d->moment(k, d), 2));
    }
}

static void every_permutation_is_equally_likely(void **state) {
    (void)state;
    lehr_random random = {.seed = 2};
    int counts[3][3][3] = {0};
    for (int i = 0; i < DRAWS; i++) {
        int64_t order[3];
        lehr_random_permutation(&random, order, 3);
        assert_int_equal(1 << order[0] | 1 << order[1] | 1 << order[2], 7);
        counts[order[0]][order[1]][order[2]]++;
    }
    for (int a = 0; a < 3; a++)
        for (int b = 0; b < 3; b++)
            if (a != b)
                assert_mean("permutation", counts[a][b][3 - a - b], 1.0 / 6, 5.0 / 36);
}

static void arguments_out_of_range_neither_crash_nor_hang(void **state) {
    (void)state;
    lehr_random random = {0};
    assert_int_equal(lehr_random_below(&random, 1), 0);
    assert_int_equal(lehr_random_below(&random, 0), 0);
    assert_true(isnan(lehr_random_beta(&random, 0, 1)));
    assert_true(isnan(lehr_random_beta(&random, 1, NAN)));
    assert_true(isnan(lehr_random_beta(&random, INFINITY, 1)));
    lehr_random_permutation(&random, NULL, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(philox_gives_the_known_answers),
        cmocka_unit_test(draws_have_the_right_moments),
        cmocka_unit_test(every_permutation_is_equally_likely),
        cmocka_unit_test(arguments_out_of_range_neither_crash_nor_hang),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
