#include "ir/size.h"

#include <string.h>
#include <xxhash.h>

#include "base/integers.h"

enum { MAX_TERMS = 128 };

/* A polynomial being built, with its terms in order. */
typedef struct {
    lehr_sizes *sizes;
    int count;
    lehr_term term[MAX_TERMS];
} sum;

lehr_sizes lehr_sizes_in(lehr_arena *arena) {
    const lehr_map empty = {.arena = arena};
    return (lehr_sizes){.arena = arena, .atom_map = empty, .polynomial_map = empty, .symbol_map = empty};
}

static int64_t refuse(const lehr_sizes *s, const char *why) {
    lehr_error_set(s->arena->error, LEHR_ERROR_SHAPE, "a size %s; check the shapes that it is computed from", why);
    return 0;
}

static int64_t plus(const lehr_sizes *s, int64_t a, int64_t b) {
    int64_t result;
    return __builtin_add_overflow(a, b, &result) || result < LEHR_LOWEST_FIXED ? refuse(s, "overflows 64 bits")
                                                                               : result;
}

static int64_t times(const lehr_sizes *s, int64_t a, int64_t b) {
    int64_t result;
    return __builtin_mul_overflow(a, b, &result) || result < LEHR_LOWEST_FIXED ? refuse(s, "overflows 64 bits")
                                                                               : result;
}

const lehr_polynomial *lehr_polynomial_of(const lehr_sizes *s, lehr_size x) {
    static const lehr_polynomial zero = {0};
    if (lehr_is_fixed(x))
        return NULL;
    if (x.code - INT64_MIN < s->polynomials.count)
        return s->polynomials.at[x.code - INT64_MIN];
    refuse(s, "is far below zero, or belongs to another context");
    return &zero;
}

const lehr_atom *lehr_atom_of(const lehr_sizes *s, lehr_size x) {
    const lehr_polynomial *p = lehr_polynomial_of(s, x);
    return p && p->count == 1 && p->term[0].coefficient == 1 && p->term[0].degree == 1 ? p->term[0].factor[0] : NULL;
}

lehr_loops lehr_sizes_loops(const lehr_sizes *s, lehr_size x) {
    return lehr_is_fixed(x) ? 0 : lehr_polynomial_of(s, x)->loops;
}

static uint64_t hash_of(const lehr_sizes *s, lehr_size x) {
    return lehr_is_fixed(x) ? (uint64_t)x.code : lehr_polynomial_of(s, x)->hash;
}

static uint64_t mix(uint64_t hash, uint64_t word) { return XXH3_64bits_withSeed(&word, sizeof word, hash); }

/* Terms */

/* Orders terms by degree, then factor by factor. Multiplication preserves this order, so long division terminates. */
static int compare_terms(const lehr_term *a, const lehr_term *b) {
    if (a->degree != b->degree)
        return a->degree > b->degree ? -1 : 1;
    for (int i = 0; i < a->degree; i++)
        if (a->factor[i] != b->factor[i])
            return a->factor[i]->hash < b->factor[i]->hash ? -1 : 1;
    return 0;
}

static lehr_term multiply_terms(const lehr_sizes *s, const lehr_term *a, const lehr_term *b) {
    if (a->degree + b->degree > LEHR_MAX_DEGREE)
        return (lehr_term){.coefficient = refuse(s, "has too many dynamic factors")};
    lehr_term product = {.coefficient = times(s, a->coefficient, b->coefficient)};
    for (int i = 0, j = 0; i < a->degree || j < b->degree;) {
        const bool from_a = j == b->degree || (i < a->degree && a->factor[i]->hash <= b->factor[j]->hash);
        product.factor[product.degree++] = from_a ? a->factor[i++] : b->factor[j++];
    }
    return product;
}

/* False unless b divides a exactly. */
static bool divide_terms(const lehr_term *a, const lehr_term *b, lehr_term *quotient) {
    *quotient = (lehr_term){.coefficient = a->coefficient / b->coefficient};
    int matched = 0;
    for (int i = 0; i < a->degree; i++) {
        if (matched < b->degree && a->factor[i] == b->factor[matched])
            matched++;
        else
            quotient->factor[quotient->degree++] = a->factor[i];
    }
    return matched == b->degree && a->coefficient % b->coefficient == 0;
}

/* Sums */

static void start_sum(sum *total, lehr_sizes *s) {
    total->sizes = s;
    total->count = 0;
}

static void add_term(sum *total, const lehr_term *term) {
    if (term->coefficient == 0)
        return;
    int place = 0;
    while (place < total->count && compare_terms(&total->term[place], term) < 0)
        place++;
    lehr_term *at = &total->term[place];
    const size_t after = (size_t)(total->count - place);
    if (after && compare_terms(at, term) == 0) {
        at->coefficient = plus(total->sizes, at->coefficient, term->coefficient);
        if (at->coefficient == 0) {
            memmove(at, at + 1, (after - 1) * sizeof *at);
            total->count--;
        }
    } else if (total->count == MAX_TERMS) {
        refuse(total->sizes, "has too many terms");
    } else {
        memmove(at + 1, at, after * sizeof *at);
        *at = *term;
        total->count++;
    }
}

static void add_multiple(sum *total, lehr_size x, const lehr_term *factor) {
    const lehr_polynomial *p = lehr_polynomial_of(total->sizes, x);
    const lehr_term fixed = {.coefficient = x.code};
    for (int i = 0; i < (p ? p->count : 1); i++) {
        const lehr_term product = multiply_terms(total->sizes, p ? &p->term[i] : &fixed, factor);
        add_term(total, &product);
    }
}

static lehr_polynomial *store_sum(const sum *total) {
    lehr_sizes *s = total->sizes;
    const size_t bytes = (size_t)total->count * sizeof(lehr_term);
    lehr_polynomial *p = lehr_arena_alloc(s->arena, sizeof *p + bytes, 1);
    if (!p || !LEHR_PUSH(s->arena, s->polynomials, p))
        return NULL;
    p->handle.code = INT64_MIN + s->polynomials.count - 1;
    p->count = total->count;
    memcpy(p->term, total->term, bytes);
    for (const lehr_term *term = p->term; term < p->term + p->count; term++) {
        p->hash = mix(p->hash, (uint64_t)term->coefficient);
        for (int i = 0; i < term->degree; i++) {
            p->hash = mix(p->hash, term->factor[i]->hash);
            p->loops |= term->factor[i]->loops;
        }
    }
    return p;
}

static lehr_size finish_sum(const sum *total) {
    if (total->count == 0)
        return lehr_fixed(0);
    if (total->term[0].degree == 0)
        return lehr_fixed(total->term[0].coefficient);
    void **slot = lehr_map_slot(&total->sizes->polynomial_map, total->term, (size_t)total->count * sizeof(lehr_term));
    if (slot && !*slot)
        *slot = store_sum(total);
    return slot && *slot ? ((const lehr_polynomial *)*slot)->handle : lehr_fixed(0);
}

static lehr_size add_scaled(lehr_sizes *s, lehr_size a, lehr_size b, int64_t scale) {
    if (lehr_is_fixed(a) && lehr_is_fixed(b))
        return lehr_fixed(plus(s, a.code, times(s, b.code, scale)));
    sum total;
    start_sum(&total, s);
    add_multiple(&total, a, &(lehr_term){.coefficient = 1});
    add_multiple(&total, b, &(lehr_term){.coefficient = scale});
    return finish_sum(&total);
}

lehr_size lehr_sizes_add(lehr_sizes *s, lehr_size a, lehr_size b) { return add_scaled(s, a, b, 1); }
lehr_size lehr_sizes_sub(lehr_sizes *s, lehr_size a, lehr_size b) { return add_scaled(s, a, b, -1); }

lehr_size lehr_sizes_mul(lehr_sizes *s, lehr_size a, lehr_size b) {
    const lehr_polynomial *p = lehr_polynomial_of(s, b);
    if (!p)
        return add_scaled(s, lehr_fixed(0), a, b.code);
    sum total;
    start_sum(&total, s);
    for (int i = 0; i < p->count; i++)
        add_multiple(&total, a, &p->term[i]);
    return finish_sum(&total);
}

lehr_size lehr_sizes_product(lehr_sizes *s, const lehr_size *factors, int count) {
    lehr_size product = lehr_fixed(1);
    for (int i = 0; i < count; i++)
        product = lehr_sizes_mul(s, product, factors[i]);
    return product;
}

/* Atoms */

static lehr_size size_of_atom(lehr_sizes *s, const lehr_atom *atom) {
    sum total;
    start_sum(&total, s);
    if (atom)
        add_term(&total, &(lehr_term){.coefficient = 1, .degree = 1, .factor = {atom}});
    return finish_sum(&total);
}

static lehr_size intern_atom(lehr_sizes *s, lehr_atom atom) {
    const int64_t key[] = {atom.kind, atom.number, atom.loops, atom.a.code, atom.b.code};
    void **slot = lehr_map_slot(&s->atom_map, key, sizeof key);
    if (slot && !*slot) {
        atom.hash = mix(mix(XXH3_64bits(key, 3 * sizeof *key), hash_of(s, atom.a)), hash_of(s, atom.b));
        *slot = lehr_arena_copy(s->arena, &atom, sizeof atom);
    }
    return size_of_atom(s, slot ? *slot : NULL);
}

static lehr_size binary_atom(lehr_sizes *s, lehr_atom_kind kind, lehr_size a, lehr_size b, bool nonnegative) {
    const lehr_loops loops = lehr_sizes_loops(s, a) | lehr_sizes_loops(s, b);
    return intern_atom(s, (lehr_atom){.kind = kind, .a = a, .b = b, .loops = loops, .nonnegative = nonnegative});
}

lehr_size lehr_sizes_symbol(lehr_sizes *s, const char *name) {
    void **slot = lehr_map_slot(&s->symbol_map, name, strlen(name));
    if (slot && !*slot) {
        const lehr_atom atom = {.kind = LEHR_ATOM_SYMBOL,
                                .number = s->symbol_count++,
                                .name = lehr_arena_string(s->arena, name),
                                .nonnegative = true,
                                .hash = XXH3_64bits(name, strlen(name))};
        *slot = atom.name ? lehr_arena_copy(s->arena, &atom, sizeof atom) : NULL;
    }
    return size_of_atom(s, slot ? *slot : NULL);
}

lehr_size lehr_sizes_variable(lehr_sizes *s, int number, lehr_size extent, lehr_loops loops) {
    if (lehr_is(extent, 1))
        return lehr_fixed(0);
    return intern_atom(
        s, (lehr_atom){.kind = LEHR_ATOM_VARIABLE, .number = number, .a = extent, .loops = loops, .nonnegative = true});
}

/* Bounds */

bool lehr_sizes_nonnegative(const lehr_sizes *s, lehr_size x) {
    const lehr_polynomial *p = lehr_polynomial_of(s, x);
    if (!p)
        return x.code >= 0;
    for (const lehr_term *term = p->term; term < p->term + p->count; term++) {
        if (term->coefficient < 0)
            return false;
        for (int i = 0; i < term->degree; i++)
            if (!term->factor[i]->nonnegative)
                return false;
    }
    return true;
}

/* An upper bound of a provably nonnegative x, with its variables at their largest. */
static lehr_size largest(lehr_sizes *s, lehr_size x) {
    const lehr_polynomial *p = lehr_polynomial_of(s, x);
    if (!p || !p->loops)
        return x;
    lehr_size bound = lehr_fixed(0);
    for (const lehr_term *term = p->term; term < p->term + p->count; term++) {
        lehr_size product = lehr_fixed(term->coefficient);
        for (int i = 0; i < term->degree; i++) {
            const lehr_atom *atom = term->factor[i];
            const lehr_size factor = atom->kind == LEHR_ATOM_VARIABLE ? lehr_sizes_sub(s, atom->a, lehr_fixed(1))
                                     : atom->kind == LEHR_ATOM_DIV    ? lehr_sizes_div(s, largest(s, atom->a), atom->b)
                                                                      : size_of_atom(s, atom);
            product = lehr_sizes_mul(s, product, factor);
        }
        bound = lehr_sizes_add(s, bound, product);
    }
    return bound;
}

static bool provably_ordered(lehr_sizes *s, lehr_size low, lehr_size high) {
    return lehr_sizes_nonnegative(s, lehr_sizes_sub(s, high, low));
}

static lehr_size extreme(lehr_sizes *s, lehr_atom_kind kind, lehr_size a, lehr_size b) {
    const bool is_min = kind == LEHR_ATOM_MIN;
    if (provably_ordered(s, a, b))
        return is_min ? a : b;
    if (provably_ordered(s, b, a))
        return is_min ? b : a;
    const int nonnegative = lehr_sizes_nonnegative(s, a) + lehr_sizes_nonnegative(s, b);
    const bool in_order = hash_of(s, a) < hash_of(s, b);
    return binary_atom(s, kind, in_order ? a : b, in_order ? b : a, nonnegative >= (is_min ? 2 : 1));
}

lehr_size lehr_sizes_min(lehr_sizes *s, lehr_size a, lehr_size b) { return extreme(s, LEHR_ATOM_MIN, a, b); }
lehr_size lehr_sizes_max(lehr_sizes *s, lehr_size a, lehr_size b) { return extreme(s, LEHR_ATOM_MAX, a, b); }

/* Division */

/* Writes a as quotient * b + remainder, moving into the quotient all that b divides exactly. */
static lehr_size long_division(lehr_sizes *s, lehr_size a, lehr_size b, lehr_size *remainder) {
    const lehr_polynomial *divisor = lehr_polynomial_of(s, b);
    const lehr_term leading = divisor && divisor->count ? divisor->term[0] : (lehr_term){.coefficient = b.code};
    sum quotient, rest;
    start_sum(&quotient, s);
    start_sum(&rest, s);
    add_multiple(&rest, a, &(lehr_term){.coefficient = 1});
    for (int i = 0; i < rest.count && s->arena->error->status == LEHR_OK;) {
        lehr_term part;
        if (rest.term[i].degree == 0 && !divisor)
            part = (lehr_term){.coefficient = lehr_floor_div(rest.term[i].coefficient, b.code)};
        else if (!divide_terms(&rest.term[i], &leading, &part))
            part.coefficient = 0;
        if (part.coefficient == 0) {
            i++;
            continue;
        }
        add_term(&quotient, &part);
        part.coefficient = -part.coefficient;
        add_multiple(&rest, b, &part); /* changes only terms from i on */
    }
    *remainder = finish_sum(&rest);
    return finish_sum(&quotient);
}

lehr_size lehr_sizes_div(lehr_sizes *s, lehr_size a, lehr_size b) {
    if (lehr_at_most(b, 0))
        return lehr_fixed(0);
    if (lehr_is_fixed(a) && lehr_is_fixed(b))
        return lehr_fixed(lehr_floor_div(a.code, b.code));
    lehr_size rest;
    const lehr_size quotient = long_division(s, a, b, &rest);
    const bool nonnegative = lehr_sizes_nonnegative(s, rest);
    if (lehr_is(rest, 0) || (nonnegative && provably_ordered(s, largest(s, rest), lehr_sizes_sub(s, b, lehr_fixed(1)))))
        return quotient;
    const lehr_atom *inner = lehr_atom_of(s, rest);
    if (inner && inner->kind == LEHR_ATOM_DIV)
        return lehr_sizes_add(s, quotient, lehr_sizes_div(s, inner->a, lehr_sizes_mul(s, inner->b, b)));
    return lehr_sizes_add(s, quotient, binary_atom(s, LEHR_ATOM_DIV, rest, b, nonnegative));
}

/* Queries */

bool lehr_sizes_stride(lehr_sizes *s, lehr_size x, lehr_loops loop, lehr_size *stride) {
    const lehr_polynomial *p = lehr_polynomial_of(s, x);
    sum total;
    start_sum(&total, s);
    for (int t = 0; p && t < p->count; t++) {
        lehr_term rest = {.coefficient = p->term[t].coefficient};
        int counters = 0;
        for (int i = 0; i < p->term[t].degree; i++) {
            const lehr_atom *atom = p->term[t].factor[i];
            if (!(atom->loops & loop))
                rest.factor[rest.degree++] = atom;
            else if (atom->kind != LEHR_ATOM_VARIABLE || atom->number != __builtin_ctz(loop) || counters++)
                return false;
        }
        if (counters)
            add_term(&total, &rest);
    }
    *stride = finish_sum(&total);
    return true;
}

static bool atom_mentions(const lehr_sizes *s, const lehr_atom *atom, int symbol) {
    if (atom->kind == LEHR_ATOM_SYMBOL)
        return atom->number == symbol;
    return lehr_sizes_mention(s, atom->a, symbol) || lehr_sizes_mention(s, atom->b, symbol);
}

bool lehr_sizes_mention(const lehr_sizes *s, lehr_size x, int symbol) {
    const lehr_polynomial *p = lehr_polynomial_of(s, x);
    for (int t = 0; p && t < p->count; t++)
        for (int i = 0; i < p->term[t].degree; i++)
            if (atom_mentions(s, p->term[t].factor[i], symbol))
                return true;
    return false;
}

static int64_t evaluate_atom(const lehr_sizes *s, const lehr_atom *atom, const int64_t *symbols) {
    if (atom->kind == LEHR_ATOM_SYMBOL)
        return symbols[atom->number] >= 0 ? symbols[atom->number] : refuse(s, "comes from an earlier step's input");
    const int64_t a = lehr_sizes_evaluate(s, atom->a, symbols), b = lehr_sizes_evaluate(s, atom->b, symbols);
    if (atom->kind == LEHR_ATOM_DIV)
        return b > 0 ? lehr_floor_div(a, b) : 0;
    return atom->kind == LEHR_ATOM_MIN ? lehr_min(a, b) : lehr_max(a, b);
}

int64_t lehr_sizes_evaluate(const lehr_sizes *s, lehr_size x, const int64_t *symbols) {
    const lehr_polynomial *p = lehr_polynomial_of(s, x);
    if (!p)
        return x.code;
    int64_t total = 0;
    for (const lehr_term *term = p->term; term < p->term + p->count; term++) {
        int64_t product = term->coefficient;
        for (int i = 0; i < term->degree; i++)
            product = times(s, product, evaluate_atom(s, term->factor[i], symbols));
        total = plus(s, total, product);
    }
    return total;
}

static lehr_size substitute_atom(lehr_sizes *s, const lehr_atom *atom, const int64_t *symbols) {
    if (atom->kind == LEHR_ATOM_SYMBOL)
        return symbols[atom->number] >= 0 ? lehr_fixed(symbols[atom->number]) : size_of_atom(s, atom);
    const lehr_size a = lehr_sizes_substitute(s, atom->a, symbols), b = lehr_sizes_substitute(s, atom->b, symbols);
    if (lehr_same(a, atom->a) && lehr_same(b, atom->b))
        return size_of_atom(s, atom);
    return atom->kind == LEHR_ATOM_DIV ? lehr_sizes_div(s, a, b) : extreme(s, atom->kind, a, b);
}

lehr_size lehr_sizes_substitute(lehr_sizes *s, lehr_size x, const int64_t *symbols) {
    const lehr_polynomial *p = lehr_polynomial_of(s, x);
    if (!p)
        return x;
    lehr_size total = lehr_fixed(0);
    for (const lehr_term *term = p->term; term < p->term + p->count; term++) {
        lehr_size product = lehr_fixed(term->coefficient);
        for (int i = 0; i < term->degree; i++)
            product = lehr_sizes_mul(s, product, substitute_atom(s, term->factor[i], symbols));
        total = lehr_sizes_add(s, total, product);
    }
    return total;
}
