/* What the halves of the generator share: random_graph.c makes sizes, inputs and results, and random_ops.c the ops.
 * No choice may depend on the take, so none looks at a symbol's present value or tells f32 from f64. */
#ifndef LEHR_TESTS_RANDOM_BUILDER_H
#define LEHR_TESTS_RANDOM_BUILDER_H

#include "ir/graph.h"
#include "support/random_graph.h"

enum { MAX_AXES = 5, MAX_SYMBOLS = 1024 };

typedef struct {
    lehr_value value;
    double bound; /* of its magnitude */
    double grain; /* a power of two that divides each element; 0 if it may be rounded */
} item;

#define NO_ITEM ((item){0})

typedef struct {
    item item;
    lehr_tensor *tensor; /* of an input */
    bool is_read;
} entry;

typedef struct {
    lehr_graph *g;
    lehr_arena *arena;
    uint64_t seed;
    take take;
    lehr_random choices;
    random_graph made;
    lehr_dtype real;      /* in this take */
    int64_t max_elements; /* of any value */
    LEHR_LIST(entry) entries;
    LEHR_LIST(lehr_size) symbols;
    int64_t symbol_values[SIZE_SETS][MAX_SYMBOLS];
} builder;

static inline int below(builder *b, int64_t bound) { return (int)lehr_random_below(&b->choices, bound); }
static inline bool one_in(builder *b, int chances) { return below(b, chances) == 0; }

/* These range over all sets of sizes. */
int64_t least(builder *b, lehr_size size);
int64_t most(builder *b, lehr_size size);
int64_t most_elements(builder *b, const lehr_type *type);
bool always_equal(builder *b, lehr_size x, lehr_size y);

/* A number or a symbol, up to `room`. */
lehr_size some_size(builder *b, int64_t room);
/* One by which the type's count of elements may be multiplied. */
lehr_size size_beside(builder *b, const lehr_type *type);

static inline lehr_type type_of(builder *b, item x) { return *lehr_type_of(b->g, x.value); }
static inline bool is_real(builder *b, item x) { return lehr_is_float(lehr_dtype_of(b->g, x.value)); }
static inline bool is_exact(item x) { return x.bound < 0x1p24 * x.grain; }

/* An input that later ops may read again. Floats are at most 2 * scale, a power of two. */
item new_input(builder *b, lehr_type type, double scale);
/* An input of integers in [0, bound). */
lehr_value new_indices(builder *b, lehr_type type, lehr_size bound);
/* An earlier value or a new input of the shape. It is a float just if the type is. */
item item_like(builder *b, lehr_type type);

/* Records one op on x and whatever else it takes. NO_ITEM if the one that it drew does not suit x. */
item apply_some_op(builder *b, item x);
/* Moves the elements of x about, within its shape. */
lehr_value shuffled(builder *b, lehr_value x);

#endif
