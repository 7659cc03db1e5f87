/* Finds the user's C compiler, and runs it with no shell. */
#ifndef LEHR_CODEGEN_C_COMPILER_H
#define LEHR_CODEGEN_C_COMPILER_H

#include "base/log.h"
#include "base/text.h"

/* The file, in the folder of a build, that takes what the compiler prints. */
#define LEHR_COMPILER_OUTPUT "output.txt"

/* Initialise as (lehr_c_compiler){.arena = ..., .logger = ...}. Failures go to the arena's error. */
typedef struct {
    lehr_arena *arena;
    const lehr_logger *logger;
    const char *name;                /* as the user gave it */
    LEHR_LIST(const char *) command; /* the program's path and its arguments, without the input and output files */
    const char *identity;            /* changes whenever the same source could give other code */
} lehr_c_compiler;

/* Reads LEHR_CC, and starts no process. `flags` ends with NULL. */
bool lehr_c_compiler_find(lehr_c_compiler *compiler, const char *const *flags);
/* Works in `folder`, which is private and empty, within the time that LEHR_CC_TIMEOUT allows. A long source with
 * sections (source_parts.h) is compiled by one process for each thread. Gives the path of the shared object, or NULL.
 */
const char *lehr_c_compiler_build(const lehr_c_compiler *compiler, const char *source, const char *folder);
/* Reports "the C compiler NAME FAULT; REMEDY". Always false. */
bool lehr_c_compiler_blame(const lehr_c_compiler *compiler, const char *fault);

#endif
