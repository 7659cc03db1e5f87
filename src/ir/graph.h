/* The graph: pure SSA. Parameters and other state are inputs, which assignments overwrite at the end of the step.
 *
 * The *gate* is a bool that is true if all of the step's run-time checks (its requirements) pass. Every assignment
 * writes `gate ? new : old`, so a step that fails a check changes nothing. */
#ifndef LEHR_IR_GRAPH_H
#define LEHR_IR_GRAPH_H

#include <lehr/random.h>

#include "ir/op.h"
#include "ir/target.h"

/* Where in the user's model something was recorded. Any part may be missing. */
typedef struct {
    const char *module, *file;
    int line;
    bool backward;
    int checkpoint; /* the number of the one that it lies in; 0 for none */
} lehr_place;

struct lehr_node {
    const lehr_op *op;
    lehr_type type;
    const void *attributes; /* op->attribute_bytes of them, with no padding */
    const lehr_node **in;
    int in_count;
    int id; /* its position in the graph, after all of its operands */
    lehr_value out;
    bool is_number; /* a plain number, which takes the dtype of the array that it is combined with */
    bool is_repeat; /* recomputes an earlier node, so that the earlier result need not be kept */
    lehr_place place;
};

/* Reads the step's input number `slot`. */
extern const lehr_op lehr_op_input;
typedef struct {
    int64_t slot;
} lehr_input_attributes;

typedef struct {
    const lehr_node *input, *value;
} lehr_assignment;

/* A run-time check, from lehr_require. `position` is that of the first failing element, or INT64_MAX if the check
 * passes; `found` is that element. */
typedef struct {
    const lehr_node *subject, *position, *found;
    const char *op, *what, *remedy; /* `op` is NULL for a check of the step as a whole */
    lehr_place place;
    const char *const *names; /* if set, the subject is a vector, and the error names an element by these */
    bool is_secondary;        /* its failure is often caused by another's, so it is reported only if it fails alone */
    bool is_of_any_rank;      /* it fails on all ranks if an earlier requirement fails on any rank */
} lehr_requirement;

typedef struct {
    const char *file;
    int line;
} lehr_source_line;

/* A dynamic size that a recording's inputs have. */
typedef struct {
    lehr_size size;
    const char *name;
    int number;
    int64_t min, max; /* INT64_MAX if it has no limit */
    bool is_marked;   /* by the user, and not by the dynamic mode */
    bool has_varied;  /* for an unmarked size: it has changed between steps */
    bool is_pinned;   /* the step allows it only this value, which is compiled in; set by lehr_pin_symbols */
    lehr_place place; /* of its first input */
} lehr_symbol;

typedef enum {
    LEHR_CONSTRAINT_EQUAL,       /* `op` needs a = b, which holds in this step but cannot be proved in general */
    LEHR_CONSTRAINT_SPECIALISED, /* lehr_size_now gave the user the number b for a */
} lehr_constraint_kind;

typedef struct {
    lehr_constraint_kind kind;
    lehr_size a, b;
    const char *op;
    lehr_place place;
} lehr_constraint;

/* An op needs size >= least. */
typedef struct {
    lehr_size size, least;
} lehr_size_bound;

/* The two inputs that hold the key of a random op. */
typedef struct {
    const lehr_node *word[2];
} lehr_key_inputs;

static inline int32_t lehr_key_word(uint64_t key, int word) { return (int32_t)(uint32_t)(key >> 32 * word); }

enum { LEHR_MAX_RECOMPUTE_LEVEL = 2 };

struct lehr_graph {
    lehr_arena *arena; /* its error is the graph's */
    lehr_sizes *sizes;
    LEHR_LIST(const lehr_node *) nodes;
    LEHR_LIST(const lehr_node *) outputs;
    LEHR_LIST(lehr_assignment) assignments;
    const lehr_node *gate; /* a bool scalar that allows the assignments; NULL if they always happen */
    bool is_whole_step;    /* not a prefix for a graph break, so its collectives are live even if unused */
    int recompute_level;   /* how much of the forward pass is repeated to save memory; 0 for none */
    lehr_tf32 tf32;
    lehr_precision precision;  /* until the autocast pass has written it into the graph */
    uint64_t *transfer_order;  /* if set, the passes store lehr_transfer_order of their result here */
    const lehr_target *target; /* that the passes compile for; NULL in a recording */

    lehr_place place; /* given to new nodes */
    uint32_t stamp;   /* identifies this recording's values; 0 while nothing may be added */
    lehr_map *shared; /* if set, adding a node that exists gives the existing one */

    /* Only while the user's code records. Passes get a copy without these, so none can depend on a symbol's value. */
    lehr_context *context;
    int rank, rank_count;
    lehr_random keys;                 /* one for each random op of this step */
    LEHR_LIST(int64_t) symbol_values; /* by number */
    LEHR_LIST(lehr_symbol) symbols;
    LEHR_LIST(lehr_constraint) constraints; /* each once, with the place that first needed it */
    LEHR_LIST(lehr_size_bound) bounds;
    LEHR_LIST(lehr_key_inputs) key_inputs; /* in the order that they were drawn */
    LEHR_LIST(lehr_requirement) requirements;
    int agreed_requirements; /* how many of them are shared with all ranks; 0 if the step shares none */
    LEHR_LIST(lehr_source_line) outer_lines;
    int custom_gradient_depth; /* how many gradient functions of custom ops are being called */
    struct {
        const lehr_node *loss;
        const bool *reached;
    } gradient_flow;
};

/* Whether nodes can no longer be added: the graph is NULL, has an error, or is not being recorded (which sets one). */
bool lehr_stopped(lehr_graph *g);

/* NULL, with an error, for a value that is missing or stale. */
const lehr_node *lehr_node_of(lehr_graph *g, lehr_value x);
/* For a missing or stale value it gives the type of an f32 scalar, so that a caller need not check before reading. */
const lehr_type *lehr_type_of(lehr_graph *g, lehr_value x);

typedef struct {
    int count;
    const lehr_value *at;
} lehr_operands;

#define LEHR_OPERANDS(...) ((lehr_operands){LEHR_COUNT_OF(lehr_value, __VA_ARGS__), (const lehr_value[]){__VA_ARGS__}})
#define LEHR_NO_OPERANDS ((lehr_operands){0, NULL})

/* Adds a node. The caller has checked the operands and worked out the type. */
lehr_value lehr_emit(lehr_graph *g, const lehr_op *op, lehr_operands in, const lehr_type *type, const void *attributes);
/* Adds a copy of `model`, whose operands are nodes of g already. */
lehr_value lehr_emit_copy(lehr_graph *g, const lehr_node *model);

/* Appends a key that identifies the node: everything except its place. `numbers`, if given, replace the operands'
 * ids. */
typedef LEHR_LIST(int64_t) lehr_words;
void lehr_node_words(lehr_arena *arena, const lehr_node *n, const int *numbers, lehr_words *words);

/* For each node, whether an output, an assignment or the gate needs it. A live collective keeps earlier ones live. */
const bool *lehr_live_nodes(const lehr_graph *g, lehr_arena *arena);

/* " in layer1.conv (model.c:12)", or as much of that as is known. */
const char *lehr_place_text(lehr_arena *arena, const lehr_place *place);

/* Checks every node against its op's rules. A violation is an internal error that names the node and `stage`. */
bool lehr_verify(lehr_graph *g, const char *stage);
/* Prints the live nodes. They are numbered by a walk from the outputs, so the text does not depend on the order in
 * which C evaluated arguments. */
const char *lehr_graph_text(const lehr_graph *g, lehr_arena *arena);

#endif
