#include <inttypes.h>
#include <math.h>

#include "base/integers.h"
#include "runtime/tensor.h"
#include "support/random_builder.h"

/* Elements of a value. A task takes 16384. */
enum { SMALL = 3000, LARGE = 100000 };

/* Sizes */

static int64_t size_in(builder *b, int set, lehr_size size) {
    return lehr_sizes_evaluate(b->g->sizes, size, b->symbol_values[set]);
}

int64_t most(builder *b, lehr_size size) {
    int64_t found = INT64_MIN;
    for (int set = 0; set < SIZE_SETS; set++)
        found = lehr_max(found, size_in(b, set, size));
    return found;
}

int64_t least(builder *b, lehr_size size) { return -most(b, lehr_size_sub(b->g, lehr_fixed(0), size)); }
int64_t most_elements(builder *b, const lehr_type *type) { return most(b, lehr_element_count(b->g->sizes, type)); }

bool always_equal(builder *b, lehr_size x, lehr_size y) {
    const lehr_size difference = lehr_size_sub(b->g, x, y);
    return lehr_is_fixed(x) == lehr_is_fixed(y) && least(b, difference) == 0 && most(b, difference) == 0;
}

/* Both sides of the limits of vectors, tiles, slots, blocks and tasks. */
static int64_t some_number(builder *b, int64_t room) {
    static const int64_t sizes[] = {1,   2,   3,   3,   4,   5,    6,    7,    8,    9,     12,   15,
                                    16,  17,  24,  25,  31,  32,   33,   48,   64,   65,    100,  128,
                                    129, 256, 257, 400, 513, 1030, 2048, 2100, 4200, 16400, 40000};
    int fitting = 1;
    while (fitting < LEHR_LENGTH(sizes) && sizes[fitting] <= room)
        fitting++;
    const bool fills_room = b->max_elements == LARGE && one_in(b, 2);
    return sizes[fitting - 1 - below(b, fills_room ? lehr_min(fitting, 3) : fitting)];
}

static void mark_dynamic(builder *b, lehr_tensor *tensor, int axis, const int64_t *values) {
    const char *name = lehr_format(b->arena, "S%" PRIu64 "_%d_%d", b->seed, b->made.tensors.count, axis);
    lehr_mark_dynamic(tensor, axis, name);
    const int number = lehr_atom_of(b->g->sizes, lehr_sizes_symbol(b->g->sizes, name))->number;
    assert_in_range(number, 0, MAX_SYMBOLS - 1);
    for (int set = 0; set < SIZE_SETS; set++)
        b->symbol_values[set][number] = values[set];
}

static lehr_tensor *keep_tensor(builder *b, lehr_dtype dtype, lehr_ints shape) {
    lehr_tensor *tensor = lehr_tensor_create(lehr_graph_context(b->g), dtype, shape);
    assert_non_null(tensor);
    tensor->is_state = true; /* so that an unmarked axis stays fixed, whatever graphs came before */
    LEHR_PUSH(b->arena, b->made.tensors, tensor);
    return tensor;
}

static lehr_size new_symbol(builder *b, int64_t room) {
    int64_t values[SIZE_SETS];
    for (int set = 0; set < SIZE_SETS; set++)
        values[set] = set == SIZE_SETS - 1 && !one_in(b, 3) ? below(b, 2) : some_number(b, room);
    lehr_tensor *tensor = keep_tensor(b, LEHR_U8, LEHR_INTS(values[b->take.size_set]));
    mark_dynamic(b, tensor, 0, values);
    const lehr_size symbol = lehr_size_of(b->g, lehr_input(b->g, tensor), 0);
    LEHR_PUSH(b->arena, b->symbols, symbol);
    return symbol;
}

lehr_size some_size(builder *b, int64_t room) {
    if (!b->made.is_dynamic || one_in(b, 2))
        return lehr_fixed(one_in(b, 100) ? 0 : some_number(b, room));
    const int known = below(b, b->symbols.count + 2);
    return known < b->symbols.count && most(b, b->symbols.at[known]) <= room ? b->symbols.at[known]
                                                                             : new_symbol(b, room);
}

static int64_t room_beside(builder *b, const lehr_type *type) {
    int64_t room = b->max_elements;
    for (int axis = 0; axis < type->rank; axis++)
        room /= lehr_max(most(b, type->size[axis]), 1);
    return room;
}

lehr_size size_beside(builder *b, const lehr_type *type) { return some_size(b, room_beside(b, type)); }

/* Inputs */

/* An axis whose size is an expression gets a symbol of its own, which the recorder finds equal to it. */
static lehr_tensor *new_tensor(builder *b, const lehr_type *type) {
    int64_t shape[LEHR_MAX_RANK], values[SIZE_SETS];
    for (int axis = 0; axis < type->rank; axis++)
        shape[axis] = size_in(b, b->take.size_set, type->size[axis]);
    lehr_tensor *tensor = keep_tensor(b, type->dtype, (lehr_ints){type->rank, shape});
    for (int axis = 0; axis < type->rank; axis++) {
        const lehr_atom *atom = lehr_atom_of(b->g->sizes, type->size[axis]);
        for (int set = 0; set < SIZE_SETS; set++)
            values[set] = size_in(b, set, type->size[axis]);
        if (atom && atom->kind == LEHR_ATOM_SYMBOL)
            lehr_mark_dynamic(tensor, axis, atom->name);
        else if (!lehr_is_fixed(type->size[axis]))
            mark_dynamic(b, tensor, axis, values);
    }
    return tensor;
}

/* With multiples of `step`, from `first` of them on. */
static void fill(lehr_tensor *tensor, lehr_random random, int64_t first, int64_t choices, double step) {
    const int64_t count = lehr_tensor_count(tensor);
    for (int64_t i = 0; i < count; i++)
        lehr_tensor_set(tensor, i, (double)(first + lehr_random_below(&random, choices)) * step);
}

static lehr_random data_stream(const builder *b) {
    return (lehr_random){.seed = b->seed, .stream = (uint64_t)b->made.tensors.count};
}

static entry new_entry(builder *b, lehr_type type, double scale) {
    enum { STEPS = 8 };
    const double grain = lehr_is_float(type.dtype) ? scale / 4 : 1;
    const int64_t first = type.dtype == LEHR_U8 || type.dtype == LEHR_BOOL ? 0 : -STEPS;
    const int64_t last = type.dtype == LEHR_BOOL ? 1 : type.dtype == LEHR_U8 ? UINT8_MAX : STEPS;
    lehr_tensor *tensor = new_tensor(b, &type);
    fill(tensor, data_stream(b), first, last - first + 1, grain);
    return (entry){{lehr_input(b->g, tensor), (double)last * grain, grain}, tensor, true};
}

item new_input(builder *b, lehr_type type, double scale) {
    const entry input = new_entry(b, type, scale);
    LEHR_PUSH(b->arena, b->entries, input);
    return input.item;
}

lehr_value new_indices(builder *b, lehr_type type, lehr_size bound) {
    type.dtype = one_in(b, 4) ? LEHR_I32 : LEHR_I64;
    lehr_tensor *tensor = new_tensor(b, &type);
    fill(tensor, data_stream(b), 0, size_in(b, b->take.size_set, bound), 1);
    return lehr_input(b->g, tensor);
}

/* Each element errs by itself, and all err together too, as they do when a mean that they share is rounded. */
static lehr_value jittered(builder *b, lehr_value x) {
    lehr_graph *g = b->g;
    if (b->take.precision != JITTERED_F32 || !lehr_is_float(lehr_dtype_of(g, x)))
        return x;
    const lehr_value phase = lehr_number(g, 0.37 * b->take.jitter_seed + x.node);
    const lehr_value count = lehr_arange(g, lehr_element_count(g->sizes, lehr_type_of(g, x)), LEHR_F64);
    const lehr_value shifted = lehr_add(g, count, phase);
    const lehr_value own = lehr_reshape(g, lehr_sin(g, lehr_mul(g, shifted, shifted)), lehr_shape_of(g, x));
    const lehr_value shared = lehr_mul(g, lehr_abs(g, lehr_detach(g, x)), lehr_cos(g, phase));
    const lehr_value error = lehr_mul(g, lehr_add(g, lehr_mul(g, x, own), shared), lehr_constant(g, 0x1p-22));
    return lehr_add(g, x, lehr_cast(g, error, lehr_dtype_of(g, x)));
}

/* Choosing values */

static item read_entry(entry *e) {
    e->is_read = true;
    return e->item;
}

static entry *some_entry(builder *b) {
    const int count = b->entries.count;
    return &b->entries.at[one_in(b, 3) ? below(b, count) : count - 1];
}

static bool is_like(builder *b, item x, const lehr_type *wanted) {
    const lehr_type type = type_of(b, x);
    bool fits = type.rank == wanted->rank && lehr_is_float(type.dtype) == lehr_is_float(wanted->dtype);
    for (int axis = 0; fits && axis < type.rank; axis++)
        fits = always_equal(b, type.size[axis], wanted->size[axis]);
    return fits;
}

item item_like(builder *b, lehr_type type) {
    for (int tries = 0; tries < 3; tries++) {
        entry *e = &b->entries.at[below(b, b->entries.count)];
        if (is_like(b, e->item, &type))
            return read_entry(e);
    }
    return new_input(b, type, 1);
}

/* The graph */

static void add_first_input(builder *b) {
    static const int ranks[] = {0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5};
    const int rank = ranks[below(b, LEHR_LENGTH(ranks))];
    lehr_type type = {.dtype = one_in(b, 8) ? (lehr_dtype)(LEHR_I64 + below(b, 4)) : b->real};
    for (int axis = 0; axis < rank; axis++) {
        const double share = pow((double)room_beside(b, &type), fmin(1, 1.5 / (rank - axis)));
        lehr_append_axis(&type, some_size(b, (int64_t)share));
        const int other = below(b, axis + 1);
        const lehr_size last = type.size[axis];
        type.size[axis] = type.size[other];
        type.size[other] = last;
    }
    new_input(b, type, 1);
}

static bool add_op(builder *b) {
    const int source = (int)(some_entry(b) - b->entries.at), known = b->entries.count;
    item y = apply_some_op(b, b->entries.at[source].item);
    const lehr_type type = lehr_has_value(y.value) ? type_of(b, y) : (lehr_type){0};
    if (!lehr_has_value(y.value) || y.bound > 1e9 || type.rank > MAX_AXES ||
        most_elements(b, &type) > b->max_elements) {
        b->entries.count = known;
        return false;
    }
    if (type.dtype == LEHR_U8 || type.dtype == LEHR_BOOL)
        y = (item){y.value, type.dtype == LEHR_U8 ? UINT8_MAX : 1, 1};
    if (!is_exact(y))
        y = (item){jittered(b, y.value), y.bound, 0};
    b->entries.at[source].is_read = true;
    LEHR_PUSH(b->arena, b->entries, {.item = y});
    return true;
}

static void add_output(builder *b, lehr_value x) { lehr_output(b->g, keep_tensor(b, LEHR_F32, LEHR_SCALAR), x); }

static lehr_value add_to_loss(builder *b, lehr_value loss, lehr_value x) {
    const lehr_value weight = one_in(b, 5) ? x : new_entry(b, *lehr_type_of(b->g, x), 1).item.value;
    const lehr_value term = lehr_sum(b->g, jittered(b, lehr_mul(b->g, x, weight)), LEHR_ALL_AXES, false);
    return lehr_has_value(loss) ? lehr_add(b->g, loss, term) : term;
}

/* Some gradients are outputs, and some update their inputs. Returns a loss of the gradients, if it is to have one. */
static lehr_value add_gradients(builder *b, lehr_value loss, bool goes_on) {
    lehr_value next = LEHR_NO_VALUE;
    LEHR_EACH (e, b->entries) {
        if (!is_real(b, e->item) || one_in(b, e->tensor ? 5 : 1) || !lehr_has_grad(b->g, loss, e->item.value))
            continue;
        const lehr_value gradient = lehr_grad(b->g, loss, e->item.value);
        if (goes_on)
            next = add_to_loss(b, next, gradient);
        else if (one_in(b, 3))
            lehr_assign(b->g, e->tensor, lehr_sub(b->g, e->item.value, gradient));
        else
            add_output(b, gradient);
    }
    return next;
}

/* The value may read any input's old contents from afar, and two inputs may trade places. */
static void add_assignment(builder *b) {
    const entry target = b->entries.at[below(b, b->entries.count)];
    if (!target.tensor)
        return;
    const lehr_type type = type_of(b, target.item);
    lehr_value value = item_like(b, type).value;
    if (one_in(b, 3)) {
        const entry twin = new_entry(b, type, 1);
        lehr_assign(b->g, twin.tensor, one_in(b, 2) ? target.item.value : shuffled(b, target.item.value));
        value = twin.item.value;
    }
    if (one_in(b, 2))
        value = shuffled(b, value);
    if (one_in(b, 2))
        value = lehr_add(b->g, value, one_in(b, 2) ? target.item.value : shuffled(b, target.item.value));
    lehr_assign(b->g, target.tensor, lehr_cast(b->g, value, type.dtype));
    if (one_in(b, 4))
        add_output(b, shuffled(b, one_in(b, 2) ? lehr_input(b->g, target.tensor) : target.item.value));
}

static void add_results(builder *b) {
    const bool differentiates = one_in(b, 2);
    lehr_value loss = LEHR_NO_VALUE;
    LEHR_EACH (e, b->entries) {
        const bool is_in_loss = differentiates && !e->is_read && is_real(b, e->item);
        if (is_in_loss)
            loss = add_to_loss(b, loss, e->item.value);
        if (one_in(b, is_in_loss ? 2 : e->is_read ? 10 : 1))
            add_output(b, e->item.value);
    }
    for (int order = one_in(b, 6) ? 2 : 1; order > 0 && lehr_has_value(loss); order--)
        loss = add_gradients(b, loss, order > 1);
    while (one_in(b, 3))
        add_assignment(b);
}

random_graph record_random_graph(lehr_graph *g, uint64_t seed, take how, lehr_arena *arena) {
    builder b = {.g = g, .arena = arena, .seed = seed, .take = how, .choices = {.seed = seed}};
    b.made.real = one_in(&b, 4) ? LEHR_F64 : LEHR_F32;
    b.real = how.precision == OWN_PRECISION ? b.made.real : how.precision == ALL_F64 ? LEHR_F64 : LEHR_F32;
    b.max_elements = one_in(&b, 8) ? LARGE : SMALL;
    b.made.is_dynamic = one_in(&b, 2);
    g->keys = (lehr_random){.seed = ~seed}; /* dropout's masks must not depend on what was recorded before */
    add_first_input(&b);
    for (int ops = 2 + below(&b, one_in(&b, 8) ? 14 : 6); ops > 0 && !lehr_stopped(g);)
        ops -= add_op(&b);
    add_results(&b);
    return b.made;
}
