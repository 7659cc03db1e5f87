/* The printer and the verifier. */
#include "ops/ops.h"
#include "support/stages.h"

/* gate, output and assignment of: y = exp(x) * x */
typedef struct {
    lehr_graph *g;
    lehr_node *x, *exp, *product, *flag;
} specimen;

static lehr_node *node_of(lehr_graph *g, lehr_value x) { return (lehr_node *)lehr_node_of(g, x); }

static specimen record(lehr_context *context) {
    specimen s = {.g = lehr_begin(context)};
    s.flag = node_of(s.g, zeros_in(s.g, LEHR_BOOL, LEHR_SCALAR));
    s.x = node_of(s.g, batch_in(s.g, LEHR_INTS(3)));
    lehr_sin(s.g, s.x->out); /* dead */
    s.exp = node_of(s.g, lehr_exp(s.g, s.x->out));
    s.product = node_of(s.g, lehr_mul(s.g, s.exp->out, s.x->out));
    output_of(s.g, s.exp->out);
    s.g->gate = s.flag;
    LEHR_PUSH(s.g->arena, s.g->assignments, {s.x, s.product});
    return s;
}

static void text_follows_a_walk_from_the_results(void **state) {
    const specimen s = record(*state);
    s.exp->place = (lehr_place){.module = "layer1", .backward = true};
    assert_string_equal(lehr_graph_text(s.g, s.g->arena), "%0 = input 1 : f32[B,3]\n"
                                                          "%1 = exp %0 : f32[B,3]  # layer1, backward\n"
                                                          "output %1\n"
                                                          "%2 = input 0 : bool[]\n"
                                                          "gate %2\n"
                                                          "%3 = mul %1 %0 : f32[B,3]\n"
                                                          "assign %0 <- %3\n");
}

static void a_deep_graph_is_printed(void **state) {
    enum { DEPTH = 100000 };
    lehr_graph *g = lehr_begin(*state);
    lehr_value x = zeros_in(g, LEHR_F32, LEHR_SCALAR);
    for (int i = 0; i < DEPTH; i++)
        x = lehr_neg(g, x);
    output_of(g, x);
    assert_int_equal(count_lines(lehr_graph_text(g, g->arena)), DEPTH + 2);
}

static void change_dtype(const specimen *s) { s->exp->type.dtype = LEHR_F64; }
static void change_size(const specimen *s) { s->exp->type.size[1] = lehr_fixed(4); }
static void make_size_negative(const specimen *s) { s->exp->type.size[1] = lehr_fixed(-1); }
static void make_size_vary(const specimen *s) {
    s->exp->type.size[1] = lehr_sizes_variable(s->g->sizes, 0, lehr_fixed(3), 1);
}
static void raise_rank(const specimen *s) { s->exp->type.rank = LEHR_MAX_RANK + 1; }
static void drop_operand(const specimen *s) { s->product->in_count = 1; }
static void make_cycle(const specimen *s) { s->exp->in[0] = s->product; }
static void output_stranger(const specimen *s) {
    s->g->outputs.at[0] = lehr_arena_copy(s->g->arena, s->exp, sizeof *s->exp);
}
static void assign_to_value(const specimen *s) { s->g->assignments.at[0].input = s->exp; }
static void assign_other_type(const specimen *s) { s->g->assignments.at[0].value = s->flag; }
static void gate_by_array(const specimen *s) { s->g->gate = s->x; }

static void broken_graphs_are_rejected(void **state) {
    static const struct {
        void (*damage)(const specimen *s);
        const char *node, *fault;
    } cases[] = {
        {change_dtype, "test_graph.c", "does not fit its operands"},
        {change_size, "pointwise", "does not fit its operands"},
        {drop_operand, "pointwise", "does not fit its operands"},
        {make_size_negative, "pointwise", "has an impossible size"},
        {make_size_vary, "pointwise", "has an impossible size"},
        {raise_rank, "pointwise", "has no valid type"},
        {make_cycle, "pointwise", "reads a value that does not come before it"},
        {output_stranger, "an output", "is not in the graph"},
        {assign_to_value, "an assignment", "does not fit its input"},
        {assign_other_type, "an assignment", "does not fit its input"},
        {gate_by_array, "the gate", "is not a bool scalar"},
    };
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const specimen s = record(*state);
        assert_true(lehr_verify(s.g, "recording"));
        cases[c].damage(&s);
        assert_false(lehr_verify(s.g, "damage"));
        assert_pending(*state, LEHR_ERROR_INTERNAL, "after damage", cases[c].node, cases[c].fault);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(text_follows_a_walk_from_the_results),
        context_test(a_deep_graph_is_printed),
        context_test(broken_graphs_are_rejected),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
