/* Requirements: conditions on a step's numbers, which close the gate when they do not hold. */
#include "ops/checks.h"

void lehr_require_for(lehr_graph *g, const char *op, lehr_value ok, lehr_value subject, const char *what,
                      const char *remedy) {
    const lehr_type *type = lehr_type_of(g, ok);
    const lehr_axes all = lehr_every_axis(type->rank);
    const lehr_type counting = lehr_with_dtype(type, LEHR_I64);
    const lehr_value positions = lehr_emit_iota(g, &counting, all);
    const lehr_value first = lehr_emit_first_true(g, lehr_logical_not(g, ok), positions, all);

    lehr_requirement requirement = {.subject = lehr_node_of(g, subject)};
    subject = lehr_emit_assume(g, lehr_detach(g, subject), type);
    subject = lehr_cast(g, subject, lehr_is_float(lehr_dtype_of(g, subject)) ? LEHR_F64 : LEHR_I64);
    const lehr_value is_first = lehr_eq(g, positions, first);
    const lehr_value found =
        lehr_emit_reduce(g, LEHR_FN_ADD, lehr_where(g, is_first, subject, lehr_full_like(g, subject, 0)), all);
    requirement.position = lehr_node_of(g, lehr_emit_squeeze(g, first, all));
    requirement.found = lehr_node_of(g, lehr_emit_squeeze(g, found, all));
    if (lehr_stopped(g))
        return;
    requirement.op = op;
    requirement.what = lehr_arena_string(g->arena, what);
    requirement.remedy = lehr_arena_string(g->arena, remedy);
    requirement.place = g->place;
    LEHR_PUSH(g->arena, g->requirements, requirement);
}

void lehr_require(lehr_graph *g, lehr_value ok, lehr_value subject, const char *what, const char *remedy) {
    const lehr_type *condition = lehr_type_of(g, ok), *type = lehr_type_of(g, subject);
    if (lehr_stopped(g))
        return;
    if (!what || !remedy)
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, "require", "a text is NULL; say what is wrong, and what to do");
    else if (condition->dtype != LEHR_BOOL || !lehr_shapes_agree(g, "require", condition, type))
        lehr_refuse(g, LEHR_ERROR_SHAPE, "require", "the condition is %s for %s; make it a bool of that shape",
                    lehr_type_text(g, condition), lehr_type_text(g, type));
    else
        lehr_require_for(g, NULL, ok, subject, what, remedy);
}
