/* A product that is computed straight into the buffer that its loop fills has its stores hidden among the
 * multiply-adds. From scratch, the loop would wait for each line of that buffer with nothing else to do. */
#ifndef LEHR_BACKEND_CPU_DIRECT_OUTPUT_H
#define LEHR_BACKEND_CPU_DIRECT_OUTPUT_H

#include "kernel/kernel.h"

/* The loop reads product[row, column] from buffer[row * row_stride + column], and then overwrites it. */
typedef struct {
    const lehr_buffer *buffer; /* NULL if the kernel has no such place */
    lehr_size row_stride;
    bool is_all; /* the loop does nothing but copy the product there */
} lehr_direct_output;

lehr_direct_output lehr_find_direct_output(const lehr_kernel *k, lehr_exprs *exprs);

#endif
