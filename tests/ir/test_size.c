/* The algebra of sizes against plain integers. */
#include <inttypes.h>

#include "base/integers.h"
#include "ir/size.h"
#include "support/steps.h"

enum { SYMBOLS = 3, VARIABLES = 2, POINTS = 32 };

typedef struct {
    lehr_error error;
    lehr_arena arena;
    lehr_sizes sizes;
    lehr_size b, t;
} algebra;

static int setup(void **state) {
    algebra *a = *state = test_calloc(1, sizeof *a);
    a->arena.error = &a->error;
    a->sizes = lehr_sizes_in(&a->arena);
    a->b = lehr_sizes_symbol(&a->sizes, "B");
    a->t = lehr_sizes_symbol(&a->sizes, "T");
    return 0;
}

static int teardown(void **state) {
    algebra *a = *state;
    lehr_arena_release(&a->arena);
    test_free(a);
    return 0;
}

static const char *text_of(algebra *a, lehr_size x) {
    lehr_text text = {.arena = &a->arena};
    lehr_sizes_write(&text, &a->sizes, x);
    return lehr_string(&text);
}

/* An expression, and what plain integers make of it at each point. */
typedef struct {
    lehr_size size;
    int64_t at[POINTS];
    bool is_positive;
} sample;

typedef struct {
    algebra *algebra;
    lehr_random random;
    sample symbol[SYMBOLS], variable[VARIABLES];
} sampler;

static int64_t below(sampler *s, int64_t bound) { return lehr_random_below(&s->random, bound); }

static sample number(int64_t value) {
    sample x = {.size = lehr_fixed(value), .is_positive = value > 0};
    for (int p = 0; p < POINTS; p++)
        x.at[p] = value;
    return x;
}

static int64_t plus(int64_t a, int64_t b) { return a + b; }
static int64_t minus(int64_t a, int64_t b) { return a - b; }
static int64_t times(int64_t a, int64_t b) { return a * b; }
static int64_t over(int64_t a, int64_t b) { return a / b - (a % b < 0); }

enum { ADD, SUB, MUL, DIV, MIN, MAX, OPERATIONS };

static sample combine(sampler *s, int operation, sample x, sample y) {
    static const struct {
        lehr_size (*of_sizes)(lehr_sizes *s, lehr_size a, lehr_size b);
        int64_t (*of_integers)(int64_t a, int64_t b);
    } operations[] = {
        [ADD] = {lehr_sizes_add, plus}, [SUB] = {lehr_sizes_sub, minus},    [MUL] = {lehr_sizes_mul, times},
        [DIV] = {lehr_sizes_div, over}, [MIN] = {lehr_sizes_min, lehr_min}, [MAX] = {lehr_sizes_max, lehr_max},
    };
    sample z = {.size = operations[operation].of_sizes(&s->algebra->sizes, x.size, y.size), .is_positive = true};
    for (int p = 0; p < POINTS; p++) {
        z.at[p] = operations[operation].of_integers(x.at[p], y.at[p]);
        z.is_positive = z.is_positive && z.at[p] > 0;
    }
    return z;
}

/* The first symbol is never 0, so that it can be a divisor or an extent. */
static sample expression(sampler *s, int depth, bool has_variables) {
    if (depth == 0 || below(s, 5) == 0) {
        const int64_t kind = below(s, has_variables ? 4 : 2);
        return kind == 0   ? number(below(s, 10) - 2)
               : kind == 1 ? s->symbol[below(s, SYMBOLS)]
                           : s->variable[below(s, VARIABLES)];
    }
    const int operation = (int)below(s, has_variables ? MIN : OPERATIONS);
    const sample x = expression(s, depth - 1, has_variables);
    const sample y = expression(s, operation == DIV || operation == MUL ? 1 : depth - 1,
                                has_variables && operation != DIV && operation != MUL);
    return combine(s, operation, x, operation != DIV || y.is_positive ? y : number(2 + below(s, 4)));
}

static sampler sampler_for(algebra *a, uint64_t seed) {
    static const char *const names[SYMBOLS] = {"B", "T", "U"};
    sampler s = {.algebra = a, .random = {.seed = seed}};
    for (int i = 0; i < SYMBOLS; i++) {
        s.symbol[i] = (sample){.size = lehr_sizes_symbol(&a->sizes, names[i]), .is_positive = i == 0};
        for (int p = 0; p < POINTS; p++)
            s.symbol[i].at[p] = (i == 0) + below(&s, 9);
    }
    for (int i = 0; i < VARIABLES; i++) {
        const sample count = number(1 + below(&s, 6));
        const sample extent = below(&s, 2) ? count : combine(&s, below(&s, 2) ? ADD : MUL, s.symbol[0], count);
        s.variable[i].size = lehr_sizes_variable(&a->sizes, i, extent.size, 1U << i);
        for (int p = 0; p < POINTS; p++)
            s.variable[i].at[p] = p % 4 == 0 ? extent.at[p] - 1 : below(&s, extent.at[p]);
    }
    return s;
}

/* Unlike lehr_sizes_evaluate it knows variables. It checks each atom's claim to be nonnegative on the way. */
static int64_t value_at(const sampler *s, lehr_size x, int p, int stepped) {
    const lehr_polynomial *polynomial = lehr_polynomial_of(&s->algebra->sizes, x);
    int64_t total = polynomial ? 0 : x.code;
    for (int t = 0; polynomial && t < polynomial->count; t++) {
        int64_t product = polynomial->term[t].coefficient;
        for (int i = 0; i < polynomial->term[t].degree; i++) {
            const lehr_atom *atom = polynomial->term[t].factor[i];
            const int64_t a = value_at(s, atom->a, p, stepped), b = value_at(s, atom->b, p, stepped);
            const int64_t factor = atom->kind == LEHR_ATOM_SYMBOL ? s->symbol[atom->number].at[p]
                                   : atom->kind == LEHR_ATOM_VARIABLE
                                       ? s->variable[atom->number].at[p] + (atom->number == stepped)
                                   : atom->kind == LEHR_ATOM_DIV ? over(a, lehr_max(b, 1))
                                   : atom->kind == LEHR_ATOM_MIN ? lehr_min(a, b)
                                                                 : lehr_max(a, b);
            assert_true(factor >= 0 || !atom->nonnegative);
            product *= factor;
        }
        total += product;
    }
    return total;
}

enum { NO_VARIABLE = -1 };

static void check_point(sampler *s, const sample *x, int p) {
    lehr_sizes *sizes = &s->algebra->sizes;
    const int64_t got = value_at(s, x->size, p, NO_VARIABLE);
    if (got != x->at[p])
        fail_msg("seed %" PRIu64 ": %s is %" PRId64 ", want %" PRId64, s->random.seed, text_of(s->algebra, x->size),
                 got, x->at[p]);
    assert_true(got >= 0 || !lehr_sizes_nonnegative(sizes, x->size));
    const int64_t symbols[SYMBOLS] = {s->symbol[0].at[p], s->symbol[1].at[p], s->symbol[2].at[p]};
    if (!lehr_sizes_loops(sizes, x->size))
        assert_int_equal(lehr_sizes_evaluate(sizes, x->size, symbols), got);
    lehr_size stride;
    if (lehr_sizes_stride(sizes, x->size, 1U << 1, &stride))
        assert_int_equal(value_at(s, x->size, p, 1) - got, value_at(s, stride, p, NO_VARIABLE));
}

static void random_expressions_keep_their_values(void **state) {
    algebra *a = *state;
    for (uint64_t seed = 0; seed < 5000; seed++) {
        sampler s = sampler_for(a, seed);
        const sample x = expression(&s, 4, seed % 2);
        assert_int_equal(a->error.status, LEHR_OK);
        for (int p = 0; p < POINTS; p++)
            check_point(&s, &x, p);
    }
}

static void equal_polynomials_are_one_handle(void **state) {
    for (uint64_t seed = 0; seed < 500; seed++) {
        sampler s = sampler_for(*state, seed);
        const sample x = expression(&s, 2, false), y = expression(&s, 2, true), z = expression(&s, 1, false);
        const sample xy = combine(&s, MUL, x, y), sum = combine(&s, ADD, y, z);
        assert_true(lehr_same(xy.size, combine(&s, MUL, y, x).size));
        assert_true(lehr_same(combine(&s, MUL, x, sum).size, combine(&s, ADD, combine(&s, MUL, z, x), xy).size));
        assert_true(lehr_same(combine(&s, SUB, sum, y).size, z.size));
        assert_true(lehr_same(combine(&s, MIN, x, z).size, combine(&s, MIN, z, x).size));
        assert_true(!x.is_positive || lehr_same(combine(&s, DIV, xy, x).size, y.size));
    }
}

static void a_merged_index_comes_apart_with_no_division(void **state) {
    algebra *a = *state;
    lehr_sizes *s = &a->sizes;
    const lehr_size row = lehr_sizes_variable(s, 0, a->b, 1), column = lehr_sizes_variable(s, 1, a->t, 2);
    const lehr_size position = lehr_sizes_add(s, lehr_sizes_mul(s, row, a->t), column);
    assert_string_equal(text_of(a, lehr_sizes_div(s, position, a->t)), "i0");
    assert_string_equal(text_of(a, lehr_sizes_div(s, lehr_sizes_add(s, column, lehr_fixed(1)), a->t)), "((i1 + 1)/T)");
}

static void overflow_is_an_error(void **state) {
    algebra *a = *state;
    const lehr_size square = lehr_sizes_mul(&a->sizes, a->b, a->b);
    assert_int_equal(lehr_sizes_evaluate(&a->sizes, square, (int64_t[]){1L << 31, 0}), 1L << 62);
    assert_int_equal(a->error.status, LEHR_OK);
    lehr_sizes_evaluate(&a->sizes, square, (int64_t[]){1L << 32, 0});
    assert_int_equal(a->error.status, LEHR_ERROR_SHAPE);
    assert_contains(a->error.message, "overflows 64 bits");
}

#define algebra_test(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

int main(void) {
    const struct CMUnitTest tests[] = {
        algebra_test(random_expressions_keep_their_values),
        algebra_test(equal_polynomials_are_one_handle),
        algebra_test(a_merged_index_comes_apart_with_no_division),
        algebra_test(overflow_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
