#include "backend/cpu/simd/dense.h"

#include <string.h>

#include "backend/cpu/simd/halves.h"

enum { MOST_ROWS = LEHR_TALLEST_DENSE_TILE, MOST_VECTORS = LEHR_REGISTERS / 8 };

typedef struct {
    int rows, vectors;
    lehr_dense_order order;
    bool pairs;
} shape;

typedef lehr_vector tile_sums[MOST_ROWS][MOST_VECTORS];

LEHR_INLINE lehr_vector broadcast(const float *a, const shape s) {
    typedef uint32_t word __attribute__((may_alias));
    typedef uint64_t twos __attribute__((vector_size(sizeof(lehr_vector))));
    if (s.order != LEHR_A_IN_TWOS)
        return (lehr_vector)(*(const word *)a + (lehr_pairs){0});
    uint64_t both;
    memcpy(&both, a, sizeof both);
    return (lehr_vector)(both + (twos){0});
}

/* Left to itself, GCC lets the sums wander from register to register. With one vector, A is an operand in memory. */
LEHR_INLINE lehr_vector multiply_add(lehr_vector a, lehr_vector b, lehr_vector sum, const shape s) {
#if LEHR_MULTIPLIES_PAIRS
    if (s.pairs)
        return lehr_add_pairs(sum, (lehr_pairs)a, (lehr_pairs)b);
#endif
#ifdef __FMA__
    if (s.vectors > 1) {
        __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
        return sum;
    }
#endif
    (void)s;
    return sum + a * b;
}

LEHR_INLINE void add_term(tile_sums sums, const float *a, int64_t row_stride, const float *b, const bool is_first,
                          const shape s) {
    LEHR_UNROLLED
    for (int i = 0; i < s.rows; i++) {
        const lehr_vector factor = broadcast(a + i * row_stride, s);
        LEHR_UNROLLED
        for (int j = 0; j < s.vectors; j++) {
            const lehr_vector other = ((const lehr_vector *)b)[j];
            if (is_first && !s.pairs)
                sums[i][j] = factor * other;
            else if (is_first)
                sums[i][j] = multiply_add(factor, other, (lehr_vector){0}, s);
            else
                sums[i][j] = multiply_add(factor, other, sums[i][j], s);
        }
    }
    __asm__ volatile("" ::: "memory"); /* or later loads are hoisted, and push sums out of their registers */
}

LEHR_INLINE void store_sums(const lehr_dense_product *p, float *c, tile_sums sums, const bool scales,
                            const bool accumulates, const shape s) {
    const int64_t stride = p->c_stride;
    const float factor = scales ? p->factor : 1;
    LEHR_UNROLLED
    for (int i = 0; i < s.rows; i++, c += stride) {
        LEHR_UNROLLED
        for (int j = 0; j < s.vectors; j++) {
            lehr_vector *to = (lehr_vector *)c + j;
            if (accumulates)
                *to += sums[i][j] * factor;
            else
                *to = sums[i][j] * factor;
        }
    }
}

LEHR_INLINE void multiply_tile(const lehr_dense_product *p, int64_t first_row, const shape s) {
    const int64_t row_stride = s.order == LEHR_A_BY_STEPS ? 1 : p->a_stride, b_step = p->b_stride;
    const int64_t a_step = s.order == LEHR_A_BY_STEPS ? p->a_stride : s.order == LEHR_A_IN_TWOS ? 2 : 1;
    const float *a = p->a + first_row * row_stride, *b = p->b, *const last = b + (p->steps - 1) * b_step;
    lehr_prefetch_some(p->ahead);
    tile_sums sums;
    add_term(sums, a, row_stride, b, true, s);
    while (b != last) {
        a += a_step;
        b += b_step;
        LEHR_ONE_POINTER(a);
        add_term(sums, a, row_stride, b, false, s);
    }
    float *c = p->c + first_row * p->c_stride;
    if (p->accumulates)
        store_sums(p, c, sums, true, true, s);
    else if (p->factor != 1)
        store_sums(p, c, sums, true, false, s);
    else
        store_sums(p, c, sums, false, false, s);
}

/* Tall tiles, for as long as they leave a whole number of short ones. */
LEHR_INLINE void multiply_rows(const lehr_dense_product *p, const int vectors, const lehr_dense_order order,
                               const bool pairs) {
    const int tall = vectors == MOST_VECTORS ? 6 : MOST_ROWS;
    int64_t end = p->rows / tall * tall, row = 0;
    end -= end % LEHR_DENSE_ROWS ? tall : 0;
    for (; row < end; row += tall)
        multiply_tile(p, row, (shape){tall, vectors, order, pairs});
    for (; row < p->rows; row += LEHR_DENSE_ROWS)
        multiply_tile(p, row, (shape){LEHR_DENSE_ROWS, vectors, order, pairs});
}

LEHR_INLINE void multiply_in_order(const lehr_dense_product *p, const int vectors, const bool pairs) {
    if (p->order == LEHR_A_BY_ROWS)
        multiply_rows(p, vectors, LEHR_A_BY_ROWS, pairs);
    else if (p->order == LEHR_A_BY_STEPS)
        multiply_rows(p, vectors, LEHR_A_BY_STEPS, pairs);
    else
        multiply_rows(p, vectors, LEHR_A_IN_TWOS, pairs);
}

#define PANEL(vectors)                                                                                                 \
    static __attribute__((noinline)) void multiply_panel_of_##vectors(const lehr_dense_product *p) {                   \
        if (LEHR_MULTIPLIES_PAIRS && p->pairs)                                                                         \
            multiply_in_order(p, vectors, true);                                                                       \
        else                                                                                                           \
            multiply_in_order(p, vectors, false);                                                                      \
    }

PANEL(1)
PANEL(2)
#if LEHR_REGISTERS >= 32
PANEL(3)
PANEL(4)
static void (*const multiply_panel[])(const lehr_dense_product *) = {multiply_panel_of_1, multiply_panel_of_2,
                                                                     multiply_panel_of_3, multiply_panel_of_4};
#else
static void (*const multiply_panel[])(const lehr_dense_product *) = {multiply_panel_of_1, multiply_panel_of_2};
#endif

void LEHR_FOR_ISA(lehr_multiply_dense)(const lehr_dense_product *p) {
    if (p->vectors <= MOST_VECTORS) {
        if (p->vectors > 0)
            multiply_panel[p->vectors - 1](p);
        return;
    }
    lehr_dense_product panel = *p;
    for (int64_t left = p->vectors; left > 0; left -= panel.vectors) {
        /* A last panel of one vector would be slow, so the last two share what is left. */
        panel.vectors = left == MOST_VECTORS + 1 ? left - left / 2 : lehr_min(left, MOST_VECTORS);
        multiply_panel[panel.vectors - 1](&panel);
        panel.b += panel.vectors * LEHR_LANES;
        panel.c += panel.vectors * LEHR_LANES;
    }
}
