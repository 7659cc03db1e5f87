/* Integer expressions in a canonical form: the sizes of axes, and the indices of kernels.
 *
 * An expression is a polynomial whose factors are atoms. Polynomials are interned, so two lehr_size handles are equal
 * exactly when their expressions are, and B*T is T*B. There is no remainder: x % d is x - d*(x/d), so an index that was
 * split by div and mod simplifies back to the original when its parts are added up. */
#ifndef LEHR_IR_SIZE_H
#define LEHR_IR_SIZE_H

#include <lehr/graph.h>

#include "base/map.h"
#include "base/text.h"

typedef enum {
    LEHR_ATOM_SYMBOL,   /* a dynamic size, >= 0 */
    LEHR_ATOM_VARIABLE, /* a kernel's index, in [0, a) */
    LEHR_ATOM_DIV,      /* a / b rounded down, for b > 0; 0 for b = 0 */
    LEHR_ATOM_MIN,
    LEHR_ATOM_MAX,
} lehr_atom_kind;

/* A set of a kernel's loops, one bit each. */
typedef uint32_t lehr_loops;

typedef struct {
    lehr_atom_kind kind;
    int number; /* of a symbol or a variable */
    lehr_size a, b;
    const char *name; /* of a symbol */
    lehr_loops loops; /* those that it varies with */
    bool nonnegative;
    uint64_t hash; /* of its structure only, so that the order of terms does not depend on creation order */
} lehr_atom;

enum { LEHR_MAX_DEGREE = LEHR_MAX_RANK + 2 };

typedef struct {
    int64_t coefficient, degree;
    const lehr_atom *factor[LEHR_MAX_DEGREE];
} lehr_term;

typedef struct {
    lehr_size handle;
    lehr_loops loops;
    uint64_t hash;
    int count;
    lehr_term term[]; /* the highest degree first */
} lehr_polynomial;

/* Owns the expressions. Overflow and lack of memory set the arena's error and give the size 0. */
typedef struct {
    lehr_arena *arena;
    lehr_map atom_map, polynomial_map, symbol_map;
    LEHR_LIST(const lehr_polynomial *) polynomials;
    int symbol_count;
} lehr_sizes;

lehr_sizes lehr_sizes_in(lehr_arena *arena);

/* A code from this value up is a fixed size. Lower codes index the interned polynomials. */
#define LEHR_LOWEST_FIXED (INT64_MIN / 2)
static inline bool lehr_is_fixed(lehr_size x) { return x.code >= LEHR_LOWEST_FIXED; }
static inline bool lehr_same(lehr_size a, lehr_size b) { return a.code == b.code; }
static inline bool lehr_is(lehr_size x, int64_t number) { return x.code == number; }
/* True only for a fixed size. */
static inline bool lehr_at_most(lehr_size x, int64_t limit) { return lehr_is_fixed(x) && x.code <= limit; }

/* NULL for a fixed size. */
const lehr_polynomial *lehr_polynomial_of(const lehr_sizes *s, lehr_size x);
/* The atom, if x is nothing more than one. */
const lehr_atom *lehr_atom_of(const lehr_sizes *s, lehr_size x);

/* Symbols are numbered from 0 as their names first appear. */
lehr_size lehr_sizes_symbol(lehr_sizes *s, const char *name);
lehr_size lehr_sizes_variable(lehr_sizes *s, int number, lehr_size extent, lehr_loops loops);
lehr_size lehr_sizes_add(lehr_sizes *s, lehr_size a, lehr_size b);
lehr_size lehr_sizes_sub(lehr_sizes *s, lehr_size a, lehr_size b);
lehr_size lehr_sizes_mul(lehr_sizes *s, lehr_size a, lehr_size b);
lehr_size lehr_sizes_div(lehr_sizes *s, lehr_size a, lehr_size b);
lehr_size lehr_sizes_min(lehr_sizes *s, lehr_size a, lehr_size b);
lehr_size lehr_sizes_max(lehr_sizes *s, lehr_size a, lehr_size b);
lehr_size lehr_sizes_product(lehr_sizes *s, const lehr_size *factors, int count);

/* Whether x >= 0 can be proved. */
bool lehr_sizes_nonnegative(const lehr_sizes *s, lehr_size x);
lehr_loops lehr_sizes_loops(const lehr_sizes *s, lehr_size x);
/* Whether x is computed from the symbol of that number. */
bool lehr_sizes_mention(const lehr_sizes *s, lehr_size x, int symbol);
/* Finds the step by which x grows when the counter of `loop` (one bit) grows by one; false if that is not constant. */
bool lehr_sizes_stride(lehr_sizes *s, lehr_size x, lehr_loops loop, lehr_size *stride);

/* x has no variables, and `symbols` holds the value of each symbol by its number, or -1 if it has none. */
int64_t lehr_sizes_evaluate(const lehr_sizes *s, lehr_size x, const int64_t *symbols);

/* x, which has no variables, with a number for each symbol that has a value in `symbols`. */
lehr_size lehr_sizes_substitute(lehr_sizes *s, lehr_size x, const int64_t *symbols);

/* Writes x as a sum of products, in C's syntax. */
typedef void lehr_atom_writer(lehr_text *text, const lehr_atom *atom, void *user);
void lehr_sizes_write_with(lehr_text *text, const lehr_sizes *s, lehr_size x, lehr_atom_writer *write, void *user);
/* The same for messages: "2*B + (T + 1)/2". */
void lehr_sizes_write(lehr_text *text, const lehr_sizes *s, lehr_size x);
const char *lehr_sizes_text(lehr_arena *arena, const lehr_sizes *s, lehr_size x);

#endif
