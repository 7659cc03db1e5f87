/* The two ways of lehr_compile. */
#ifndef LEHR_RUNTIME_BUDGET_H
#define LEHR_RUNTIME_BUDGET_H

#include "runtime/context.h"

/* With the graph's own thrift, on the context's backend or else on the eager one. */
lehr_program *lehr_compile_as_it_is(lehr_context *context, const lehr_graph *g, lehr_description *description);
lehr_program *lehr_compile_within_budget(lehr_context *context, const lehr_graph *g, lehr_description *description);

#endif
