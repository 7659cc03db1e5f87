#include "data/formats/array.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/halves.h"
#include "base/integers.h"
#include "data/identity.h"
#include "runtime/context.h"

enum { MAX_CLASSES = INT32_MAX };

bool lehr_parse_element(lehr_span name, lehr_element *element) {
    static const struct {
        const char *name;
        lehr_element_kind kind;
    } types[] = {{"u1", LEHR_UNSIGNED}, {"u2", LEHR_UNSIGNED}, {"u4", LEHR_UNSIGNED}, {"u8", LEHR_UNSIGNED},
                 {"i1", LEHR_SIGNED},   {"i2", LEHR_SIGNED},   {"i4", LEHR_SIGNED},   {"i8", LEHR_SIGNED},
                 {"f2", LEHR_FLOAT},    {"f4", LEHR_FLOAT},    {"f8", LEHR_FLOAT},    {"b1", LEHR_BOOLEAN}};
    if (name.size == 0)
        return false;
    const size_t has_order = *name.bytes && strchr("<>|=", *name.bytes);
    for (int i = 0; i < LEHR_LENGTH(types); i++) {
        if (lehr_span_is((lehr_span){name.bytes + has_order, name.size - has_order}, types[i].name)) {
            *element = (lehr_element){types[i].kind, types[i].name[1] - '0', *name.bytes == '>'};
            return true;
        }
    }
    return false;
}

static const char *shape_text(const lehr_array *a) {
    return lehr_ints_text(&a->store->context->arena, (lehr_ints){a->rank, a->shape});
}

bool lehr_lay_array(lehr_array *a, lehr_span bytes, bool is_fortran_order) {
    int64_t size = a->element.bytes, bound = size; /* even if another axis is empty */
    for (int i = 0; i < a->rank; i++) {
        const int axis = is_fortran_order ? i : a->rank - 1 - i;
        if (a->shape[axis] < 0 || __builtin_mul_overflow(bound, lehr_max(a->shape[axis], 1), &bound))
            return lehr_fail(a->store->context, LEHR_ERROR_FILE,
                             "%s is corrupt: its shape %s overflows; fetch or write it again", a->name, shape_text(a));
        a->strides[axis] = size;
        size *= a->shape[axis];
    }
    a->start = bytes.bytes;
    return (size_t)size == bytes.size ||
           lehr_fail(a->store->context, LEHR_ERROR_FILE,
                     "%s is %s: it has %zu bytes of data, where %s takes %" PRId64 "; fetch or write it again", a->name,
                     bytes.size < (size_t)size ? "cut off" : "too long", bytes.size, shape_text(a), size);
}

bool lehr_split_complex(lehr_array *a) {
    if (a->rank == LEHR_MAX_RANK)
        return lehr_fail(a->store->context, LEHR_ERROR_SHAPE, "%s is complex, with %d axes; use at most %d", a->name,
                         a->rank, LEHR_MAX_RANK - 1);
    a->element.bytes /= 2;
    a->shape[a->rank] = 2;
    a->strides[a->rank++] = a->element.bytes;
    a->is_complex = true;
    a->merges_pairs = a->rank > 2;
    return true;
}

/* Elements. */

static uint64_t bits_at(lehr_element element, const char *at) {
    uint64_t bits = 0;
    for (int i = 0; i < element.bytes; i++)
        bits = bits << 8 | (uint8_t)at[element.is_big_endian ? i : element.bytes - 1 - i];
    return bits;
}

static double number_at(lehr_element element, const char *at) {
    const union {
        uint64_t bits;
        double wide;
        float narrow;
    } x = {bits_at(element, at)};
    const uint64_t sign = (uint64_t)1 << ((8 * element.bytes - 1) & 63);
    switch (element.kind) {
    case LEHR_UNSIGNED:
        return (double)x.bits;
    case LEHR_SIGNED:
        return (double)(int64_t)((x.bits ^ sign) - sign);
    case LEHR_BOOLEAN:
        return x.bits != 0;
    case LEHR_BRAIN_FLOAT:
        return lehr_from_bf16((uint16_t)x.bits);
    case LEHR_FLOAT:
        break;
    }
    return element.bytes == 2 ? lehr_from_f16((uint16_t)x.bits) : element.bytes == 4 ? x.narrow : x.wide;
}

static double double_at(const char *at) {
    double number;
    memcpy(&number, at, sizeof number);
    return number;
}

static bool is_stored_as(lehr_element element, lehr_dtype dtype) {
    return element.kind == lehr_dtypes[dtype].kind && (size_t)element.bytes == lehr_dtype_bytes(dtype) &&
           !element.is_big_endian;
}

/* Gives the end of what it wrote. */
static char *convert(lehr_element element, const char *from, int64_t step, int64_t count, lehr_dtype dtype, char *to) {
    if (is_stored_as(element, dtype) && step == element.bytes)
        return mempcpy(to, from, (size_t)(count * step));
    const bool narrows = is_stored_as(element, LEHR_F64) && dtype == LEHR_F32;
    for (int64_t i = 0; i < count; i++) {
        if (dtype == LEHR_U8)
            to[i] = from[i * step];
        else if (narrows)
            ((float *)to)[i] = (float)double_at(from + i * step);
        else if (dtype == LEHR_F32)
            ((float *)to)[i] = (float)number_at(element, from + i * step);
        else if (dtype == LEHR_F64)
            ((double *)to)[i] = number_at(element, from + i * step);
        else
            ((int64_t *)to)[i] = llrint(number_at(element, from + i * step));
    }
    return to + (size_t)count * lehr_dtype_bytes(dtype);
}

/* Rows. */

int64_t lehr_row_elements(const lehr_array *a) {
    int64_t count = 1;
    for (int axis = 1; axis < a->rank; axis++)
        count *= a->shape[axis];
    return count;
}

/* The axes from `first` on are `count` elements, a `step` apart. */
typedef struct {
    int first;
    int64_t count, step;
} run;

static char *read_axes(const lehr_array *a, run r, int axis, const char *from, lehr_dtype dtype, char *to) {
    if (axis == r.first)
        return convert(a->element, from, r.step, r.count, dtype, to);
    for (int64_t i = 0; i < a->shape[axis]; i++)
        to = read_axes(a, r, axis + 1, from + i * a->strides[axis], dtype, to);
    return to;
}

void lehr_read_row(const lehr_array *a, int64_t row, lehr_dtype dtype, void *to) {
    run r = {a->rank, 1, a->rank > 1 ? a->strides[a->rank - 1] : a->element.bytes};
    while (r.first > 1 && a->strides[r.first - 1] == r.count * r.step)
        r.count *= a->shape[--r.first];
    read_axes(a, r, 1, a->start + row * a->strides[0], dtype, to);
}

/* A dataset of two. */

typedef struct {
    lehr_array inputs, targets;
} pair;

static bool gather(const lehr_array *a, const int64_t *indices, int64_t count, lehr_tensor *tensor) {
    int64_t shape[LEHR_MAX_RANK];
    const int rank = a->rank - a->merges_pairs;
    memcpy(shape, a->shape, sizeof shape);
    shape[rank - 1] *= a->merges_pairs ? 2 : 1;
    if (!lehr_stack(tensor, count, (lehr_ints){rank - 1, shape + 1}) ||
        !lehr_store_is_intact(a->store, lehr_tensor_context(tensor)))
        return false;
    const lehr_dtype dtype = lehr_tensor_dtype(tensor);
    const size_t row_bytes = (size_t)lehr_row_elements(a) * lehr_dtype_bytes(dtype);
    for (int64_t i = 0; i < count; i++)
        lehr_read_row(a, indices[i], dtype, (char *)lehr_tensor_data(tensor) + (size_t)i * row_bytes);
    return true;
}

static lehr_status load(void *user, const int64_t *indices, int64_t count, lehr_batch batch) {
    const pair *p = user;
    if (gather(&p->inputs, indices, count, batch.inputs))
        gather(&p->targets, indices, count, batch.targets);
    return lehr_take_status(lehr_tensor_context(batch.inputs));
}

bool lehr_has_wide_inputs(const lehr_dataset *data) {
    const lehr_dataset *whole = lehr_whole_dataset(data);
    if (whole->load != load || data->prepare || data->input_dtype != LEHR_F32)
        return false;
    const lehr_element element = ((const pair *)whole->user)->inputs.element;
    return element.bytes > (element.kind == LEHR_FLOAT ? 4 : 2);
}

bool lehr_has_complex_targets(const lehr_dataset *data) {
    return data->load == load && ((const pair *)data->user)->targets.is_complex;
}

/* A `prepare` comes between loading and scaling, and this one leaves f32 as it is. */
lehr_dataset *lehr_round_inputs(lehr_dataset *dataset) {
    if (dataset && dataset->input_dtype == LEHR_F32)
        dataset->prepare = lehr_prepare_pixels;
    return dataset;
}

static int64_t count_classes(const lehr_array *targets) {
    lehr_context *context = targets->store->context;
    const int64_t width = lehr_row_elements(targets);
    lehr_tensor *row = lehr_tensor_create(context, LEHR_F64, LEHR_INTS(width));
    double *labels = lehr_tensor_data(row);
    int64_t classes = 0;
    for (int64_t i = 0; i < targets->shape[0] && !lehr_failed(context); i++) {
        lehr_read_row(targets, i, LEHR_F64, labels);
        for (int64_t k = 0; k < width; k++) {
            if (labels[k] >= 0 && labels[k] < MAX_CLASSES && labels[k] == floor(labels[k]))
                classes = lehr_max(classes, (int64_t)labels[k] + 1);
            else if (labels[k] != LEHR_IGNORED_CLASS)
                lehr_fail(context, LEHR_ERROR_FILE,
                          "%s has the label %g in row %" PRId64
                          "; number the classes from 0, or choose a loss for numbers, such as mse",
                          targets->name, labels[k], i);
        }
    }
    lehr_tensor_destroy(row);
    return classes;
}

lehr_dataset *lehr_pair_arrays(const char *name, const lehr_array *inputs, lehr_dtype input_dtype,
                               const lehr_array *targets, lehr_dtype target_dtype) {
    lehr_context *context = inputs->store->context;
    if (inputs->rank == 0 || targets->rank == 0 || inputs->shape[0] != targets->shape[0] ||
        lehr_row_elements(inputs) == 0 || lehr_row_elements(targets) == 0) {
        lehr_fail(context, LEHR_ERROR_SHAPE, "%s is %s but %s is %s; give both a row of numbers for each sample",
                  inputs->name, shape_text(inputs), targets->name, shape_text(targets));
        return NULL;
    }
    const lehr_dataset dataset = {
        .name = name,
        .count = inputs->shape[0],
        .classes = target_dtype == LEHR_I64 ? count_classes(targets) : 0,
        .input_dtype = input_dtype,
        .target_dtype = target_dtype,
        .load = load,
        .prepare = input_dtype == LEHR_U8 ? lehr_prepare_pixels : NULL,
        .user = &(pair){*inputs, *targets},
        .workers = 1,
    };
    return lehr_keep_dataset(context, dataset, sizeof(pair));
}
