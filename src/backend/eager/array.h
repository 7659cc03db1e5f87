/* Strided arrays, and the few loops over them that the eager backend is made of. */
#ifndef LEHR_BACKEND_EAGER_ARRAY_H
#define LEHR_BACKEND_EAGER_ARRAY_H

#include "ir/type.h"

typedef struct {
    struct lehr_array_storage *storage; /* counts its users; NULL for memory that belongs to a tensor */
    char *data;
    lehr_dtype dtype;
    int rank;
    int64_t size[LEHR_MAX_RANK], stride[LEHR_MAX_RANK]; /* in elements */
} lehr_array;

int64_t lehr_array_count(const lehr_array *a);
/* Gives the array row-major strides. */
void lehr_array_make_dense(lehr_array *a);
bool lehr_array_is_dense(const lehr_array *a);
/* Gives an array that has a dtype and sizes dense storage of its own, uncleared. */
bool lehr_array_allocate(lehr_array *a, lehr_error *error);
/* Another reference to the same storage. */
lehr_array lehr_array_share(const lehr_array *a);
void lehr_array_release(lehr_array *a);
/* Borrows a part of an axis. */
lehr_array lehr_array_part(const lehr_array *a, int axis, int64_t start, int64_t length);

enum { LEHR_MAX_ARRAYS = 4, LEHR_MAX_ROW = 512 };

/* A run of at most LEHR_MAX_ROW corresponding elements in each of some arrays. */
typedef struct {
    int64_t count;
    char *data[LEHR_MAX_ARRAYS];
    int64_t stride[LEHR_MAX_ARRAYS];
    lehr_dtype dtype[LEHR_MAX_ARRAYS];
} lehr_row;

void lehr_row_load(const lehr_row *row, int array, lehr_scalar *numbers);
void lehr_row_store(const lehr_row *row, int array, const lehr_scalar *numbers);

typedef enum { LEHR_IN_ORDER, LEHR_IN_PARALLEL } lehr_row_order;
typedef void lehr_row_work(const lehr_row *row, const void *user);

/* Iterates over arrays of the same shape, row by row. */
void lehr_each_row(const lehr_array *const *arrays, int count, lehr_row_order order, lehr_row_work *work,
                   const void *user);

/* The dtypes may differ if both are floats, or neither is. */
void lehr_array_copy(const lehr_array *to, const lehr_array *from);
void lehr_array_fill(const lehr_array *to, lehr_scalar number);

#endif
