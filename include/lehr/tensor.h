/* Tensors: dense, row-major arrays that outlive a step. */
#ifndef LEHR_TENSOR_H
#define LEHR_TENSOR_H

#include "context.h"

/* C++ has no compound literals. A list lasts to the end of its block in C, but only of its statement in C++. */
#ifdef __cplusplus
#include <initializer_list>
template <typename List, typename Item> List lehr_list_of(std::initializer_list<Item> items) {
    return {static_cast<int>(items.size()), items.begin()};
}
#define LEHR_LIST_OF(list, item, ...) (lehr_list_of<list, item>({__VA_ARGS__}))
#define LEHR_ZEROED(type) (type{})
#else
#define LEHR_COUNT_OF(type, ...) ((int)(sizeof((type[]){__VA_ARGS__}) / sizeof(type)))
#define LEHR_LIST_OF(list, item, ...) ((list){LEHR_COUNT_OF(item, __VA_ARGS__), (const item[]){__VA_ARGS__}})
#define LEHR_ZEROED(type) ((type){0})
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define LEHR_MAX_RANK 10

/* A bool is one byte that holds 0 or 1. bf16 and f16 are for storage: ops compute on them in f32, and a result may skip
 * its rounding on the way to the next op. lehr_cast always rounds, to the nearest. */
typedef enum { LEHR_F32, LEHR_F64, LEHR_I64, LEHR_I32, LEHR_U8, LEHR_BOOL, LEHR_BF16, LEHR_F16 } lehr_dtype;

size_t lehr_dtype_bytes(lehr_dtype dtype);
/* "f32", "i64", "bool" and so on. */
const char *lehr_dtype_name(lehr_dtype dtype);

/* A borrowed list of integers: a tensor's shape, or some axes. */
typedef struct {
    int count;
    const int64_t *at;
} lehr_ints;

#define LEHR_INTS(...) LEHR_LIST_OF(lehr_ints, int64_t, __VA_ARGS__)
/* The shape of a scalar. */
#define LEHR_SCALAR LEHR_ZEROED(lehr_ints)

typedef struct lehr_tensor lehr_tensor;

/* Filled with zeros. */
lehr_tensor *lehr_tensor_create(lehr_context *context, lehr_dtype dtype, lehr_ints shape);
/* Like lehr_tensor_create, but uses the caller's memory at `data`, which is neither copied nor freed. The tensor can
 * shrink, but cannot grow past this shape. */
lehr_tensor *lehr_tensor_wrap(lehr_context *context, lehr_dtype dtype, lehr_ints shape, void *data);
/* Makes an existing tensor use the caller's memory, like lehr_tensor_wrap. It keeps its shape, and loses its
 * contents. */
void lehr_tensor_borrow(lehr_tensor *tensor, void *data);
/* Frees a tensor now, instead of with its context. No module, optimizer or unfinished recording may still use it. */
void lehr_tensor_destroy(lehr_tensor *tensor);

/* Gives the tensor another shape, and keeps the elements that both shapes hold, in row-major order. Storage only grows,
 * and lehr_tensor_data changes when it does. */
lehr_status lehr_tensor_resize(lehr_tensor *tensor, lehr_ints shape);

lehr_context *lehr_tensor_context(const lehr_tensor *tensor);
lehr_dtype lehr_tensor_dtype(const lehr_tensor *tensor);
/* Valid until the tensor is resized. */
lehr_ints lehr_tensor_shape(const lehr_tensor *tensor);
int64_t lehr_tensor_count(const lehr_tensor *tensor);
/* The elements, on the host. With a GPU, a tensor whose address has been taken is copied to the device and back around
 * every step that uses it. lehr_tensor_get and lehr_tensor_set avoid that, and copy it once. */
void *lehr_tensor_data(const lehr_tensor *tensor);

/* One element by its row-major position, whatever the dtype. A position out of range is an error, and reads as NaN. */
double lehr_tensor_get(const lehr_tensor *tensor, int64_t position);
void lehr_tensor_set(lehr_tensor *tensor, int64_t position, double value);

void lehr_tensor_fill(lehr_tensor *tensor, double value);
/* These draw from the context's seed; see lehr_manual_seed. */
void lehr_tensor_fill_uniform(lehr_tensor *tensor, double low, double high);
void lehr_tensor_fill_normal(lehr_tensor *tensor, double mean, double deviation);

/* Lets an axis change size from step to step without a recompile; 0 and 1 are ordinary sizes. Axes with the same name
 * must have the same size within a step. A marked axis never broadcasts, and it is an error if the step allows it only
 * one size. */
void lehr_mark_dynamic(lehr_tensor *tensor, int axis, const char *name);
/* Likewise, and a step fails unless min <= size <= max. */
void lehr_mark_dynamic_range(lehr_tensor *tensor, int axis, const char *name, int64_t min, int64_t max);

#ifdef __cplusplus
}
#endif
#endif
