/* Finding NVIDIA's libraries at run time. */
#ifndef LEHR_BACKEND_CUDA_LIBRARIES_H
#define LEHR_BACKEND_CUDA_LIBRARIES_H

#include <stddef.h>

/* Opens NAME.so.MAJOR and keeps it loaded: the copy that the process already has, or else the one that the dynamic
 * loader finds, or that of a CUDA toolkit or of NVIDIA's pip package. NULL if there is none, or if the process has
 * loaded the previous major version, as PyTorch may have. */
void *lehr_open_nvidia_library(const char *name, int major);
/* Opens NAME.so.MAJOR from the folder of the library that holds the address. */
void *lehr_open_library_beside(const void *address, const char *name, int major);

/* A function of a library, and the offset of the field that is to point to it. */
typedef struct {
    const char *name;
    size_t offset;
} lehr_library_function;

/* Fills in the table's fields. Returns the name of a function that the library lacks, or NULL. */
const char *lehr_find_functions(void *table, void *library, const lehr_library_function *functions, int count);

#endif
