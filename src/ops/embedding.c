/* Embedding: the rows of a table that tokens pick. */
#include <inttypes.h>

#include "ops/checks.h"

static const char op[] = "embedding";

lehr_value lehr_embedding(lehr_graph *g, lehr_value tokens, lehr_value weight, const lehr_embedding_options *options) {
    const lehr_node *table = lehr_check_float(g, op, weight);
    if (!table)
        return LEHR_NO_VALUE;
    if (table->type.rank != 2)
        return lehr_refuse(g, LEHR_ERROR_SHAPE, op, "the weight is %s; give it [tokens,width]",
                           lehr_type_text(g, &table->type));
    const lehr_value rows = lehr_emit_index_select(g, op, weight, 0, tokens);
    if (!options || !options->padding_idx)
        return rows;
    const int64_t padding = *options->padding_idx, count = lehr_peek_size(g, table->type.size[0]);
    if (padding < -count || padding >= count)
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, op, "padding_idx is %" PRId64 "; use %" PRId64 " to %" PRId64,
                           padding, -count, count - 1);
    const lehr_value column = lehr_unsqueeze(g, lehr_cast(g, tokens, LEHR_I64), -1);
    const lehr_size row = lehr_size_add(g, lehr_fixed(padding), padding < 0 ? table->type.size[0] : lehr_fixed(0));
    const lehr_value is_padding = lehr_eq(g, column, lehr_size_value(g, row));
    return lehr_where(g, is_padding, lehr_detach(g, rows), rows);
}
