/* What the libFuzzer targets share. An input is a byte that picks one of the target's readers, a byte of options for
 * that reader, and a file. A reader may refuse any file, in one line; all else that goes wrong is a finding. */
#ifndef LEHR_TESTS_FUZZ_HARNESS_H
#define LEHR_TESTS_FUZZ_HARNESS_H

#include "runtime/context.h"
#include "support/datasets.h"

enum { FUZZ_HEAD_BYTES = 2 };

typedef struct {
    lehr_context *context; /* fresh, on the eager backend */
    unsigned options;
    lehr_span file;
} fuzz_input;

typedef struct {
    void (*read)(fuzz_input in);
    void (*make_seeds)(scratch *s); /* by calls of add_seed */
} fuzz_reader;

/* Each target defines its own, and ends them with {0}. */
extern const fuzz_reader fuzz_readers[];

/* The reader must take a seed without an error, which shows that it reaches the reader's end. */
void add_seed(unsigned options, lehr_span file);
/* Likewise for a text that has ' in place of ", and ^ in place of a zero byte. */
void add_text_seed(unsigned options, const char *text);

#define require(condition) ((condition) ? (void)0 : report_finding(#condition, __FILE__, __LINE__))
_Noreturn void report_finding(const char *condition, const char *file, int line);

/* The full path of a name in the target's folder. */
const char *path_of(fuzz_input in, const char *name);
/* Writes a file there, without waiting for the disk, and gives its path. */
const char *put_file(fuzz_input in, const char *name, lehr_span bytes);
/* Takes what comes before the first zero byte out of the input's file, as a string. */
char *take_string(fuzz_input *in);
/* Loads the first and the last samples of a dataset, which may be NULL, and checks their classes. */
void load_some(fuzz_input in, const lehr_dataset *data);

/* libFuzzer's side. */
int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t max_size, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t max_size);

#endif
