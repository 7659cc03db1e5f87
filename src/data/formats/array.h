/* Arrays as files hold them: with any element type, byte order and strides, and read in place. */
#ifndef LEHR_DATA_FORMATS_ARRAY_H
#define LEHR_DATA_FORMATS_ARRAY_H

#include "data/store.h"

#include "ir/dtype.h"

typedef struct {
    lehr_element_kind kind;
    int bytes;
    bool is_big_endian;
} lehr_element;

typedef struct {
    const char *name;
    const lehr_store *store;
    const char *start;
    lehr_element element;
    int rank;
    int64_t shape[LEHR_MAX_RANK], strides[LEHR_MAX_RANK]; /* the strides are in bytes */
    bool is_complex;                                      /* its last axis has a number's real and imaginary part */
    bool merges_pairs;                                    /* a batch has that axis merged into the one before */
} lehr_array;

/* Reads NumPy's name of a type of real numbers, such as "<f4". */
bool lehr_parse_element(lehr_span name, lehr_element *element);
/* Sets the start and the strides of an array whose elements are exactly `bytes`, and otherwise fails. */
bool lehr_lay_array(lehr_array *array, lehr_span bytes, bool is_fortran_order);
/* Gives a laid array of complex numbers a last axis for their two parts. */
bool lehr_split_complex(lehr_array *array);
/* Reads the .npy format into an array whose name and store are set. */
bool lehr_parse_npy(lehr_array *array, lehr_span file);

/* How many elements array[i] has. */
int64_t lehr_row_elements(const lehr_array *array);
/* Writes array[row] in row-major order, as f32, f64, i64 or u8. Integers must fit. */
void lehr_read_row(const lehr_array *array, int64_t row, lehr_dtype dtype, void *to);

/* Sample i is inputs[i] with targets[i]. Targets of i64 are classes, which it checks and counts. */
lehr_dataset *lehr_pair_arrays(const char *name, const lehr_array *inputs, lehr_dtype input_dtype,
                               const lehr_array *targets, lehr_dtype target_dtype);
/* Whether the dataset, or the one that it is a subset of, comes from lehr_pair_arrays and has inputs that f32 would
 * round. Its `load` then also accepts an f64 tensor for them. */
bool lehr_has_wide_inputs(const lehr_dataset *data);
/* Whether it is a pair whose targets are complex. */
bool lehr_has_complex_targets(const lehr_dataset *data);
/* Has a pair's inputs rounded to their dtype as they are loaded, whatever scales them afterwards. NULL is allowed. */
lehr_dataset *lehr_round_inputs(lehr_dataset *dataset);

#endif
