/* Decides which axes of a step's inputs are symbols, and finds the symbols that the step allows only one value.
 *
 * A step is recorded in a single pass, so an unmarked axis may already be a symbol when a layer turns out to need a
 * fixed size. Such a symbol is *pinned*: its value becomes part of the cache key, and the backend gets a graph with the
 * number. */
#ifndef LEHR_RUNTIME_SYMBOLS_H
#define LEHR_RUNTIME_SYMBOLS_H

#include "runtime/recording.h"

/* Clears the value of every symbol of the context. */
void lehr_unbind_symbols(lehr_graph *g);
/* A symbol that counts as marked, with its value in this step. */
lehr_size lehr_bind_named(lehr_graph *g, const char *name, int64_t value);
/* The type of a new input of the recording, whose symbols it binds. */
lehr_type lehr_bind_input(lehr_recording *r, const lehr_tensor *tensor);

/* Sets is_pinned from the constraints so far. It is an error if they allow a marked symbol only one value. */
bool lehr_pin_symbols(lehr_recording *r);
/* The live part of `g`, which is the recording's graph or a prefix of it, with numbers for the pinned symbols: what a
 * backend is to compile. It lies in the recording's arena. */
bool lehr_pinned_graph(const lehr_recording *r, const lehr_graph *g, lehr_graph *pinned);

#endif
