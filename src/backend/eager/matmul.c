/* A contraction with no window, as a batch of BLAS matmuls. */
#include <cblas.h>
#include <limits.h>
#include <pthread.h>
#include <string.h>

#include "backend/eager/evaluate.h"
#include "ops/ops.h"

/* The letters by their part in C[batch, m, n] = sum over k of A[batch, m, k] B[batch, n, k]. */
typedef enum { BATCH, M, N, K, ROLE_COUNT } role;

typedef struct {
    char letters[ROLE_COUNT][LEHR_MAX_RANK + 1];
    int64_t size[ROLE_COUNT];
} roles;

static const role roles_of_side[3][3] = {{BATCH, M, K}, {BATCH, N, K}, {BATCH, M, N}};

static roles sort_letters(const lehr_evaluation *e) {
    const lehr_contract_attributes *c = e->node->attributes;
    roles r = {.size = {1, 1, 1, 1}};
    for (int side = 0; side < 2; side++)
        for (int axis = 0; axis < lehr_operand(e, side)->rank; axis++) {
            const char letter = c->letters[side][axis];
            const bool in_both = lehr_letter_axis(c, !side, letter) >= 0;
            if (in_both && side == 1)
                continue;
            const role part = !in_both ? (side ? N : M) : lehr_letter_axis(c, LEHR_RESULT, letter) >= 0 ? BATCH : K;
            r.letters[part][strlen(r.letters[part])] = letter;
            r.size[part] *= lehr_operand(e, side)->size[axis];
        }
    return r;
}

/* Gives `array`, which has one side's sizes, storage in which it is that side's batch of dense matrices. */
static bool allocate_matrices(const lehr_evaluation *e, const roles *r, int side, lehr_array *array) {
    array->storage = NULL;
    if (!lehr_array_allocate(array, e->arguments->error))
        return false;
    int64_t stride = 1;
    for (int i = 2; i >= 0; i--) {
        const char *letters = r->letters[roles_of_side[side][i]];
        for (size_t j = strlen(letters); j-- > 0;) {
            const int axis = lehr_letter_axis(e->node->attributes, side, letters[j]);
            array->stride[axis] = stride;
            stride *= array->size[axis];
        }
    }
    return true;
}

/* A serial OpenBLAS hands out its scratch memory with no lock, so two contexts on two threads could get the same. */
static pthread_mutex_t blas_lock = PTHREAD_MUTEX_INITIALIZER;

static void multiply(const roles *r, const lehr_array *a, const lehr_array *b, const lehr_array *c) {
    const int m = (int)r->size[M], n = (int)r->size[N], k = (int)r->size[K];
    (void)pthread_mutex_lock(&blas_lock);
    for (int64_t i = 0; i < r->size[BATCH]; i++) {
        if (c->dtype == LEHR_F32)
            cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, m, n, k, 1, (const float *)a->data + i * m * k, k,
                        (const float *)b->data + i * n * k, k, 0, (float *)c->data + i * m * n, n);
        else
            cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasTrans, m, n, k, 1, (const double *)a->data + i * m * k, k,
                        (const double *)b->data + i * n * k, k, 0, (double *)c->data + i * m * n, n);
    }
    (void)pthread_mutex_unlock(&blas_lock);
}

bool lehr_evaluate_contract(const lehr_evaluation *e, lehr_array *out) {
    const roles r = sort_letters(e);
    if (r.size[M] > INT_MAX || r.size[N] > INT_MAX || r.size[K] > INT_MAX)
        return lehr_error_set(e->arguments->error, LEHR_ERROR_SHAPE,
                              "a matmul has a side longer than the eager backend's limit of %d; use the cpu backend",
                              INT_MAX);
    if (!allocate_matrices(e, &r, LEHR_RESULT, out))
        return false;
    if (r.size[K] == 0 || lehr_array_count(out) == 0) {
        lehr_array_fill(out, (lehr_scalar){0});
        return true;
    }
    lehr_array a = *lehr_operand(e, 0), b = *lehr_operand(e, 1);
    b.storage = NULL;
    const bool has_room = allocate_matrices(e, &r, 0, &a) && allocate_matrices(e, &r, 1, &b);
    if (has_room) {
        lehr_array_copy(&a, lehr_operand(e, 0));
        lehr_array_copy(&b, lehr_operand(e, 1));
        multiply(&r, &a, &b, out);
    }
    lehr_array_release(&a);
    lehr_array_release(&b);
    return has_room;
}
